"""A process group for torchft, in place of its ProcessGroupGloo or ProcessGroupNCCL."""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torchft.process_group import ProcessGroupWrapper

from unisono._torch import create_backend

__all__ = ["ProcessGroupUnisono"]

# Programs written for torchft tell a lost peer from a late one by the words that its other groups use.
_HEADINGS = {
    "Connection closed by peer": re.compile(
        r"\) (died|destroyed its communicator|aborted|is lost|has been unreachable)"
    ),
    "Socket Timeout": re.compile(r"set-up has waited|could not reach"),
    "Timed out waiting": re.compile(r"has waited"),
}


@contextmanager
def _with_known_headings() -> Iterator[None]:
    try:
        yield
    except dist.DistBackendError as error:
        for heading, pattern in _HEADINGS.items():
            if pattern.search(str(error)):
                raise dist.DistBackendError(f"{heading}: {error}") from None
        raise


class _Work(dist.Work):
    def __init__(self, work: Any) -> None:
        super().__init__()
        self._work = work

    def wait(self, timeout: timedelta | None = None) -> bool:
        with _with_known_headings():
            return bool(self._work.wait(timeout or timedelta(0)))

    def is_completed(self) -> bool:
        return bool(self._work.is_completed())

    def block_current_stream(self) -> None:
        self._work.block_current_stream()

    def get_future(self) -> Any:
        return self._work.get_future()


class _FailedWork(dist.Work):
    def __init__(self, error: Exception) -> None:
        super().__init__()
        self._error = error

    def wait(self, timeout: timedelta | None = None) -> bool:
        raise self._error

    def is_completed(self) -> bool:
        return True

    def block_current_stream(self) -> None:
        raise self._error

    def get_future(self) -> Any:
        future: torch.futures.Future[Any] = torch.futures.Future()
        future.set_exception(self._error)
        return future


def _failing_in_its_work(name: str) -> Callable[..., Any]:
    """torchft's DDP survives a work that fails, but not a call that raises."""

    def call(group: ProcessGroupWrapper, *arguments: Any, **keywords: Any) -> Any:
        try:
            return getattr(ProcessGroupWrapper, name)(group, *arguments, **keywords)
        except dist.DistBackendError as error:
            return _FailedWork(error)

    return call


class ProcessGroupUnisono(ProcessGroupWrapper):
    """A failure is raised by the work of the call that meets it, shows in `errored()`, and never ends the process."""

    allgather = _failing_in_its_work("allgather")
    allgather_into_tensor_coalesced = _failing_in_its_work("allgather_into_tensor_coalesced")
    allreduce = _failing_in_its_work("allreduce")
    allreduce_coalesced = _failing_in_its_work("allreduce_coalesced")
    alltoall_base = _failing_in_its_work("alltoall_base")
    barrier = _failing_in_its_work("barrier")
    broadcast = _failing_in_its_work("broadcast")
    recv = _failing_in_its_work("recv")
    reduce_scatter = _failing_in_its_work("reduce_scatter")
    reduce_scatter_tensor_coalesced = _failing_in_its_work("reduce_scatter_tensor_coalesced")
    send = _failing_in_its_work("send")

    def __init__(self, timeout: timedelta = timedelta(seconds=60)) -> None:
        super().__init__(timeout)
        self._backend: Any = None
        self._error: Exception | None = None

    def _create_pg(self, store: Any, rank: int, world_size: int) -> Any:
        with _with_known_headings():
            self._backend = create_backend(
                store, rank, world_size, self._timeout, f"quorum {self._quorum_id}", looks_for_failures=True
            )
        self._error = None
        kind = dist.ProcessGroup.BackendType.CUSTOM
        group = dist.ProcessGroup(store, rank, world_size)
        group._set_default_backend(kind)
        for device in ("cpu", "cuda") if torch.cuda.is_available() else ("cpu",):
            group._register_backend(torch.device(device), kind, self._backend)
        return group

    def _wrap_work(self, work: Any, opts: object) -> Any:
        return _Work(work)

    def _run_context(self) -> AbstractContextManager[None]:
        return _with_known_headings()

    def abort(self, errored: bool = True) -> None:
        self._error = RuntimeError("unisono: the process group was aborted")
        super().abort(errored)
        self._backend = None

    def shutdown(self) -> None:
        if self._backend is not None:
            self._backend.shutdown()
        self._backend = None
        super().shutdown()

    def errored(self) -> Exception | None:
        backend = self._backend
        if self._error is None and backend is not None and int(backend.get_error()) != 0:
            self._error = RuntimeError("unisono: the process group was aborted, since one of its calls failed")
        return self._error

    def getBackendName(self) -> str:
        return "torchft-unisono"
