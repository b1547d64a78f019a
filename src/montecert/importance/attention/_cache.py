"""One head's keys and values, with the 4-bit sketch that a scan reads in their place."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from montecert.importance.attention._input import Stored
from montecert.rounding import Floats

__all__ = ["BLOCK", "NIBBLES", "RESIDUAL_LEVELS", "SCAN_RANGE", "Cache", "Sketch", "blocks_of", "roomy", "widened"]

BLOCK = 64
NIBBLES = 8
RESIDUAL_LEVELS = 254
# With keys, values and queries this small, the float32 scan cannot overflow, and its underflow is harmless.
SCAN_RANGE = 2.0**28
_LEAST_STEP = 2.0**-60
_BLOCKS_AT_ONCE = 16


class Sketch(NamedTuple):
    """Per block of keys: key = low + step * (code + residual), channel by channel."""

    codes: NDArray[np.int32]  # (block, word, key); nibble i of word w is channel i * words + w
    lows: NDArray[np.uint16]  # (block, channel), bfloat16
    steps: NDArray[np.uint16]  # (block, channel), bfloat16
    residuals: NDArray[np.uint8]  # (block, key): the residual's norm, rounded up, in shares of its largest
    spreads: NDArray[np.uint16]  # (block, key): the value's distance from the centre, rounded up, bfloat16


def blocks_of[Count: (int, NDArray[np.intp])](keys: Count) -> Count:
    """The number of blocks that hold so many keys."""
    return -(-keys // BLOCK)


def roomy(blocks: int) -> int:
    """The count rounded up to four leading bits, so that a growing cache takes few sizes."""
    grain = 1 << max(0, blocks.bit_length() - 4)
    return -(-blocks // grain) * grain


def widened(bits: NDArray[np.uint16]) -> NDArray[np.float32]:
    """bfloat16 bit patterns as float32. JAX can trace this."""
    words = bits.astype(np.uint32)
    words <<= 16
    return words.view(np.float32)


def _rounded(numbers: Floats, direction: int) -> NDArray[np.uint16]:
    """The bit patterns of bfloat16 numbers above (1) or below (-1) these."""
    single = numbers.astype(np.float32)
    single = np.where(direction * single < direction * numbers, np.nextafter(single, direction * np.inf), single)
    bits = single.view(np.uint32)
    away = (direction * single > 0) & (bits & 0xFFFF > 0)
    return np.asarray((bits >> 16) + away, dtype=np.uint16)


def _aligned[Word: np.generic](shape: tuple[int, ...], dtype: type[Word]) -> NDArray[Word]:
    """Zeros at an address that JAX can use without a copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(shape)


class Cache:
    """Rows past `length` are spare room."""

    def __init__(self, keys: Stored, values: Stored) -> None:
        self._build(keys, values)

    def append(self, keys: Stored, values: Stored) -> None:
        """Add rows. A cache that has run out of room is built again, around a new centre."""
        if self.length + len(keys) <= len(self.keys):
            self._write(keys, values)
        else:
            kept = slice(self.length)
            self._build(np.concatenate([self.keys[kept], keys]), np.concatenate([self.values[kept], values]))

    @property
    def row_bytes(self) -> int:
        """The size of one key and its value."""
        return int(self.keys[0].nbytes + self.values[0].nbytes)

    def scan_bytes(self, blocks: NDArray[np.intp]) -> NDArray[np.intp]:
        """What a scan of so many blocks reads."""
        return blocks * sum(int(part[0].nbytes) for part in self.sketch) + self.centre.nbytes + self.reach.nbytes

    def _build(self, keys: Stored, values: Stored) -> None:
        blocks, words = roomy(blocks_of(len(keys))), -(-keys.shape[1] // NIBBLES)
        self.length = 0
        self.keys = np.empty((blocks * BLOCK, keys.shape[1]), keys.dtype)
        self.values = np.empty((blocks * BLOCK, values.shape[1]), values.dtype)
        # Any centre is valid, but one that is off would pass for an output where the values cancel.
        self.centre: Floats = values.mean(axis=0, dtype=np.float64)
        # The largest size of a key in each channel, and of any value.
        self.reach: Floats = np.zeros(keys.shape[1])
        self.value_reach = float(np.abs(self.centre).max())
        self.sketch = Sketch(
            _aligned((blocks, words, BLOCK), np.int32),
            np.zeros((blocks, words * NIBBLES), np.uint16),
            _aligned((blocks, words * NIBBLES), np.uint16),
            np.zeros((blocks, BLOCK), np.uint8),
            np.zeros((blocks, BLOCK), np.uint16),
        )
        self._write(keys, values)

    def _write(self, keys: Stored, values: Stored) -> None:
        start, self.length = self.length, self.length + len(keys)
        self.keys[start : self.length], self.values[start : self.length] = keys, values
        last = blocks_of(self.length)
        for first in range(start // BLOCK, last, _BLOCKS_AT_ONCE):
            self._sketch_blocks(first, min(first + _BLOCKS_AT_ONCE, last))

    def _sketch_blocks(self, first: int, last: int) -> None:
        # The last key fills its block, which leaves the block's range as it is.
        rows = np.minimum(np.arange(first * BLOCK, last * BLOCK), self.length - 1).reshape(-1, BLOCK)
        channels = self.sketch.lows.shape[1]
        keys = np.zeros((*rows.shape, channels))
        keys[..., : len(self.reach)] = self.keys[rows]
        values = self.values[rows].astype(np.float64)
        least, most = keys.min(axis=1), keys.max(axis=1)
        self.reach = np.maximum(self.reach, np.maximum(most, -least).max(axis=0)[: len(self.reach)])
        self.value_reach = max(self.value_reach, values.max(), -values.min())
        if max(self.reach.max(), self.value_reach) > SCAN_RANGE:
            return
        lows = _rounded(least, -1)
        steps = _rounded(np.maximum((most - widened(lows)) / 15, _LEAST_STEP), 1)
        keys -= widened(lows)[:, None]
        keys /= widened(steps)[:, None]
        codes = np.rint(keys)
        keys -= codes
        residuals = np.sqrt(np.vecdot(keys, keys) * (4 / channels)) * RESIDUAL_LEVELS
        nibbles = codes.astype(np.int32).reshape(*rows.shape, NIBBLES, -1)
        values -= self.centre
        blocks = slice(first, last)
        self.sketch.codes[blocks] = sum((nibbles[:, :, i] << 4 * i for i in range(1, NIBBLES)), nibbles[:, :, 0]).mT
        self.sketch.lows[blocks], self.sketch.steps[blocks] = lows, steps
        self.sketch.residuals[blocks] = np.floor(residuals) + 1
        self.sketch.spreads[blocks] = _rounded(np.sqrt(np.vecdot(values, values)) + _LEAST_STEP, 1)
