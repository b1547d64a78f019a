"""The list of commands, and the exit status of each way a run can end."""

import os
import sys
from collections.abc import Sequence

from cyclopts import App, CycloptsError, Parameter, UnusedCliTokensError

from montecert.cli._fit import fit
from montecert.cli._output import tell
from montecert.errors import EnvelopeError, InputError


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. The status is 0 when done, 1 on an internal fault, 2 on bad input and 130 on Ctrl-C."""
    app = App(
        name="montecert",
        help="Monte Carlo with certificates.",
        help_format="plaintext",
        default_parameter=Parameter(negative=()),
    )
    app.command(fit)
    try:
        command, bound, _ = app.parse_args(arguments, exit_on_error=False, print_error=False)
        command(*bound.args, **bound.kwargs)
        sys.stdout.flush()
    except (InputError, CycloptsError, EnvelopeError) as error:
        hint = " Put the formula in quotes." if isinstance(error, UnusedCliTokensError) else ""
        tell(f"Error: {' '.join(str(error).splitlines())}{hint}")
        return 1 if isinstance(error, EnvelopeError) else 2
    except KeyboardInterrupt:
        tell("Interrupted.")
        return 130
    except BrokenPipeError:
        # The reader has gone, as `head` does; without this, Python complains again on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0
