"""The most that a table may hold."""

from montecert.errors import InputError

MOST = {"bytes": 2_000_000_000, "rows": 50_000_000, "columns": 20_000, "cells": 500_000_000, "levels": 1_000_000}


def check_limits(subject: str, **counts: int) -> None:
    """Refuse a count that is past its limit."""
    for kind, count in counts.items():
        if count > MOST[kind]:
            raise InputError(f"{subject} has over {MOST[kind]:,} {kind}, which is the limit.")
