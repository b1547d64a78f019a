"""What `calibration` and `survey` share: a module for each area of the library, and Markdown tables."""

import argparse
import pkgutil
from collections.abc import Iterable
from importlib import import_module


def area_parser(package: str, machinery: set[str]) -> argparse.ArgumentParser:
    """A parser whose `areas` are modules of the package: by default all but its machinery and private helpers."""
    module = import_module(package)
    names = [one.name for one in pkgutil.iter_modules(module.__path__) if one.name[0] != "_"]
    areas = [name for name in names if name not in machinery]
    parser = argparse.ArgumentParser(description=module.__doc__)
    parser.add_argument("areas", nargs="*", choices=areas, default=areas)
    parser.add_argument("--match", default="", help="only those whose name holds this text")
    return parser


def print_row(cells: Iterable[object]) -> None:
    print("| " + " | ".join(str(cell).replace("|", r"\|") for cell in cells) + " |", flush=True)


def print_header(title: str, cells: tuple[str, ...]) -> None:
    print(f"\n### {title}\n")
    print_row(cells)
    print_row(["---"] * len(cells))
