"""Groups of calls, and the requests that run them in the background."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from unisono import _core
from unisono._errors import Error


class _OpenGroups(threading.local):
    in_use: list[object] | None = None


_open = _OpenGroups()


def keep_for_group(used: object) -> None:
    if _open.in_use is not None:
        _open.in_use.append(used)


class Request:
    """The calls of a `nonblocking` or `persistent` block. It keeps their arrays, and waits before it goes."""

    def __init__(self) -> None:
        self._native = _core.Request()
        self._in_use: list[object] = []

    def start(self) -> None:
        """Runs a persistent request again."""
        self._native.start()

    def wait(self) -> None:
        self._native.wait()

    def test(self) -> bool:
        """Whether it is complete."""
        return self._native.test()

    def __del__(self) -> None:
        # The communicator's next call reports the failure.
        with suppress(Error):
            self._native.wait()


@contextmanager
def _collect(request: Request | None, is_persistent: bool) -> Iterator[None]:
    outer = _open.in_use
    _core.group_begin()
    if outer is None:
        _open.in_use = request._in_use if request else []
    try:
        yield
    except BaseException:
        _core.group_cancel()
        raise
    else:
        _core.group_end(request._native if request else None, is_persistent)
    finally:
        _open.in_use = outer


@contextmanager
def group() -> Iterator[None]:
    """Runs the calls of the block all at once when it ends, so their order cannot deadlock. If it raises, none runs."""
    with _collect(None, False):
        yield


@contextmanager
def nonblocking() -> Iterator[Request]:
    """A group whose calls start when the block ends, and advance while the program goes on."""
    request = Request()
    with _collect(request, False):
        yield request


@contextmanager
def persistent() -> Iterator[Request]:
    """A group that is only prepared, and runs at each `Request.start`."""
    request = Request()
    with _collect(request, True):
        yield request
