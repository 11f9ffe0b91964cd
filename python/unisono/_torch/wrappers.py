"""Two functions of torch.distributed that need a change for this backend. Other backends' groups pass through."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

_Finder = Callable[[Any, Any], Any]


def install(backend_type: type) -> None:
    def find_backend(group: Any, device: Any) -> Any:
        """The group's backend for the device, if that is ours."""
        if not isinstance(group, dist.ProcessGroup):
            return None
        try:
            backend = group._get_backend(torch.device(device or "cpu"))
        except RuntimeError:
            return None
        backend = getattr(backend, "wrapped_pg", backend)  # TORCH_DISTRIBUTED_DEBUG=DETAIL wraps it.
        return backend if isinstance(backend, backend_type) else None

    dist.monitored_barrier = _wrap_monitored_barrier(dist.monitored_barrier, find_backend)
    dist._coalescing_manager = _wrap_coalescing_manager(c10d._coalescing_manager, find_backend)
    c10d._coalescing_manager = dist._coalescing_manager


def _wrap_monitored_barrier(original: Any, find_backend: _Finder) -> Any:
    """In older PyTorch, the function refuses every backend but Gloo by name."""

    @functools.wraps(original)
    def monitored_barrier(
        group: Any = None, timeout: timedelta | float | None = None, wait_all_ranks: bool = False
    ) -> None:
        group = group or dist.group.WORLD
        backend = find_backend(group, "cpu")
        if backend is None:
            original(group, timeout, wait_all_ranks)
            return
        limit = timedelta(seconds=timeout) if isinstance(timeout, int | float) else timeout
        group.monitored_barrier(backend.options._timeout if limit is None else limit, wait_all_ranks=wait_all_ranks)

    return monitored_barrier


def _wrap_coalescing_manager(original: Any, find_backend: _Finder) -> Any:
    """PyTorch's marks the group for all threads, and leaves the mark after an exception. Calls then do nothing."""

    @functools.wraps(original)
    @contextlib.contextmanager
    def coalescing_manager(group: Any = None, device: Any = None, async_ops: bool = False) -> Iterator[Any]:
        group = group or dist.group.WORLD
        backend = find_backend(group, device)
        if backend is None or not device:
            try:
                with original(group, device, async_ops) as manager:
                    yield manager
            finally:
                if backend is not None:
                    c10d._world.pg_coalesce_state.pop(group, None)
            return
        # The backend collects the calls of each thread by itself.
        manager = c10d._CoalescingManager()
        group._start_coalescing(device)
        try:
            yield manager
        except BaseException:
            backend.cancel_coalescing()
            raise
        work = group._end_coalescing(device)
        if async_ops:
            manager.append(work)
        else:
            work.wait()

    return coalescing_manager
