"""Groups of calls, and the requests that run them in the background."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

from unisono import _core
from unisono._errors import ArgumentError, Error


class Step(Protocol):
    """Python's share of a call: what it does each time before the library begins, and after that has ended."""

    def begin(self) -> None: ...

    def end(self) -> None: ...


class _OpenGroups(threading.local):
    in_use: list[object] | None = None
    steps: tuple[Step, ...] = ()


_open = _OpenGroups()


def keep_for_group(used: object) -> None:
    if _open.in_use is not None:
        _open.in_use.append(used)


def add_to_group(step: Step) -> None:
    _open.steps += (step,)


def require_no_group(result: str) -> None:
    if _open.in_use is not None:
        raise ArgumentError(f"unisono: a call that returns {result} cannot be part of a group")


class _Round:
    """One run of a group's steps."""

    def __init__(self, steps: tuple[Step, ...]) -> None:
        self._begun: list[Step] = []
        self._lock = threading.Lock()  # No waiter may return before the results are in place.
        self._failure: Error | None = None
        try:
            for step in steps:
                step.begin()
                self._begun.append(step)
        except BaseException:
            self._end()
            raise

    def run(self, action: Callable[[], bool | None]) -> bool:
        """Ends the steps, unless `action` returns False since the calls are still in flight."""
        try:
            if action() is False:
                return False
        except BaseException:
            self._end()
            raise
        self._end()
        if self._failure:
            raise self._failure
        return True

    def _end(self) -> None:
        with self._lock:
            while self._begun:
                try:
                    self._begun.pop().end()
                except Error as error:
                    self._failure = error


class Request:
    """The calls of a `nonblocking` or `persistent` block. It keeps their arrays, and waits before it goes."""

    _steps: tuple[Step, ...] = ()
    _round: _Round | None = None

    def __init__(self) -> None:
        self._native = _core.Request()
        self._in_use: list[object] = []

    def start(self) -> None:
        """Runs a persistent request again."""
        if not self._steps:
            return self._native.start()
        is_in_flight = False
        with suppress(Error):  # The failure of the last round is not this one's.
            is_in_flight = not self.test()
        if is_in_flight:
            raise ArgumentError("unisono: the request is still in flight")

        def start_calls() -> bool:
            self._native.start()
            return False

        self._round = _Round(self._steps)
        self._round.run(start_calls)

    def wait(self) -> None:
        if self._round is None:
            return self._native.wait()
        self._round.run(self._native.wait)

    def test(self) -> bool:
        """Whether it is complete."""
        return self._native.test() if self._round is None else self._round.run(self._native.test)

    def cancel(self) -> None:
        """Takes back receives that no message has reached. If there are any, `wait` raises `AbortedError`."""
        _core.cancel(self._native)

    def __del__(self) -> None:
        # The communicator's next call reports the failure.
        with suppress(Error):
            self.wait()


def run_between_steps(action: Callable[[], None]) -> None:
    """For work that takes no group, whose steps have just been added."""
    steps, _open.steps = _open.steps, ()
    _Round(steps).run(action)


def _end_with_steps(request: Request | None, is_persistent: bool) -> None:
    steps, _open.steps = _open.steps, ()
    try:
        begun = _Round(() if is_persistent else steps)
    except BaseException:
        _core.group_cancel()
        raise

    def end_group() -> bool:
        _core.group_end(request._native if request else None, is_persistent)
        return request is None

    begun.run(end_group)
    if request:
        request._round = begun
        request._steps = steps if is_persistent else ()


@contextmanager
def _collect(request: Request | None, is_persistent: bool) -> Iterator[None]:
    outer, outer_steps = _open.in_use, _open.steps
    _core.group_begin()
    if outer is None:
        _open.in_use = request._in_use if request else []
    try:
        yield
    except BaseException:
        _open.steps = outer_steps
        _core.group_cancel()
        raise
    else:
        if outer is None and _open.steps:
            _end_with_steps(request, is_persistent)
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
