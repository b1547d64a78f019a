"""What the fuzz tests share. MONTECERT_FUZZ=100 runs a hundred times as many examples."""

import os
import time
from contextlib import contextmanager, suppress

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

import montecert as mc


def examples(count):
    """Settings for about so many examples."""
    scale = int(os.environ.get("MONTECERT_FUZZ", "1"))
    return settings(max_examples=count * scale, suppress_health_check=list(HealthCheck))


@contextmanager
def result_or_refusal():
    """The block ends quickly, and raises nothing but an InputError."""
    start = time.thread_time()
    with suppress(mc.InputError):
        yield
    assert time.thread_time() - start < 5


def _edited(text, edits):
    for share, removed, added in edits:
        at = len(text) * share // 100
        text = text[:at] + added + text[at + removed :]
    return text


def mutated(valid, fragments):
    """Valid text or bytes, with up to three stretches replaced by fragments."""
    edits = st.lists(st.tuples(st.integers(0, 100), st.integers(0, 3), fragments), max_size=3)
    return st.builds(_edited, valid, edits)
