"""Collectives on strings of bytes whose lengths only their senders know. None travels too, and stands for a failure."""

from array import array
from collections.abc import Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from unisono._call import Timeout
    from unisono._calls import Calls

Sent: TypeAlias = bytes | None
Arrived: TypeAlias = memoryview | None


def _lengths_of(strings: Sequence[Sent]) -> "array[int]":
    return array("q", [-1 if string is None else len(string) for string in strings])


def _joined(strings: Sequence[Sent]) -> tuple[bytes, list[int]]:
    return b"".join(string or b"" for string in strings), [len(string or b"") for string in strings]


def _room_for(lengths: Sequence[int]) -> tuple[bytearray, list[int], list[Arrived]]:
    counts = [max(length, 0) for length in lengths]
    room = bytearray(sum(counts))
    ends = zip(accumulate(counts), lengths, strict=True)
    return room, counts, [None if length < 0 else memoryview(room)[end - length : end] for end, length in ends]


def broadcast(world: "Calls", string: Sent, root: int, timeout: "Timeout") -> Arrived:
    length = _lengths_of([string])
    world.broadcast(length, root, timeout=timeout)
    if length[0] < 0:
        return None
    room = memoryview(bytearray(length[0]) if string is None else string)
    world.broadcast(room, root, timeout=timeout)
    return room


def all_gather(world: "Calls", string: Sent, timeout: "Timeout") -> list[Arrived]:
    room, counts, strings = _room_for(world.all_gather(_lengths_of([string]), timeout=timeout))
    world.all_gatherv(string or b"", room, counts, timeout=timeout)
    return strings


def gather(world: "Calls", string: Sent, root: int, timeout: "Timeout") -> list[Arrived]:
    room, counts, strings = _room_for(world.gather(_lengths_of([string]), root=root, timeout=timeout) or ())
    world.gatherv(string or b"", room, counts, root, timeout=timeout)
    return strings


def scatter(world: "Calls", strings: Sequence[Sent], root: int, timeout: "Timeout") -> Arrived:
    length = array("q", [0])
    world.scatter(_lengths_of(strings), length, root, timeout=timeout)
    room, _, (own,) = _room_for(length)
    world.scatterv(*_joined(strings), room, root, timeout=timeout)
    return own


def all_to_all(world: "Calls", strings: Sequence[Sent], timeout: "Timeout") -> list[Arrived]:
    lengths = _lengths_of(strings)
    world.all_to_all(lengths, timeout=timeout)
    room, counts, arrived = _room_for(lengths)
    world.all_to_allv(*_joined(strings), room, counts, timeout=timeout)
    return arrived
