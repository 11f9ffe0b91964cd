"""The collectives and messages of a communicator. unisono.h states each one's contract."""

from collections.abc import Sequence
from datetime import timedelta
from typing import TypeAlias

from unisono import _core
from unisono._arrays import Array, Blocks, Stream, fit_blocks, require_length, stream_handle, to_buffer
from unisono._errors import ArgumentError
from unisono._groups import keep_for_group
from unisono._operators import Op, code_of

Timeout: TypeAlias = float | timedelta | None
Lengths: TypeAlias = Blocks | Sequence[int]

_KINDS = {name: index for index, name in enumerate(_core.KINDS)}


def seconds(timeout: Timeout) -> float:
    if timeout is None:
        return 0.0
    value = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
    if not value > 0:
        raise ArgumentError(f"unisono: the timeout is {timeout}, but must be above zero")
    return value


class _Call:
    def __init__(self, owner: "Calls | None", stream: Stream | None, timeout: Timeout) -> None:
        self._owner = owner
        self._stream = stream_handle(stream)
        self._timeout = seconds(timeout)
        self._source: _core.Buffer | None = None
        self._target: _core.Buffer | None = None

    def reads(self, array: Array | None, needed: int | None = None) -> _core.Buffer:
        self._source = self._take("input", array, False, needed)
        return self._source

    def writes(self, array: Array | None, needed: int | None = None) -> _core.Buffer:
        self._target = self._take("output", array, True, needed)
        return self._target

    def maps(self, data: Array, out: Array | None) -> int:
        """For an output as long as the input, which it replaces if `out` is None."""
        if out is not None:
            return self.writes(out, self.reads(data).count).count
        self._source = self.writes(data)
        return self._source.count

    def run(
        self,
        kind: str,
        count: int = 0,
        op: Op | None = None,
        root: int = 0,
        tag: int = 0,
        layout: list[list[int]] | None = None,
    ) -> None:
        source, target = self._source, self._target
        if source and target and source.type != target.type:
            raise ArgumentError(
                f"unisono: the input is {_core.TYPES[source.type]}, but the output {_core.TYPES[target.type]}"
            )
        keep_for_group((self, op))
        handle = self._owner._handle if self._owner else None
        code = 0 if op is None else code_of(op)
        _core.call(_KINDS[kind], handle, source, target, count, code, root, tag, layout, self._stream, self._timeout)

    def _take(self, role: str, array: Array | None, writable: bool, needed: int | None) -> _core.Buffer:
        if array is None:
            raise ArgumentError(f"unisono: the {role} is None")
        buffer = to_buffer(role, array, writable, self._stream)
        if needed is not None:
            require_length(role, buffer, needed)
        return buffer


def reduce_local(left: Array, right: Array, op: Op = "sum", *, stream: Stream | None = None) -> None:
    """Sets right to left op right, as two ranks would compute it."""
    call = _Call(None, stream, None)
    call.run("reduce_local", call.maps(left, right), op)


class Calls:
    """Arrays are C-contiguous, of any shape, and never copied. Where `out` is optional, the default is in place.

    With a `stream`, a call enqueues its work there and does not wait for the GPU. An array that only the root uses may
    be None on the other ranks.
    """

    def __init__(self, handle: _core.Handle) -> None:
        self._handle = handle
        self.rank: int = handle.rank()
        self.size: int = handle.size()

    def all_reduce(
        self,
        data: Array,
        op: Op = "sum",
        *,
        out: Array | None = None,
        stream: Stream | None = None,
        timeout: Timeout = None,
    ) -> None:
        call = _Call(self, stream, timeout)
        call.run("all_reduce", call.maps(data, out), op)

    def reduce(
        self,
        data: Array,
        op: Op = "sum",
        *,
        root: int = 0,
        out: Array | None = None,
        stream: Stream | None = None,
        timeout: Timeout = None,
    ) -> None:
        call = _Call(self, stream, timeout)
        call.run("reduce", call.maps(data, out) if self.rank == root else call.reads(data).count, op, root)

    def scan(
        self,
        data: Array,
        op: Op = "sum",
        *,
        out: Array | None = None,
        stream: Stream | None = None,
        timeout: Timeout = None,
    ) -> None:
        """Rank r gets the reduction over ranks 0 to r."""
        call = _Call(self, stream, timeout)
        call.run("scan", call.maps(data, out), op)

    def exscan(
        self,
        data: Array,
        op: Op = "sum",
        *,
        out: Array | None = None,
        stream: Stream | None = None,
        timeout: Timeout = None,
    ) -> None:
        """Rank r gets the reduction over ranks 0 to r - 1. Rank 0's output is left as it is."""
        call = _Call(self, stream, timeout)
        call.run("exscan", call.maps(data, out), op)

    def broadcast(self, data: Array, root: int = 0, *, stream: Stream | None = None, timeout: Timeout = None) -> None:
        call = _Call(self, stream, timeout)
        call.run("broadcast", (call.reads(data) if self.rank == root else call.writes(data)).count, root=root)

    def reduce_scatter(
        self, data: Array, out: Array, op: Op = "sum", *, stream: Stream | None = None, timeout: Timeout = None
    ) -> None:
        call = _Call(self, stream, timeout)
        count = call.writes(out).count
        call.reads(data, count * self.size)
        call.run("reduce_scatter", count, op)

    def all_gather(self, data: Array, out: Array, *, stream: Stream | None = None, timeout: Timeout = None) -> None:
        call = _Call(self, stream, timeout)
        count = call.reads(data).count
        call.writes(out, count * self.size)
        call.run("all_gather", count)

    def all_to_all(
        self, data: Array, out: Array | None = None, *, stream: Stream | None = None, timeout: Timeout = None
    ) -> None:
        call = _Call(self, stream, timeout)
        count = call.maps(data, out)
        if count % self.size:
            raise ArgumentError(f"unisono: the input's {count} elements do not divide among {self.size} ranks")
        call.run("all_to_all", count // self.size)

    def gather(
        self, data: Array, out: Array | None, root: int = 0, *, stream: Stream | None = None, timeout: Timeout = None
    ) -> None:
        call = _Call(self, stream, timeout)
        count = call.reads(data).count
        if self.rank == root:
            call.writes(out, count * self.size)
        call.run("gather", count, root=root)

    def scatter(
        self, data: Array | None, out: Array, root: int = 0, *, stream: Stream | None = None, timeout: Timeout = None
    ) -> None:
        call = _Call(self, stream, timeout)
        count = call.writes(out).count
        if self.rank == root:
            call.reads(data, count * self.size)
        call.run("scatter", count, root=root)

    def gatherv(
        self,
        data: Array,
        out: Array | None,
        blocks: Lengths | None,
        root: int = 0,
        *,
        stream: Stream | None = None,
        timeout: Timeout = None,
    ) -> None:
        call = _Call(self, stream, timeout)
        layout = [[], [], *self._fit("output", call.writes(out), blocks)] if self.rank == root else None
        call.run("gatherv", call.reads(data).count, root=root, layout=layout)

    def scatterv(
        self,
        data: Array | None,
        blocks: Lengths | None,
        out: Array,
        root: int = 0,
        *,
        stream: Stream | None = None,
        timeout: Timeout = None,
    ) -> None:
        call = _Call(self, stream, timeout)
        layout = [*self._fit("input", call.reads(data), blocks), [], []] if self.rank == root else None
        call.run("scatterv", call.writes(out).count, root=root, layout=layout)

    def all_gatherv(
        self, data: Array, out: Array, blocks: Lengths, *, stream: Stream | None = None, timeout: Timeout = None
    ) -> None:
        call = _Call(self, stream, timeout)
        counts, offsets = self._fit("output", call.writes(out), blocks)
        call.reads(data, counts[self.rank])
        call.run("all_gatherv", layout=[[], [], counts, offsets])

    def reduce_scatterv(
        self,
        data: Array,
        blocks: Lengths,
        out: Array,
        op: Op = "sum",
        *,
        stream: Stream | None = None,
        timeout: Timeout = None,
    ) -> None:
        call = _Call(self, stream, timeout)
        counts, offsets = self._fit("input", call.reads(data), blocks)
        call.writes(out, counts[self.rank])
        call.run("reduce_scatterv", op=op, layout=[counts, offsets, [], []])

    def all_to_allv(
        self,
        data: Array,
        blocks: Lengths,
        out: Array,
        out_blocks: Lengths,
        *,
        stream: Stream | None = None,
        timeout: Timeout = None,
    ) -> None:
        call = _Call(self, stream, timeout)
        layout = self._fit("input", call.reads(data), blocks) + self._fit("output", call.writes(out), out_blocks)
        call.run("all_to_allv", layout=layout)

    def barrier(self, *, stream: Stream | None = None, timeout: Timeout = None) -> None:
        _Call(self, stream, timeout).run("barrier")

    def fan_in(self, root: int = 0, *, stream: Stream | None = None, timeout: Timeout = None) -> None:
        """The root returns once all have called."""
        _Call(self, stream, timeout).run("fan_in", root=root)

    def fan_out(self, root: int = 0, *, stream: Stream | None = None, timeout: Timeout = None) -> None:
        """All return once the root has called."""
        _Call(self, stream, timeout).run("fan_out", root=root)

    def send(
        self, data: Array, peer: int, tag: int = 0, *, stream: Stream | None = None, timeout: Timeout = None
    ) -> None:
        call = _Call(self, stream, timeout)
        call.run("send", call.reads(data).count, root=peer, tag=tag)

    def receive(
        self, data: Array, peer: int, tag: int = 0, *, stream: Stream | None = None, timeout: Timeout = None
    ) -> None:
        call = _Call(self, stream, timeout)
        call.run("receive", call.writes(data).count, root=peer, tag=tag)

    def _fit(self, role: str, buffer: _core.Buffer, blocks: Lengths | None) -> list[list[int]]:
        return fit_blocks(role, buffer, () if blocks is None else blocks, self.size)
