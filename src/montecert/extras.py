"""The optional libraries, and how to install them."""

from importlib import import_module
from types import ModuleType

from montecert.errors import InputError

__all__ = ["install_advice", "optional_library"]

_EXTRAS = {"numpyro": "numpyro", "pymc": "pymc", "onnx": "onnx", "distributed": "dask"}


def install_advice(module: str | None) -> str:
    """A sentence, after a space, on the extra that brings this module. Empty if none does."""
    if extra := _EXTRAS.get(module or ""):
        return f' It comes with the extra montecert[{extra}]: in a clone, run pip install ".[{extra}]"'
    return ""


def optional_library(module: str) -> ModuleType:
    """Import a library that an extra brings."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(f"Cannot import {module} ({error}).{install_advice(module)}") from error
