"""The entry point. It lists the commands itself, because loading the parser takes twice as long as all the rest."""

import gc
import sys
from collections.abc import Sequence

_OVERVIEW = """\
Usage: montecert COMMAND

Monte Carlo with certificates.

Commands:
  fit      Draw from a regression's posterior, from a table and a formula.
  sample   Draw from the model in a Python file.
  resume   Finish or extend a run that was begun with --out.
  predict  Predict new rows from a saved fit or classifier.
  report   Write a saved result as an HTML page.
  audit    Judge whether another tool's draws come from the posterior.
  risk     Train a classifier, and bound how often it is wrong on new rows.
  density  Estimate density from a graph of neighbours.
  verify   Prove a property of a neural network, or find a counterexample.

montecert COMMAND --help gives its options, and montecert --version the release."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and give its status: 0 done, 1 internal fault, 2 bad input, 3 not reliable, 130 Ctrl-C."""
    if list(sys.argv[1:] if arguments is None else arguments) in ([], ["--help"], ["-h"]):
        print(_OVERVIEW)
        return 0
    from montecert.cli._commands import run
    from montecert.cli._verify import abandon_search

    status = run(arguments)
    if arguments is None:
        abandon_search(status)
        # The process ends here. Collecting the libraries' objects first would take a tenth of a short run.
        gc.freeze()
    return status
