"""Tells PyTorch about Unisono, through an entry point.

Every program that imports PyTorch runs this. It lies outside the `unisono` package so that it loads nothing native, and
it must not fail.
"""

import contextvars
import functools
import inspect
import os
import sys
from typing import Any

NAME = "unisono"
_SETTING = "UNISONO_TORCH_REPLACE"
_REPLACEABLE = ("gloo", "nccl")

# The backend that the program asked for, while its group is being made.
_alias = contextvars.ContextVar("alias", default=NAME)


def register() -> None:
    import torch.distributed as dist

    if dist.is_available():
        dist.Backend.register_backend(NAME, _create, extended_api=True, devices=["cpu", "cuda"])
        if os.environ.get(_SETTING):
            _replace_backends()


def _create(group: Any, _options: object) -> object:
    from unisono._torch import create_backend

    return create_backend(
        group.store,
        group.group_rank,
        group.group_size,
        group.timeout,
        group.group_id,
        global_ranks=group.global_ranks_in_group,
        alias=_alias.get(),
        reconfigurable=getattr(group, "enable_reconfigure", False),
    )


def _replaced_names() -> set[str]:
    text = os.environ.get(_SETTING, "")
    names = set(text.lower().replace(",", " ").split())
    if names <= {"none", "off", "0"}:
        return set()
    if not names.issubset(_REPLACEABLE):
        raise ValueError(f"unisono: {_SETTING} is {text!r}, but must be gloo, nccl, gloo,nccl or none")
    return names


@functools.cache
def _announce() -> None:
    if os.environ.get("UNISONO_LOG", "").strip().lower() not in ("off", "0"):
        names = " and ".join(sorted(_replaced_names()))
        # Not print, which Ray Train wraps so that the line would come twice.
        sys.stderr.write(f"unisono: standing in for PyTorch's {names}, as {_SETTING} asks\n")


@functools.cache
def _replace_backends() -> None:
    """Wraps the one function that makes every group's backends. Older PyTorch has its own written into it."""
    from torch.distributed import distributed_c10d as c10d

    original = c10d._new_process_group_helper
    signature = inspect.signature(original)

    @functools.wraps(original)
    def make_group(*positional: Any, **named: Any) -> Any:
        call = signature.bind(*positional, **named)
        asked = call.arguments["backend"]
        config = c10d.BackendConfig(asked)
        by_device = config.get_device_backend_map()
        replaced = _replaced_names().intersection(by_device.values())
        if not replaced:
            return original(*positional, **named)
        chosen = {device: NAME if name in replaced else name for device, name in by_device.items()}
        if set(chosen.values()) == {NAME}:
            call.arguments["backend"] = NAME
        else:
            call.arguments["backend"] = ",".join(f"{device}:{name}" for device, name in chosen.items())
        token = _alias.set(replaced.pop() if len(replaced) == 1 else NAME)
        try:
            group, store = original(*call.args, **call.kwargs)
        finally:
            _alias.reset(token)
        if group in c10d._world.pg_map:
            # Programs check that they got what they asked for.
            c10d._world.pg_map[group] = (asked, store)
            c10d._world.pg_backend_config[group] = str(config)
        if (c10d.get_rank() if c10d.is_initialized() else call.arguments["group_rank"]) == 0:
            _announce()
        return group, store

    c10d._new_process_group_helper = make_group
