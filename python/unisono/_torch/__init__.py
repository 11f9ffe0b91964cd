"""The torch.distributed backend. PyTorch calls `register` through an entry point."""

import atexit
import functools
from datetime import timedelta
from typing import Any

NAME = "unisono"


def register() -> None:
    import torch.distributed as dist

    if dist.is_available():
        dist.Backend.register_backend(NAME, _create, extended_api=True, devices=["cpu", "cuda"])


def _create(group: Any, _options: object) -> object:
    return _extension().Backend(group.store, group.group_rank, group.group_size, group.timeout, group.group_id)


@functools.cache
def _extension() -> Any:
    from unisono._torch.build import load

    extension = load()
    atexit.register(extension.close_all)
    _allow_monitored_barrier()
    return extension


def _allow_monitored_barrier() -> None:
    """In older PyTorch, the function refuses every backend but Gloo by name."""
    import torch.distributed as dist

    original = dist.monitored_barrier

    @functools.wraps(original)
    def monitored_barrier(
        group: Any = None, timeout: timedelta | float | None = None, wait_all_ranks: bool = False
    ) -> None:
        if dist.get_rank(group) < 0 or dist.get_backend(group) != NAME:
            original(group, timeout, wait_all_ranks)
            return
        # Zero stands for the group's own timeout.
        limit = timeout if isinstance(timeout, timedelta) else timedelta(seconds=timeout or 0)
        (group or dist.group.WORLD).monitored_barrier(limit, wait_all_ranks=wait_all_ranks)

    dist.monitored_barrier = monitored_barrier
