"""A package's names that load only when they are asked for."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

__all__ = ["lazy_names"]


def lazy_names(package: str, homes: Mapping[str, tuple[str, ...]]) -> Callable[[str], Any]:
    """A `__getattr__` for the package. `homes` lists each module's names. A module with none is itself a name."""

    def find(name: str) -> Any:
        for home, names in homes.items():
            if name in (names or (home,)):
                module = import_module(f"{package}.{home}")
                return getattr(module, name) if names else module
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find
