"""Calls on Python objects. Nothing else in the package unpickles."""

import itertools
import pickle
import struct
from collections.abc import Iterable, Sequence
from typing import Any

from unisono import _strings
from unisono._calls import ANY_SOURCE, Calls, Timeout, seconds
from unisono._errors import ArgumentError, MismatchError
from unisono._groups import group, require_no_group

# An object's message begins with a mark, the pickle's length, and a tag. A short pickle follows in the same message. A
# long one follows under that tag, which is its alone, so that no other thread's receive can take it.
_HEADER = struct.Struct("8sqi4x")
_MARK = b"\xffpickled"
_LONGEST_FIRST_MESSAGE = 16 << 10
_HIGHEST_TAG = (1 << 31) - 1
_TAGS_OF_LONG_PICKLES = 1 << 20
_long_pickles = itertools.count()


class _Pickles:
    """A rank that cannot pickle takes part in the call all the same, so that the others are told instead of waiting."""

    def __init__(self, objects: Iterable[object] | None, count: int, timeout: Timeout) -> None:
        require_no_group("an object")
        seconds(timeout)
        self._failure: Exception | None = None
        self.strings: list[bytes | None]
        try:
            if not isinstance(objects, Iterable):
                raise ArgumentError(f"unisono: the call needs an object for each rank, but got {objects!r}")
            self.strings = [pickle.dumps(one, pickle.HIGHEST_PROTOCOL) for one in objects]
            if len(self.strings) != count:
                raise ArgumentError(f"unisono: the call needs {count} objects, but got {len(self.strings)}")
        except Exception as error:
            self._failure, self.strings = error, [None] * count

    def load(self, arrived: Sequence[memoryview | None], first_rank: int = 0) -> list[Any]:
        if self._failure:
            raise self._failure
        objects = []
        for rank, string in enumerate(arrived, first_rank):
            if string is None:
                raise ArgumentError(f"unisono: rank {rank} could not pickle what it was to send")
            objects.append(pickle.loads(string))
        return objects


class ObjectCalls(Calls):
    """Unpickling runs whatever the sender wishes, so use these only among ranks that trust each other."""

    def broadcast_object(self, item: object = None, root: int = 0, *, timeout: Timeout = None) -> Any:
        """Returns the root's `item`."""
        own = [item] if self.rank == root else []
        pickles = _Pickles(own, len(own), timeout)
        arrived = _strings.broadcast(self, pickles.strings[0] if own else None, root, timeout)
        return (pickles.load([] if own else [arrived], root) or own)[0]

    def all_gather_object(self, item: object, *, timeout: Timeout = None) -> list[Any]:
        pickles = _Pickles([item], 1, timeout)
        return pickles.load(_strings.all_gather(self, pickles.strings[0], timeout))

    def gather_object(self, item: object, root: int = 0, *, timeout: Timeout = None) -> list[Any] | None:
        """Only the root gets the list."""
        pickles = _Pickles([item], 1, timeout)
        return pickles.load(_strings.gather(self, pickles.strings[0], root, timeout)) or None

    def scatter_object(self, items: Iterable[object] | None = None, root: int = 0, *, timeout: Timeout = None) -> Any:
        """Returns this rank's one of the root's `items`."""
        pickles = _Pickles(items, self.size, timeout) if self.rank == root else _Pickles((), 0, timeout)
        return pickles.load([_strings.scatter(self, pickles.strings, root, timeout)], root)[0]

    def all_to_all_object(self, items: Iterable[object], *, timeout: Timeout = None) -> list[Any]:
        pickles = _Pickles(items, self.size, timeout)
        return pickles.load(_strings.all_to_all(self, pickles.strings, timeout))

    def send_object(self, item: object, peer: int, tag: int = 0, *, timeout: Timeout = None) -> None:
        """It may be part of a group, and pickles `item` at once."""
        pickled = pickle.dumps(item, pickle.HIGHEST_PROTOCOL)
        if _HEADER.size + len(pickled) <= _LONGEST_FIRST_MESSAGE:
            return self.send(_HEADER.pack(_MARK, len(pickled), 0) + pickled, peer, tag, timeout=timeout)
        own_tag = _HIGHEST_TAG - next(_long_pickles) % _TAGS_OF_LONG_PICKLES
        with group():
            self.send(_HEADER.pack(_MARK, len(pickled), own_tag), peer, tag, timeout=timeout)
            self.send(pickled, peer, own_tag, timeout=timeout)

    def receive_object(self, peer: int, tag: int = 0, *, timeout: Timeout = None) -> Any:
        return self.receive_object_from(peer, tag, timeout=timeout)[0]

    def receive_object_from(self, peer: int = ANY_SOURCE, tag: int = 0, *, timeout: Timeout = None) -> tuple[Any, int]:
        """Returns the object and its sender's rank."""
        require_no_group("an object")
        first = bytearray(_LONGEST_FIRST_MESSAGE)
        receipt = self.receive_from(first, peer, tag, shorter=True, timeout=timeout)
        mark, length, own_tag = _HEADER.unpack_from(first)
        if mark != _MARK or receipt.count != _HEADER.size + (0 if own_tag else length):
            raise MismatchError(f"unisono: the message with tag {tag} from rank {receipt.source} is not an object")
        pickled = bytearray(length) if own_tag else first[_HEADER.size : receipt.count]
        if own_tag:
            self.receive(pickled, receipt.source, own_tag, timeout=timeout)
        return pickle.loads(pickled), receipt.source
