"""Host memory that the ranks of a host map from each other, so that collectives copy nothing."""

import math
import sys
from collections.abc import Sequence
from typing import Any

from unisono import _core
from unisono._errors import ArgumentError


def alloc(size: int) -> memoryview:
    """`size` zeroed bytes, which are freed with the last reference to them."""
    if size < 0:
        raise ArgumentError(f"unisono: the size is {size}, but must be 0 or more")
    return _core.alloc(size)


def zeros(shape: int | Sequence[int], dtype: Any) -> Any:
    """A PyTorch tensor if `dtype` is PyTorch's, and else a NumPy array."""
    lengths = tuple(shape) if isinstance(shape, Sequence) else (shape,)
    count = math.prod(lengths)
    torch = sys.modules.get("torch")
    if torch and isinstance(dtype, torch.dtype):
        # PyTorch refuses an empty buffer.
        return torch.frombuffer(alloc((count or 1) * dtype.itemsize), dtype=dtype)[:count].view(lengths)
    import numpy

    return numpy.frombuffer(alloc(count * numpy.dtype(dtype).itemsize), dtype).reshape(lengths)
