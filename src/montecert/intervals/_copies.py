"""Keep JAX's copies of NumPy data from crossing between float32 and float64 code."""

import weakref
from collections.abc import Callable
from typing import Any

import jax

from montecert.jaxprs import forget_copies, is_copy

# Float32 copies known to be of float32 arrays.
_trusted: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


class Copies:
    """The copies that one trace has read. Those that are `doubtful` may have been rounded."""

    def __init__(self, doubtful: list[Any]) -> None:
        self._doubtful = doubtful
        self._seen: list[weakref.ref[Any]] = []

    def note(self, array: Any) -> bool:
        """Remember a captured array, and say whether it is doubtful."""
        if is_copy(array):
            self._seen.append(weakref.ref(array))
        return any(array is one for one in self._doubtful)

    def _held(self) -> list[Any]:
        return [array for reference in self._seen if (array := reference()) is not None]

    def suspects(self) -> list[Any]:
        """The float32 copies that outlive the trace, and so may be older than it."""
        return [array for array in self._held() if array.dtype == "float32" and id(array) not in _trusted]

    def finish(self) -> None:
        """Trust what was made afresh, and drop any wide copy that float32 code could meet."""
        _trusted.update({id(array): array for array in self.suspects() if not self.note(array)})
        if not jax.config.jax_enable_x64 and any(array.ndim and array.dtype.itemsize == 8 for array in self._held()):
            forget_copies()


def with_true_data[Result](read: Callable[[Copies], Result]) -> Result:
    """Trace and read something, and once more if a stale copy may have spoiled it. `read` must keep no jaxpr."""
    first = Copies([])
    try:
        result = read(first)
        if not first.suspects():
            first.finish()
            return result
    except TypeError:
        pass  # A stale copy's dtype can cause this. If it had another cause, it is raised again below.
    forget_copies()
    result = read(second := Copies(first.suspects()))
    second.finish()
    return result
