"""Arrays that the library cannot use as they are: in Fortran order, byte-swapped, or of a type that it lacks.

Each is presented to it in C order and native bytes, through a copy if need be. So a call's result depends on the values
alone, and ranks need not agree on how their arrays lie in memory.
"""

import hashlib
import math
import re
import sys
import threading
from array import array
from typing import Any

from unisono import _core
from unisono._arrays import View, choose, is_on_gpu
from unisono._errors import ArgumentError, MismatchError
from unisono._groups import add_to_group

DIGEST_BYTES = 8

# Types that the package ml_dtypes adds to NumPy. Its own float8_e4m3 is another than Unisono's.
_EXTENSION_TYPES = {"bfloat16": "bfloat16", "float8_e4m3fn": "float8_e4m3", "float8_e5m2": "float8_e5m2"}
_FORMAT_KINDS = {"int": "bhilqn", "uint": "BHILQN", "float": "efd"}
_FOREIGN_ORDER = ">!" if sys.byteorder == "little" else "<"
_ADVICE = "The calls whose names end in _object send any object."
_HOLDS_OBJECTS = f"holds Python objects or pointers. {_ADVICE}"


def digest_of(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=7).digest(), "little")


def _describe_dtype(dtype: Any) -> str:
    """The same for all NumPy dtypes that mean the same."""
    if dtype.names is None:
        return str(dtype)
    fields = (f"{name}: {_describe_dtype(dtype.fields[name][0])} at {dtype.fields[name][1]}" for name in dtype.names)
    return f"{{{', '.join(fields)}}} of {dtype.itemsize} bytes"


def _open_numpy(source: Any, writable: bool) -> tuple[_core.RawArray, str, bool]:
    dtype = source.dtype
    if dtype.hasobject:
        raise TypeError(_HOLDS_OBJECTS)
    whole = getattr(source.base, "dtype", dtype)
    if writable and dtype.names and whole.itemsize == dtype.itemsize and set(dtype.names) < set(whole.names or ()):
        raise ValueError("is a view of some fields, and writing it would overwrite the others. Pass a packed copy.")
    # Dates, for one, have no format in the buffer protocol.
    raw = _core.RawArray(memoryview(sys.modules["numpy"].asarray(source).view(f"V{dtype.itemsize}")), writable)
    name = _EXTENSION_TYPES.get(dtype.name) if dtype.isbuiltin == 2 else dtype.name
    if name in _core.TYPES:
        return raw, name, not dtype.isnative
    return raw, f"NumPy's {_describe_dtype(dtype)}", False


def _open_buffer(view: memoryview, writable: bool) -> tuple[_core.RawArray, str, bool]:
    if re.search("[Oz&X]|Z(?![fdg])", re.sub(":[^:]*:", "", view.format)):
        raise TypeError(_HOLDS_OBJECTS)
    raw = _core.RawArray(view, writable)
    code = view.format.lstrip("@=<>!")
    # ctypes calls a union or a packed struct "B".
    is_number = len(code) == 1 and (code != "B" or view.itemsize == 1)
    for kind, codes in _FORMAT_KINDS.items():
        if is_number and code in codes:
            return raw, f"{kind}{8 * view.itemsize}", view.format[0] in _FOREIGN_ORDER
    if code in ("?", "Zf", "Zd"):
        return raw, "bool" if code == "?" else f"complex{8 * view.itemsize}", view.format[0] in _FOREIGN_ORDER
    return raw, f"the format {view.format!r} of {view.itemsize} bytes", False


def _open(source: Any, writable: bool) -> tuple[_core.RawArray, str, bool]:
    """Returns the memory, the name of its type, and whether its bytes are swapped."""
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(source, (numpy.ndarray, numpy.generic)):
        if writable and isinstance(source, numpy.generic):
            raise ValueError("is read-only")
        return _open_numpy(source, writable)
    try:
        view = memoryview(source)
    except (TypeError, ValueError, BufferError):
        if isinstance(source, memoryview) or not hasattr(source, "__dlpack__"):
            raise TypeError(
                f"is not an array that offers its memory, but of type {type(source).__name__}. {_ADVICE}"
            ) from None
        raw = _core.RawArray(source.detach() if getattr(source, "requires_grad", False) else source, writable)
        return (
            raw,
            f"{getattr(source, 'dtype', 'an unnamed type')}" if raw.type is None else _core.TYPES[raw.type],
            False,
        )
    return _open_buffer(view, writable)


def _is_plainly_on_host(source: Any) -> bool:
    if hasattr(source, "is_conj") and (source.is_conj() or source.is_neg()):
        return False
    try:
        return not is_on_gpu(source)
    except (BufferError, ValueError):
        return False


class Adapted:
    """Has a `count` and a `type`, as a `Buffer` does. A type that the library lacks has a number below zero."""

    def __init__(self, role: str, given: object, writable: bool, refusal: ArgumentError) -> None:
        """`refusal` says why it is no `Buffer`."""
        source: Any = given.array if isinstance(given, View) else given
        if not _is_plainly_on_host(source):
            raise refusal from None
        try:
            self._raw, self.type_name, is_swapped = _open(source, writable)
        except (TypeError, ValueError) as error:
            raise ArgumentError(f"unisono: the {role} {error}") from None
        self._role, self._writable = role, writable
        self.count: int = math.prod(self._raw.shape)
        self.size = self.count * self._raw.item_size
        self.width = 1  # The library's elements in each of the array's.
        self._swapped = self._raw.item_size // (2 if "complex" in self.type_name else 1) if is_swapped else 0
        if isinstance(given, View):
            self.type = choose("a type", given.type, _core.TYPES)
            self.type_name, self._swapped = _core.TYPES[self.type], 0
            self.count = self._buffer_over(self._raw.bytes()).count
        elif self.type_name in _core.TYPES:
            self.type = _core.TYPES.index(self.type_name)
        else:
            self.type, self.width = -1 - digest_of(self.type_name), self._raw.item_size

    def present(self, call: object, is_message: bool) -> _core.Buffer:
        """For a call in the open group. A message of a foreign type begins with that type's digest."""
        header = self.type.to_bytes(DIGEST_BYTES, "little", signed=True) if is_message and self.type < 0 else b""
        if not (header or self._swapped or self._raw.is_fortran):
            return self._buffer_over(self._raw.bytes())
        self._call, self._header = id(call), header
        self._copy = memoryview(bytearray(len(header) + self.size))
        self._body = self._buffer_over(self._copy[len(header) :])
        add_to_group(self)
        return self._buffer_over(self._copy)

    def begin(self) -> None:
        # Calls in flight run in order on a plain array, but each would have a copy of its own of this one.
        with _copied_lock:
            if any(self._collides_with(other) for other in _copied.copy()):
                raise ArgumentError(
                    f"unisono: the {self._role} goes through a copy, so it can be in only one call at a time"
                )
            _copied.add(self)
        # An output too, since the call may leave parts of it as they are.
        self._copy[: len(self._header)] = self._header
        self._raw.copy(self._body, False, self._swapped)

    def end(self) -> None:
        with _copied_lock:
            _copied.discard(self)
        if self._copy[: len(self._header)] != self._header:
            raise MismatchError(f"unisono: the message is not of the receive's type, which is {self.type_name}")
        if self._writable:
            self._raw.copy(self._body, True, self._swapped)

    def _collides_with(self, other: "Adapted") -> bool:
        own, theirs = self._raw.address, other._raw.address
        overlaps = max(own, theirs) < min(own + self.size, theirs + other.size)
        return overlaps and self._call != other._call and (self._writable or other._writable)

    def _buffer_over(self, memory: memoryview) -> _core.Buffer:
        try:
            return _core.Buffer(memory, True, self.type if self.type >= 0 else None)
        except ValueError as error:
            raise ArgumentError(f"unisono: the {self._role} {error}") from None


_copied: set[Adapted] = set()
_copied_lock = threading.RLock()  # A request that is collected ends its copies, on whichever thread.


class TypeAgreement:
    """The library sees a foreign type as bytes. The maximum of all ranks' `offer` shows whether theirs are one."""

    def __init__(self, kind: str, adapted: Adapted) -> None:
        self._kind, self._type_name = kind, adapted.type_name
        self.offer = array("q", [adapted.type, -adapted.type])
        self.greatest = array("q", self.offer)

    def begin(self) -> None:
        self.greatest[0], self.greatest[1] = self.offer

    def end(self) -> None:
        if self.greatest != self.offer:
            raise MismatchError(
                f"unisono: ranks passed different types to {self._kind}. This one's is {self._type_name}."
            )
