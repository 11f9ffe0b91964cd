"""The torch.distributed backend. PyTorch gets here through `_unisono_autoload`, when the first group is made."""

import atexit
import functools
from collections.abc import Sequence
from datetime import timedelta
from typing import Any


def create_backend(
    store: Any,
    rank: int,
    size: int,
    timeout: timedelta,
    name: str = "",
    *,
    global_ranks: Sequence[int] = (),
    alias: str = "unisono",
    reconfigurable: bool = False,
    looks_for_failures: bool = False,
) -> Any:
    """Meets the other ranks over `store`. Any thread may call the result's `abort()` and `get_error()`.

    A program that `looks_for_failures` before it uses a result has its streams released when a call fails.
    """
    return _extension().Backend(
        store, rank, size, timeout, name, global_ranks, alias, reconfigurable, looks_for_failures
    )


@functools.cache
def _extension() -> Any:
    from unisono._torch import build, wrappers

    extension = build.load()
    atexit.register(extension.close_all)
    wrappers.install(extension.Backend)
    return extension
