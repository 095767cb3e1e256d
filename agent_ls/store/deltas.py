"""Delta encoding of large files, so that the storage cost of an edit is proportional to the changed range."""

from collections.abc import Callable
from typing import NamedTuple

_MIN_FILE_BYTES = 8192
_COMPARISON_CHUNK_BYTES = 65_536


class Delta(NamedTuple):
    """Content that is the base's first `prefix_length` bytes, then `middle`, then its last `suffix_length` bytes."""

    prefix_length: int
    suffix_length: int
    middle: bytes

    def apply(self, base: bytes) -> bytes:
        view = memoryview(base)
        return b"".join((view[: self.prefix_length], self.middle, view[len(base) - self.suffix_length :]))


def compute_delta(base: bytes, data: bytes) -> Delta | None:
    """Return the delta from `base` to `data`, or None if `data` is small or the delta would not halve its size."""
    if len(data) < _MIN_FILE_BYTES:
        return None
    max_length = min(len(base), len(data))
    prefix_length = _measure_common_length(max_length, lambda start, end: base[start:end] == data[start:end])
    suffix_length = _measure_common_length(
        max_length - prefix_length, lambda start, end: base[-end : -start or None] == data[-end : -start or None]
    )
    if prefix_length + suffix_length <= len(data) // 2:
        return None
    return Delta(prefix_length, suffix_length, data[prefix_length : len(data) - suffix_length])


def _measure_common_length(max_length: int, is_range_equal: Callable[[int, int], bool]) -> int:
    """Return the greatest length, up to `max_length`, for which `is_range_equal(0, length)` would be true."""
    length = 0
    step = _COMPARISON_CHUNK_BYTES
    while step:
        if length + step <= max_length and is_range_equal(length, length + step):
            length += step
        else:
            step //= 2
    return length
