"""Outputs that a call makes itself, in the library of its input."""

import ast
import importlib
import math
from array import array
from dataclasses import dataclass
from typing import Any

from unisono._arrays import View, is_on_gpu
from unisono._errors import ArgumentError

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Model:
    """All that it takes to make an array like another."""

    library: str
    dtype: Any
    shape: Shape
    device: Any = None
    view: Any = None  # The type as which calls read it.

    @classmethod
    def of(cls, data: Any) -> "Model":
        """For what has been accepted as an input."""
        view, data = (data.type, data.array) if isinstance(data, View) else (None, data)
        if hasattr(data, "new_empty"):
            return cls("torch", data.dtype, tuple(data.shape), data.device, view)
        if type(data).__module__.partition(".")[0] == "cupy":
            return cls("cupy", data.dtype, data.shape, data.device.id, view)
        if type(data) in (bytes, bytearray):
            return cls("bytes", None, (len(data),), view=view)
        if isinstance(data, array):
            return cls("array", data.typecode, (len(data),), view=view)
        if is_on_gpu(data):
            raise ArgumentError(f"unisono: the call cannot make a {type(data).__name__} on the GPU. Pass an output.")
        import numpy

        is_opaque = hasattr(data, "__dlpack__") and not hasattr(data, "__array__")
        seen = numpy.from_dlpack(data) if is_opaque else numpy.asarray(data)
        return cls("numpy", seen.dtype, seen.shape, view=view)

    def make(self, shape: Shape) -> tuple[Any, Any]:
        """Returns the array, and what to pass to a call for it."""
        made: Any
        if self.library == "bytes":
            made = bytearray(math.prod(shape))
        elif self.library == "array":
            made = array(self.dtype, bytes(math.prod(shape) * array(self.dtype).itemsize))
        elif self.library == "torch":
            made = importlib.import_module("torch").empty(shape, dtype=self.dtype, device=self.device)
        elif self.library == "cupy":
            cupy = importlib.import_module("cupy")
            with cupy.cuda.Device(self.device):
                made = cupy.empty(shape, self.dtype)
        else:
            made = importlib.import_module("numpy").empty(shape, self.dtype)
        return made, made if self.view is None else View(made, self.view)

    def share(self, ranks: int) -> Shape:
        """A rank's part of the first axis."""
        if not self.shape or self.shape[0] % ranks:
            raise ArgumentError(
                f"unisono: the first axis of the shape {self.shape} does not divide among {ranks} ranks"
            )
        return (self.shape[0] // ranks, *self.shape[1:])

    def flat(self, count: int, own_count: int) -> Shape:
        """For `count` of the elements of which calls see `own_count` in the model."""
        return (count * math.prod(self.shape) // own_count if own_count else count,)

    def describe(self, shape: Shape) -> bytes:
        """For another rank, which reads it as data and runs none of it."""
        dtype, device = self.dtype, None
        if self.library == "torch":
            dtype, device = str(dtype).removeprefix("torch."), self.device.type
        elif self.library in ("numpy", "cupy"):
            is_extension = dtype.isbuiltin == 2
            dtype = dtype.name if is_extension else importlib.import_module("numpy.lib.format").dtype_to_descr(dtype)
        return repr((self.library, dtype, shape, device, self.view)).encode()

    @classmethod
    def described_by(cls, text: bytes) -> "Model":
        library, dtype, shape, device, view = ast.literal_eval(text.decode())
        if library == "torch":
            dtype = getattr(importlib.import_module("torch"), dtype)
        elif library in ("numpy", "cupy"):
            dtype = importlib.import_module("numpy.lib.format").descr_to_dtype(dtype)
        return cls(library, dtype, shape, device, view)
