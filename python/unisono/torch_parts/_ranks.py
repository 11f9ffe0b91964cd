"""The ranks that share the parts."""

import secrets
import weakref
from typing import Any, TypeAlias

import torch.distributed as dist

from unisono import ArgumentError, Communicator, init

Ranks: TypeAlias = Communicator | dist.ProcessGroup | None

_beside_groups: weakref.WeakKeyDictionary[dist.ProcessGroup, Communicator] = weakref.WeakKeyDictionary()


def communicator_of(ranks: Ranks) -> Communicator:
    """PyTorch has no call for parts, so a process group gets a communicator beside it. None is the default group."""
    if isinstance(ranks, Communicator):
        return ranks
    group: Any = dist.group.WORLD if ranks is None else ranks
    if not isinstance(group, dist.ProcessGroup):
        raise ArgumentError(f"unisono: {group!r} is neither a communicator nor a process group that has this rank")
    if group not in _beside_groups:
        # A store can outlive a job that is restarted, and still hold the keys of its last meeting.
        prefix = [f"unisono-parts-{secrets.token_hex(8)}"]
        dist.broadcast_object_list(prefix, group=group, group_src=0)
        store: Any = dist.PrefixStore(prefix[0], group.get_group_store())
        backend: Any = group._get_backend(group._device_types[0])
        _beside_groups[group] = init(
            store=store,
            rank=group.rank(),
            size=group.size(),
            name=f"parts of group {group.group_name}",
            timeout=backend.options._timeout,
        )
    return _beside_groups[group]


def share_of(parts: int, rank: int, size: int) -> range:
    return range(parts * rank // size, parts * (rank + 1) // size)


def require_parts(parts: int) -> int:
    if not isinstance(parts, int) or parts < 1:
        raise ArgumentError(f"unisono: the number of parts is {parts!r}, but must be a whole number above zero")
    return parts
