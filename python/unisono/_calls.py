"""The collectives and messages of a communicator. unisono.h states each one's contract."""

from array import array
from collections.abc import Sequence
from enum import Enum
from typing import Any, TypeAlias

from unisono import _core, _strings
from unisono._adapters import digest_of
from unisono._arrays import Array, Blocks, Stream, fit_blocks
from unisono._call import Receipt, Taken, _Call
from unisono._call import Timeout as Timeout
from unisono._call import seconds as seconds
from unisono._errors import ArgumentError, MismatchError
from unisono._groups import require_no_group
from unisono._numbers import broadcast_number, gather_numbers, is_number, is_single, reduce_number, returns_result
from unisono._operators import Op
from unisono._outputs import Model, Shape

Lengths: TypeAlias = Blocks | Sequence[int]
Data: TypeAlias = Array | complex
Reducible: TypeAlias = Data | tuple[float, int]

ANY_SOURCE: int = _core.ANY_SOURCE


class _Output(Enum):
    """Where only the root has an output, None is for the other ranks, and on the root a mistake."""

    MADE = "made"


_MADE = _Output.MADE  # A member of an enum takes long to look up.


def _require_lengths_unknown(blocks: Lengths | None) -> None:
    require_no_group("an output whose length it must ask for")
    if blocks is not None:
        raise ArgumentError("unisono: the call got the output's blocks, but no output. Pass both, or neither.")


def reduce_local(left: Array, right: Array, op: Op = "sum", *, stream: Stream | None = None) -> None:
    """Sets right to left op right, as two ranks would compute it."""
    call = _Call(None, stream, None)
    call.run("reduce_local", call.maps(left, right), op)


class Calls:
    """Arrays are contiguous, and of any shape. Without `out`, a call works in place if its output is as long as its
    input, and otherwise makes the output and returns it. For a number, it returns the result.

    With a `stream`, a call enqueues its work there and does not wait for the GPU. An array that only the root uses may
    be None on the other ranks.
    """

    def __init__(self, handle: _core.Handle) -> None:
        self._handle = handle
        self.rank: int = handle.rank()
        self.size: int = handle.size()

    def all_reduce(
        self,
        data: Reducible,
        op: Op = "sum",
        *,
        out: Array | None = None,
        stream: Stream | None = None,
        timeout: Timeout = None,
    ) -> Any:
        if is_single[type(data)] and returns_result(data, op, out):
            return reduce_number(self, "all_reduce", data, op, 0, stream, timeout)
        call = _Call(self, stream, timeout)
        call.run("all_reduce", call.maps(data, out), op)

    def reduce(
        self,
        data: Reducible,
        op: Op = "sum",
        *,
        root: int = 0,
        out: Array | None = None,
        stream: Stream | None = None,
        timeout: Timeout = None,
    ) -> Any:
        if is_single[type(data)] and returns_result(data, op, out):
            return reduce_number(self, "reduce", data, op, root, stream, timeout)
        call = _Call(self, stream, timeout)
        call.run("reduce", call.maps(data, out) if self.rank == root else call.reads(data).count, op, root)

    def scan(
        self,
        data: Reducible,
        op: Op = "sum",
        *,
        out: Array | None = None,
        stream: Stream | None = None,
        timeout: Timeout = None,
    ) -> Any:
        """Rank r gets the reduction over ranks 0 to r."""
        if is_single[type(data)] and returns_result(data, op, out):
            return reduce_number(self, "scan", data, op, 0, stream, timeout)
        call = _Call(self, stream, timeout)
        call.run("scan", call.maps(data, out), op)

    def exscan(
        self,
        data: Reducible,
        op: Op = "sum",
        *,
        out: Array | None = None,
        stream: Stream | None = None,
        timeout: Timeout = None,
    ) -> Any:
        """Rank r gets the reduction over ranks 0 to r - 1. Rank 0's output is left as it is."""
        if is_single[type(data)] and returns_result(data, op, out):
            return reduce_number(self, "exscan", data, op, 0, stream, timeout)
        call = _Call(self, stream, timeout)
        call.run("exscan", call.maps(data, out), op)

    def broadcast(
        self, data: Data | None, root: int = 0, *, stream: Stream | None = None, timeout: Timeout = None
    ) -> Any:
        """For the root's Python number, the other ranks may pass None."""
        if is_number[type(data)] or (data is None and self.rank != root):
            return broadcast_number(self, data, root, stream, timeout)
        call = _Call(self, stream, timeout)
        call.run("broadcast", (call.reads(data) if self.rank == root else call.writes(data)).count, root=root)

    def reduce_scatter(
        self,
        data: Array,
        out: Array | None = None,
        op: Op = "sum",
        *,
        stream: Stream | None = None,
        timeout: Timeout = None,
    ) -> Any:
        call = _Call(self, stream, timeout)
        made = None
        if out is None:
            call.reads(data)
            model = Model.of(data)
            made, out = model.make(model.share(self.size))
        count = call.writes(out).count
        call.reads(data, count * self.size)
        call.run("reduce_scatter", count, op)
        return made

    def all_gather(
        self, data: Data, out: Array | None = None, *, stream: Stream | None = None, timeout: Timeout = None
    ) -> Any:
        if out is None and is_number[type(data)]:
            return gather_numbers(self, data, None, stream, timeout)
        call = _Call(self, stream, timeout)
        count = call.reads(data).count
        made = None
        if out is None:
            made, out = self._make_stack(data)
        call.writes(out, count * self.size)
        call.run("all_gather", count)
        return made

    def all_to_all(
        self, data: Array, out: Array | None = None, *, stream: Stream | None = None, timeout: Timeout = None
    ) -> None:
        call = _Call(self, stream, timeout)
        count = call.maps(data, out)
        if count % self.size:
            raise ArgumentError(f"unisono: the input's {count} elements do not divide among {self.size} ranks")
        call.run("all_to_all", count // self.size)

    def gather(
        self,
        data: Data,
        out: Array | _Output | None = _Output.MADE,
        root: int = 0,
        *,
        stream: Stream | None = None,
        timeout: Timeout = None,
    ) -> Any:
        if out is _MADE and is_number[type(data)]:
            return gather_numbers(self, data, root, stream, timeout)
        call = _Call(self, stream, timeout)
        count = call.reads(data).count
        made = None
        if self.rank == root:
            if out is _MADE:
                made, out = self._make_stack(data)
            call.writes(out, count * self.size)
        call.run("gather", count, root=root)
        return made

    def scatter(
        self,
        data: Array | None,
        out: Array | None = None,
        root: int = 0,
        *,
        stream: Stream | None = None,
        timeout: Timeout = None,
    ) -> Any:
        """Either all ranks pass `out`, or none."""
        call = _Call(self, stream, timeout)
        made = None
        if out is None:
            made, out = self._make_share(call, data, None, root, timeout)
        count = call.writes(out).count
        if self.rank == root:
            call.reads(data, count * self.size)
        call.run("scatter", count, root=root)
        return made

    def gatherv(
        self,
        data: Array,
        out: Array | _Output | None = _Output.MADE,
        blocks: Lengths | None = None,
        root: int = 0,
        *,
        stream: Stream | None = None,
        timeout: Timeout = None,
    ) -> Any:
        """Either all ranks leave `out` out, or none."""
        call = _Call(self, stream, timeout)
        count = call.reads(data).count
        made = None
        if out is _MADE:
            model, shape, blocks = self._join(data, count, blocks, timeout)
            made, out = model.make(shape) if self.rank == root else (None, None)
        layout = [[], [], *self._fit("output", call.writes(out), blocks)] if self.rank == root else None
        call.run("gatherv", count, root=root, layout=layout)
        return made

    def scatterv(
        self,
        data: Array | None,
        blocks: Lengths | None,
        out: Array | None = None,
        root: int = 0,
        *,
        stream: Stream | None = None,
        timeout: Timeout = None,
    ) -> Any:
        """Either all ranks pass `out`, or none."""
        call = _Call(self, stream, timeout)
        layout = [*self._fit("input", call.reads(data), blocks), [], []] if self.rank == root else None
        made = None
        if out is None:
            made, out = self._make_share(call, data, layout[0] if layout else None, root, timeout)
        call.run("scatterv", call.writes(out).count, root=root, layout=layout)
        return made

    def all_gatherv(
        self,
        data: Array,
        out: Array | None = None,
        blocks: Lengths | None = None,
        *,
        stream: Stream | None = None,
        timeout: Timeout = None,
    ) -> Any:
        """Either all ranks pass `out`, or none."""
        call = _Call(self, stream, timeout)
        made = None
        if out is None:
            model, shape, blocks = self._join(data, call.reads(data).count, blocks, timeout)
            made, out = model.make(shape)
        counts, offsets = self._fit("output", call.writes(out), blocks)
        call.reads(data, counts[self.rank])
        call.run("all_gatherv", layout=[[], [], counts, offsets])
        return made

    def reduce_scatterv(
        self,
        data: Array,
        blocks: Lengths,
        out: Array | None = None,
        op: Op = "sum",
        *,
        stream: Stream | None = None,
        timeout: Timeout = None,
    ) -> Any:
        call = _Call(self, stream, timeout)
        source = call.reads(data)
        counts, offsets = self._fit("input", source, blocks)
        made = None
        if out is None:
            model = Model.of(data)
            made, out = model.make(model.flat(counts[self.rank], source.count))
        call.writes(out, counts[self.rank])
        call.run("reduce_scatterv", op=op, layout=[counts, offsets, [], []])
        return made

    def all_to_allv(
        self,
        data: Array,
        blocks: Lengths,
        out: Array | None = None,
        out_blocks: Lengths | None = None,
        *,
        stream: Stream | None = None,
        timeout: Timeout = None,
    ) -> Any:
        """Either all ranks pass `out`, or none. Without it, returns the output and the count from each rank."""
        call = _Call(self, stream, timeout)
        source = call.reads(data)
        layout = self._fit("input", source, blocks)
        made = None
        if out is None:
            _require_lengths_unknown(out_blocks)
            model, counts = Model.of(data), array("q", layout[0])
            self.all_to_all(counts, timeout=timeout)
            flat, out = model.make(model.flat(sum(counts), source.count))
            out_blocks = counts.tolist()
            made = flat, out_blocks
        call.run("all_to_allv", layout=layout + self._fit("output", call.writes(out), out_blocks))
        return made

    def barrier(self, *, stream: Stream | None = None, timeout: Timeout = None) -> None:
        _Call(self, stream, timeout).run("barrier")

    def fan_in(self, root: int = 0, *, stream: Stream | None = None, timeout: Timeout = None) -> None:
        """The root returns once all have called."""
        _Call(self, stream, timeout).run("fan_in", root=root)

    def fan_out(self, root: int = 0, *, stream: Stream | None = None, timeout: Timeout = None) -> None:
        """All return once the root has called."""
        _Call(self, stream, timeout).run("fan_out", root=root)

    def send(
        self, data: Data, peer: int, tag: int = 0, *, stream: Stream | None = None, timeout: Timeout = None
    ) -> None:
        call = _Call(self, stream, timeout)
        call.run("send", call.reads(data).count, root=peer, tag=tag)

    def receive(
        self, data: Array, peer: int, tag: int = 0, *, stream: Stream | None = None, timeout: Timeout = None
    ) -> None:
        call = _Call(self, stream, timeout)
        call.run("receive", call.writes(data).count, root=peer, tag=tag)

    def receive_from(
        self, data: Array, peer: int = ANY_SOURCE, tag: int = 0, *, shorter: bool = False, timeout: Timeout = None
    ) -> Receipt:
        """A receive that tells who sent its message. With `shorter`, that may have fewer elements than `data`."""
        call = _Call(self, None, timeout)
        call.writes(data)
        return call.receive_from(peer, tag, bool(shorter))

    def _make_stack(self, data: object) -> tuple[Any, Any]:
        model = Model.of(data)
        return model.make((self.size, *model.shape))

    def _make_share(
        self, call: _Call, data: object, counts: list[int] | None, root: int, timeout: Timeout
    ) -> tuple[Any, Any]:
        """The root tells each rank what it will get."""
        require_no_group("an output whose length it must ask for")
        descriptions = []
        if self.rank == root:
            count, model = call.reads(data).count, Model.of(data)
            shapes = [model.flat(own, count) for own in counts] if counts else [model.share(self.size)] * self.size
            descriptions = [model.describe(shape) for shape in shapes]
        model = Model.described_by(bytes(_strings.scatter(self, descriptions, root, timeout) or b""))
        return model.make(model.shape)

    def _join(
        self, data: object, count: int, blocks: Lengths | None, timeout: Timeout
    ) -> tuple[Model, Shape, list[int]]:
        """The shape of all ranks' arrays, joined along their first axes, and the count of each."""
        _require_lengths_unknown(blocks)
        model = Model.of(data)
        rows, *row = model.shape or (1,)
        found = self.all_gather(array("q", [count, rows, digest_of(str(row))]), timeout=timeout)
        for rank, digest in enumerate(found[2::3]):
            if digest != found[2]:
                raise MismatchError(
                    f"unisono: the arrays of ranks 0 and {rank} differ beyond their first axis. "
                    f"This rank's has the shape {model.shape}."
                )
        return model, (sum(found[1::3]), *row), found[::3].tolist()

    def _fit(self, role: str, buffer: Taken, blocks: Lengths | None) -> list[list[int]]:
        return fit_blocks(role, buffer, () if blocks is None else blocks, self.size)
