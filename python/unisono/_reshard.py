"""Named tensors, moved between ranks that have cut them differently. reshard.h states the contract."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from unisono import _core
from unisono._arrays import Array, Stream, View, choose, export_from_gpu, is_on_gpu, stream_handle
from unisono._calls import Calls, Timeout, seconds
from unisono._errors import ArgumentError


@dataclass(frozen=True, eq=False)
class Shard:
    """`array`, with any strides, is the box from `corner` on of a tensor of `whole_shape`. By default, all of it."""

    array: Array
    whole_shape: Sequence[int] | None = None
    corner: Sequence[int] | None = None


Shards: TypeAlias = Mapping[str, Shard | Sequence[Shard]]


def _extents(what: str, given: Sequence[int] | None) -> list[int] | None:
    if given is None:
        return None
    try:
        extents = [operator.index(each) for each in given]
    except TypeError:
        raise ValueError(f"has {given!r} for its {what}, which is not a sequence of integers") from None
    if any(not 0 <= each < 2**63 for each in extents):
        raise ValueError(f"has {extents} for its {what}, which is out of range")
    return extents


def _to_native(name: str, shard: Shard, writable: bool, on_gpu: list[Any]) -> _core.Shard:
    if not isinstance(shard, Shard):
        raise TypeError(f"is a {type(shard).__name__}, not a unisono.Shard. For a state dict, use unisono.shards_of.")
    array: Any = shard.array.array if isinstance(shard.array, View) else shard.array
    as_type = choose("a type", shard.array.type, _core.TYPES) if isinstance(shard.array, View) else None
    if hasattr(array, "placements"):
        raise TypeError("holds a DTensor. Use unisono.shards_of.")
    if hasattr(array, "detach"):
        array = array.detach()
        if array.is_conj() or array.is_neg():
            raise ValueError("has its sign or conjugation pending. Resolve it first.")
    if is_on_gpu(array):
        on_gpu[:] = [array]
        array = export_from_gpu(array, 0)
    whole_shape, corner = _extents("whole shape", shard.whole_shape), _extents("corner", shard.corner)
    return _core.Shard(name, array, writable, as_type, whole_shape, corner)


def _list_shards(shards: Shards | None, writable: bool, on_gpu: list[Any]) -> list[_core.Shard]:
    """Leaves one of the GPU arrays in `on_gpu`."""
    listed = []
    for name, value in (shards or {}).items():
        if not isinstance(name, str) or "\0" in name:
            raise ArgumentError(f"unisono: a tensor's name is {name!r}, but must be text without a null character")
        try:
            listed += [
                _to_native(name, each, writable, on_gpu) for each in (value if isinstance(value, Sequence) else [value])
            ]
        except (BufferError, TypeError, ValueError) as error:
            raise ArgumentError(f"unisono: a shard of {name!r} {error}") from None
    return listed


class ReshardPlan:
    """`Communicator.reshard` makes one. It keeps the arrays, and reads and writes them in place at each run."""

    def __init__(self, owner: Calls, have: Shards | None, want: Shards | None, timeout: Timeout) -> None:
        self._owner = owner
        self._on_gpu: tuple[list[Any], list[Any]] = [], []
        self._shards = _list_shards(have, False, self._on_gpu[0]), _list_shards(want, True, self._on_gpu[1])
        self._native = _core.ReshardPlan(owner._handle, *self._shards, seconds(timeout))

    def run(self, changes_only: bool = False, *, stream: Stream | None = None, timeout: Timeout = None) -> None:
        """Collective. The first run with `changes_only` sends everything, and keeps a copy to compare with."""
        handle = stream_handle(stream)
        # As in any call, the arrays' library makes that stream wait for its current one.
        for array in self._on_gpu[0] + self._on_gpu[1]:
            export_from_gpu(array, handle)
        self._native.run(self._owner._handle, bool(changes_only), handle, seconds(timeout))

    @property
    def sent_bytes(self) -> int:
        """What this rank sent to others in the last run, with what it passed on."""
        return self._native.sent_bytes()


class Resharding(Calls):
    def reshard(
        self, have: Shards | None = None, want: Shards | None = None, *, timeout: Timeout = None
    ) -> ReshardPlan:
        """Collective. Plans how to fill every rank's `want` from all ranks' `have`. A name may have several shards."""
        return ReshardPlan(self, have, want, timeout)
