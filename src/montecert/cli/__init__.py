"""The `montecert` command: parse arguments, call one public function, print."""

from montecert.cli._main import main

__all__ = ["main"]
