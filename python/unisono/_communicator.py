import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import Protocol

from unisono import _core
from unisono._calls import Timeout, seconds
from unisono._errors import ArgumentError, Error
from unisono._objects import ObjectCalls
from unisono._parts import PartsCalls
from unisono._reshard import Resharding
from unisono._windows import Windows

_COUNTERS = (
    "calls",
    "shared_memory_bytes",
    "planned_bytes",
    "multicast_bytes",
    "shared_gpu_bytes",
    "nccl_bytes",
    "staged_bytes",
    "host_to_device_bytes",
    "device_to_host_bytes",
)


class Store(Protocol):
    """A key-value store that all ranks reach, such as PyTorch's. Give every communicator a prefix of its own."""

    def set(self, key: str, value: bytes, /) -> object: ...

    def get(self, key: str, /) -> bytes | None:
        """Waits for the key, or returns None while it is not set."""


def _close_quietly(handle: _core.Handle) -> None:
    with suppress(Error):
        handle.close()


class Communicator(ObjectCalls, PartsCalls, Resharding, Windows):
    """One rank's end of a communicator. `init` makes one. It closes when it is collected, and at exit."""

    def __init__(self, handle: _core.Handle) -> None:
        super().__init__(handle)
        weakref.finalize(self, _close_quietly, handle)

    def split(
        self, color: int | None, key: int = 0, *, name: str | None = None, timeout: Timeout = None
    ) -> "Communicator | None":
        """Ranks of one color form a communicator, ordered by key. A rank with no color gets None."""
        handle = self._handle.split(-1 if color is None else color, key, name, seconds(timeout))
        return Communicator(handle) if handle else None

    def subset(
        self, ranks: Sequence[int], *, name: str | None = None, timeout: Timeout = None
    ) -> "Communicator | None":
        """Only the listed ranks need call. Any other gets None."""
        handle = self._handle.subset(ranks, name, seconds(timeout))
        return Communicator(handle) if handle else None

    def duplicate(self, *, name: str | None = None, timeout: Timeout = None) -> "Communicator":
        handle = self._handle.duplicate(name, seconds(timeout))
        assert handle is not None
        return Communicator(handle)

    def shrink(self, patience: Timeout = None) -> tuple["Communicator", int]:
        """Ends this communicator. Returns one of the callers, and how many collectives they all finished."""
        handle, finished = self._handle.shrink(seconds(patience))
        return Communicator(handle), finished

    def newcomers(self) -> int:
        """Collective. How many processes wait to join."""
        return self._handle.newcomers()

    def grow(self, most_ranks: int | None = None) -> tuple["Communicator | None", int]:
        """Collective. Admits those that wait, up to `most_ranks` in all.

        Returns the communicator that takes this one's place, or None if nobody came in, and how many collectives this
        one had finished.
        """
        if most_ranks is not None and most_ranks < 1:
            raise ArgumentError(f"unisono: most_ranks is {most_ranks}, but must be 1 or more")
        handle, finished = self._handle.grow(most_ranks or 0)
        return Communicator(handle) if handle else None, finished

    def id(self) -> bytes:
        """For `join`. It leads to the job's present hosts, and holds its secret."""
        return self._handle.id()

    def finished_calls(self) -> int:
        return self._handle.finished_calls()

    def check(self) -> None:
        """Raises the failure that ended the communicator, if any. Call it after synchronizing a stream."""
        self._handle.check()

    def abort(self, reason: str = "") -> None:
        self._handle.abort(reason)

    def counters(self) -> dict[str, int]:
        return {name: self._handle.counter(index) for index, name in enumerate(_COUNTERS)}

    def close(self) -> None:
        self._handle.close()

    def __enter__(self) -> "Communicator":
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure is None:
            self.close()
        else:
            _close_quietly(self._handle)

    def __repr__(self) -> str:
        return f"<unisono.Communicator: rank {self.rank} of {self.size}>"


def create_id(*, any_host: bool = False) -> bytes:
    """Names one future communicator and holds its secret. With `any_host`, this process must outlive set-up."""
    return _core.create_id(any_host)


def init(
    *,
    id: bytes | None = None,
    store: Store | None = None,
    rank: int | None = None,
    size: int | None = None,
    name: str | None = None,
    timeout: Timeout = None,
    mixed_placement: bool = False,
    joinable: bool = False,
    enqueue_ahead: bool = False,
) -> Communicator:
    """Joins the ranks that the launcher started, or else `size` ranks that have the same `id` or `store`."""
    if (id is not None or store is not None) and (rank is None or size is None):
        raise ArgumentError("unisono: an id or a store needs rank and size")
    handle = _core.create(
        name, seconds(timeout), mixed_placement, enqueue_ahead, joinable, rank or 0, size or 0, id, store
    )
    return Communicator(handle)


def join(
    *,
    id: bytes | None = None,
    rank: int | None = None,
    name: str | None = None,
    timeout: Timeout = None,
    mixed_placement: bool = False,
    enqueue_ahead: bool = False,
) -> tuple[Communicator, int]:
    """Waits until the running job with this `id`, or at UNISONO_ADDRESS, admits this process. Returns as `grow` does.

    `rank` is the number of the lost rank that it replaces.
    """
    handle, finished = _core.join(
        name, seconds(timeout), mixed_placement, enqueue_ahead, -1 if rank is None else rank, id
    )
    return Communicator(handle), finished
