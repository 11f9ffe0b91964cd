"""Reductions over parts, whose bits do not depend on the number of ranks. unisono.h states their contract."""

from collections.abc import Sequence
from typing import TypeAlias

from unisono import _core
from unisono._arrays import Array, Stream, TypeName, View, choose, require_length, stream_handle, to_buffer
from unisono._calls import Calls, Timeout, seconds
from unisono._errors import ArgumentError
from unisono._groups import keep_for_group
from unisono._operators import Op, code_of

_SIZE_LIMIT = 2**63


def _size(name: str, value: int, least: int = 0) -> int:
    if not least <= value < _SIZE_LIMIT:
        raise ArgumentError(f"unisono: {name} is {value}, but must be from {least} to below 2**63")
    return value


def _require_part(buffer: _core.Buffer, length: int, element_type: int) -> None:
    require_length("part", buffer, length)
    if buffer.type != element_type:
        raise ArgumentError(f"unisono: a part is {_core.TYPES[buffer.type]}, but must be {_core.TYPES[element_type]}")


class Accumulator:
    """Takes a rank's parts one at a time, in host memory that grows with the logarithm of their number.

    Each has `count` elements. `first` is how many parts the lower ranks hold. Leave it as it is while a call uses it.
    """

    def __init__(self, count: int, type: TypeName, op: Op = "sum", *, first: int) -> None:
        self._count = _size("count", count)
        self._type = choose("a type", type, _core.TYPES)
        self._op = op
        self._native = _core.Accumulator(count, self._type, code_of(op), _size("first", first))

    def add(self, part: Array) -> None:
        """The part is not needed afterwards."""
        buffer = to_buffer("part", part, False, 0)
        _require_part(buffer, self._count, self._type)
        self._native.add(buffer)

    def reset(self, first: int) -> None:
        """Forgets the parts and keeps the memory."""
        self._native.reset(_size("first", first))


Parts: TypeAlias = Array | Sequence[Array] | Accumulator


def _count_rows(rows: Array, elements: int, length: int) -> int:
    shape: Sequence[int] = getattr(rows.array if isinstance(rows, View) else rows, "shape", ())
    count = shape[0] if len(shape) > 1 else elements // max(length, 1)
    if count * length != elements:
        found = f"the shape {tuple(shape)}" if len(shape) > 1 else f"{elements} elements"
        raise ArgumentError(f"unisono: the parts have {found}, but the call needs rows of {length} elements")
    return count


class PartsCalls(Calls):
    def all_reduce_parts(
        self,
        parts: Parts,
        out: Array,
        op: Op = "sum",
        *,
        total: int | None = None,
        stream: Stream | None = None,
        timeout: Timeout = None,
    ) -> None:
        """`out` gets the reduction of all ranks' parts, in the tree order over parts, and rounded once to its type.

        `parts` is this rank's, perhaps none: the rows of an array, a list of arrays, or an `Accumulator`. An empty list
        counts as being of the output's type. If the ranks hold more or fewer than `total`, that is a mismatch.
        """
        self._reduce_parts(False, parts, out, op, total, stream_handle(stream), timeout)

    def reduce_scatter_parts(
        self,
        parts: Parts,
        out: Array,
        op: Op = "sum",
        *,
        total: int | None = None,
        stream: Stream | None = None,
        timeout: Timeout = None,
    ) -> None:
        """As `all_reduce_parts`, but each part has a block per rank, and rank r gets the reduction of block r."""
        self._reduce_parts(True, parts, out, op, total, stream_handle(stream), timeout)

    def _reduce_parts(
        self, scatters: bool, parts: Parts, out: Array, op: Op, total: int | None, stream: int, timeout: Timeout
    ) -> None:
        target = to_buffer("output", out, True, stream)
        length = target.count * (self.size if scatters else 1)
        buffers: list[_core.Buffer] = []
        held, accumulator = 0, None
        if isinstance(parts, Accumulator):
            accumulator = parts._native
        elif isinstance(parts, (list, tuple)):
            buffers = [to_buffer("part", part, False, stream) for part in parts]
            held = len(buffers)
            for buffer in buffers:
                _require_part(buffer, length, buffers[0].type)
        else:
            rows: Array = parts  # type: ignore[assignment]
            buffers = [to_buffer("array of parts", rows, False, stream)]
            held = _count_rows(rows, buffers[0].count, length)
        stated = 0 if total is None else _size("total", total, 1)
        native = _core.Parts(buffers, held, (buffers[0] if buffers else target).type, accumulator, stated)
        keep_for_group((self, parts, buffers, native, target, op))
        _core.reduce_parts(self._handle, scatters, native, target, code_of(op), stream, seconds(timeout))
