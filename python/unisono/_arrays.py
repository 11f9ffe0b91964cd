"""Arrays, streams and blocks, as calls take them."""

import sys
from array import ArrayType
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Literal, Protocol, TypeAlias

from unisono import _core
from unisono._errors import ArgumentError

TypeName: TypeAlias = Literal[
    "int8",
    "uint8",
    "int16",
    "uint16",
    "int32",
    "uint32",
    "int64",
    "uint64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
    "float8_e4m3",
    "float8_e5m2",
    "bool",
    "complex64",
    "complex128",
    "float32_indexed",
    "float64_indexed",
    "int32_indexed",
    "int64_indexed",
]


_GPU_MEMORIES = (2, 13)  # DLPack's numbers for device and managed memory.
_LEGACY_DEFAULT_STREAM = 1


class _SupportsDLPack(Protocol):
    def __dlpack__(self, /, *, stream: Any = ...) -> object: ...


class _SupportsBuffer(Protocol):
    def __buffer__(self, flags: int, /) -> memoryview: ...


class _SupportsCudaStream(Protocol):
    def __cuda_stream__(self) -> tuple[int, int]: ...


@dataclass(frozen=True)
class View:
    """The bytes of `array`, read as a type that its own library lacks."""

    array: "Array"
    type: TypeName


Array: TypeAlias = _SupportsDLPack | _SupportsBuffer | View | memoryview | bytearray | bytes
Stream: TypeAlias = _SupportsCudaStream | int


@dataclass(frozen=True)
class Blocks:
    """Blocks of varying length, in elements. Without offsets they follow each other."""

    counts: Sequence[int]
    offsets: Sequence[int] | None = None


def choose(what: str, name: str, choices: list[str]) -> int:
    try:
        return choices.index(str(name).strip().lower())
    except ValueError:
        raise ArgumentError(f"unisono: {name!r} is not {what}. The choices are {', '.join(choices)}.") from None


def stream_handle(stream: Stream | None) -> int:
    if stream is None:
        return 0
    if not isinstance(stream, int) and not hasattr(stream, "__cuda_stream__"):
        raise ArgumentError(f"unisono: {stream!r} is not a stream with __cuda_stream__. Pass its handle, as an int.")
    return (stream if isinstance(stream, int) else stream.__cuda_stream__()[1]) or _LEGACY_DEFAULT_STREAM


def is_on_gpu(array: Any) -> bool:
    # PyTorch takes microseconds to give DLPack's answer.
    if getattr(array, "is_cpu", False) or not hasattr(array, "__dlpack_device__"):
        return False
    return array.__dlpack_device__()[0] in _GPU_MEMORIES


def export_from_gpu(array: Any, stream: int) -> object:
    """The array's library makes the named stream wait for its own. PyTorch orders nothing unless one is named."""
    stream = stream or _LEGACY_DEFAULT_STREAM
    try:
        # Only the versioned form says whether the array is read-only.
        return array.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # DLPack's way for older libraries.
        return array.__dlpack__(stream=stream)


def _exported(role: str, source: Any, stream: int) -> object:
    if getattr(source, "requires_grad", False):
        source = source.detach()
    if hasattr(source, "is_conj") and (source.is_conj() or source.is_neg()):
        raise ArgumentError(f"unisono: the {role} is a conjugated or negated view")
    try:
        return export_from_gpu(source, stream) if is_on_gpu(source) else source
    except (BufferError, ValueError) as error:
        raise ArgumentError(f"unisono: the {role} cannot be exported through DLPack: {error}") from None


class _HostTypes(dict[type, bool]):
    """Whether arrays of a type are plain host memory, so that a call need ask them nothing."""

    def __missing__(self, kind: type) -> bool:
        ndarray = getattr(sys.modules.get("numpy"), "ndarray", None)
        self[kind] = kind in (ndarray, bytes, bytearray, memoryview, ArrayType)
        return self[kind]


_is_host_type = _HostTypes()


def to_buffer(role: str, array: Array, writable: bool, stream: int) -> _core.Buffer:
    """For an array that the library can use as it is."""
    source: object = array
    as_type = None
    if not _is_host_type[type(array)]:
        if isinstance(array, View):
            source, as_type = array.array, choose("a type", array.type, _core.TYPES)
        source = _exported(role, source, stream)
    try:
        return _core.Buffer(source, writable, as_type)
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"unisono: the {role} {error}") from None


class Counted(Protocol):
    count: int


def require_length(role: str, buffer: Counted, needed: int) -> None:
    if buffer.count != needed:
        raise ArgumentError(f"unisono: the {role} has {buffer.count} elements, but the call needs {needed}")


def fit_blocks(role: str, buffer: Counted, blocks: Blocks | Sequence[int], ranks: int) -> list[list[int]]:
    """Returns the counts and the offsets."""
    given = blocks if isinstance(blocks, Blocks) else Blocks(blocks)
    counts = list(given.counts)
    offsets = [0, *accumulate(counts)][:-1] if given.offsets is None else list(given.offsets)
    if len(counts) != ranks or len(offsets) != ranks or min(counts + offsets) < 0:
        raise ArgumentError(f"unisono: the {role} needs {ranks} counts and offsets, none of them negative")
    end = max((offset + count for offset, count in zip(offsets, counts, strict=True) if count), default=0)
    if end > buffer.count:
        require_length(role, buffer, end)
    return [counts, offsets]
