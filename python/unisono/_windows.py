"""Memory that other ranks write and read without its owner taking part. windows.h states the contract."""

import weakref
from contextlib import suppress

from unisono import _core
from unisono._arrays import Array, Stream, stream_handle, to_buffer
from unisono._calls import Calls, Timeout, seconds
from unisono._errors import ArgumentError, Error


def _close_window_quietly(native: _core.Window) -> None:
    with suppress(Error):
        native.close()


def _checked(offset: int) -> int:
    if not 0 <= offset < 2**63:
        raise ArgumentError(f"unisono: the offset is {offset}, which is outside the window")
    return offset


class GpuBytes:
    """Another rank's GPU memory, for `torch.as_tensor` or `cupy.asarray`."""

    def __init__(self, address: int, length: int, owner: object) -> None:
        self._owner = owner
        self.__cuda_array_interface__ = {"shape": (length,), "typestr": "|u1", "data": (address, False), "version": 3}


class Window:
    """`Communicator.window` makes one. It keeps its array, and closes when it is collected, and at exit.

    Arrays are C-contiguous and of the window's type. Offsets are in elements.
    """

    def __init__(self, owner: Calls, array: Array, timeout: Timeout) -> None:
        self._native = _core.Window(owner._handle, to_buffer("window", array, True, 0), seconds(timeout))
        weakref.finalize(self, _close_window_quietly, self._native)

    def put(
        self, data: Array, peer: int, offset: int = 0, *, stream: Stream | None = None, timeout: Timeout = None
    ) -> None:
        """Returns once `data` may be changed, which can be before it has arrived."""
        handle = stream_handle(stream)
        self._native.put(to_buffer("input", data, False, handle), peer, _checked(offset), handle, seconds(timeout))

    def get(
        self, out: Array, peer: int, offset: int = 0, *, stream: Stream | None = None, timeout: Timeout = None
    ) -> None:
        handle = stream_handle(stream)
        self._native.get(to_buffer("output", out, True, handle), peer, _checked(offset), handle, seconds(timeout))

    def signal(self, peer: int, *, stream: Stream | None = None, timeout: Timeout = None) -> None:
        """It arrives after this rank's earlier puts to `peer`."""
        self._native.signal(stream_handle(stream), seconds(timeout), peer)

    def wait(self, peer: int, *, stream: Stream | None = None, timeout: Timeout = None) -> None:
        """Takes one signal from `peer`."""
        self._native.wait(stream_handle(stream), seconds(timeout), peer)

    def size(self, peer: int) -> int:
        """The elements in that rank's window."""
        return self._native.size(peer)

    def map(self, peer: int) -> memoryview | GpuBytes | None:
        """The bytes of that rank's window, or None if they cannot be mapped. The view keeps this window open."""
        found = self._native.map(peer)
        return GpuBytes(*found) if isinstance(found, tuple) else found

    def close(self) -> None:
        """Not collective. It takes effect after the calls of other threads, and once views from `map` are gone."""
        self._native.close()

    def __enter__(self) -> "Window":
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        with suppress(*([Error] if failure else [])):
            self.close()


class Windows(Calls):
    def window(self, array: Array, *, timeout: Timeout = None) -> Window:
        """Collective. Opens `array` to the other ranks. Within a host, one from `unisono.zeros` is the quickest."""
        return Window(self, array, timeout)
