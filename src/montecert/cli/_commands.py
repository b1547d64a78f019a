"""The list of commands, and the exit status of each way a run can end."""

import os
import sys
from collections.abc import Callable, Sequence

from cyclopts import App, CycloptsError, Parameter, UnusedCliTokensError

from montecert.cli._audit import audit
from montecert.cli._density import density
from montecert.cli._fit import fit
from montecert.cli._output import tell
from montecert.cli._predict import predict
from montecert.cli._report import report
from montecert.cli._resume import resume
from montecert.cli._risk import risk
from montecert.cli._sample import sample
from montecert.cli._verify import verify
from montecert.errors import EnvelopeError, InputError

COMMANDS: tuple[Callable[..., int | None], ...] = (fit, sample, resume, predict, report, audit, risk, density, verify)


def run(arguments: Sequence[str] | None) -> int:
    """Parse the arguments, and call the command that they name."""
    app = App(
        name="montecert",
        help="Monte Carlo with certificates.",
        help_format="plaintext",
        default_parameter=Parameter(negative=()),
    )
    for place, function in enumerate(COMMANDS):
        app.command(function, sort_key=place)
    status = 0
    try:
        command, bound, _ = app.parse_args(arguments, exit_on_error=False, print_error=False)
        status = command(*bound.args, **bound.kwargs) or 0
        sys.stdout.flush()
    except (InputError, CycloptsError, EnvelopeError) as error:
        unquoted = isinstance(error, UnusedCliTokensError) and {"fit", "risk"} & set(error.command_chain or ())
        hint = " Put the formula in quotes." if unquoted else ""
        tell(f"Error: {' '.join(str(error).splitlines())}{hint}")
        return 1 if isinstance(error, EnvelopeError) else 2
    except KeyboardInterrupt:
        tell("Interrupted.")
        return 130
    except BrokenPipeError:
        # The reader has gone, as `head` does; without this, Python complains again on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return status
