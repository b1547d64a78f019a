"""Run a user's Python file, to get the model that it defines."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from traceback import walk_tb
from types import ModuleType
from typing import Any

from montecert.errors import InputError
from montecert.extras import install_advice

__all__ = ["model_file"]


def _place(error: BaseException, folder: Path) -> str | None:
    """The innermost line of the user's own files that led to the error, if any did."""
    places = [(frame.f_code.co_filename, line) for frame, line in walk_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        places.append((error.filename, error.lineno))
    for name, line in reversed(places):
        if Path(name).parent == folder:
            return f"{Path(name).name}, line {line}"
    return _place(error.__cause__, folder) if error.__cause__ else None


@contextmanager
def _running(file: Path) -> Iterator[ModuleType]:
    """Run the file as a module. What its code prints or raises is handled for as long as the block lasts."""
    try:
        source = file.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {str(file)!r}: {error.strerror}.") from None
    if b"\0" in source:
        raise InputError(f"{str(file)!r} is not a Python file: it holds binary data.")
    import jax

    path, module = file.resolve(), ModuleType("__model__")
    module.__file__ = str(path)
    # Dataclasses and pickle look a class's module up by name.
    sys.modules[module.__name__] = module
    sys.path.insert(0, str(path.parent))
    try:
        with jax.enable_x64(True), redirect_stdout(sys.stderr):
            exec(compile(source, path, "exec"), vars(module))
            yield module
    except (Exception, SystemExit) as error:
        place = _place(error, path.parent)
        if not place and not isinstance(error, SyntaxError):
            raise
        kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
        message = error.msg if isinstance(error, SyntaxError) else str(error)
        if isinstance(error, ModuleNotFoundError):
            message += f".{install_advice(error.name)}"
        raise InputError(f"In {place or path.name}: {kind}{message}") from error
    finally:
        sys.path.remove(str(path.parent))
        del sys.modules[module.__name__]


@contextmanager
def model_file(file: Path) -> Iterator[tuple[Any, Any]]:
    """The `model` and `init` that a Python file defines, for as long as the block lasts."""
    with _running(file) as module:
        if not hasattr(module, "model"):
            raise InputError(
                f"{file.name} does not define `model`. Set it to a JAX log density (and `init` to its starting "
                "values), to montecert.from_numpyro(...) or to a PyMC model, outside any `if __name__` block."
            )
        yield module.model, getattr(module, "init", None)
