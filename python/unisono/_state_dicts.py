"""The shards in a PyTorch state dict."""

import itertools
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from unisono._errors import ArgumentError
from unisono._reshard import Shard

# Along one axis, the indices of the whole tensor that a rank holds, in their local order.
Runs = list[range]


def _length(runs: Runs) -> int:
    return sum(map(len, runs))


def _chunk(runs: Runs, chunks: int, index: int) -> Runs:
    """As torch.chunk cuts: all are equally long, but for those at the end."""
    step = -(-_length(runs) // chunks)
    starts = itertools.accumulate(map(len, runs), initial=0)
    parts = (
        run[max(0, index * step - start) : max(0, (index + 1) * step - start)]
        for run, start in zip(runs, starts, strict=False)
    )
    return [part for part in parts if part]


def _held_runs(name: str, tensor: Any, coordinate: list[int]) -> list[Runs]:
    axes = [[range(length)] for length in tensor.shape]
    for placement, ranks, index in zip(tensor.placements, tensor.device_mesh.shape, coordinate, strict=True):
        if placement.is_replicate():
            continue
        if not hasattr(placement, "dim"):
            raise ArgumentError(f"unisono: {name!r} is placed as {placement}. Redistribute it to shards or replicas.")
        # FSDP2 over tensor parallelism takes a chunk of each of `split_factor` chunks.
        groups = int(getattr(placement, "split_factor", 1))
        runs = axes[placement.dim]
        axes[placement.dim] = [
            run for group in range(groups) for run in _chunk(_chunk(runs, groups, group), ranks, index)
        ]
    return axes


def _shards_of_dtensor(name: str, tensor: Any) -> Iterator[Shard]:
    coordinate = tensor.device_mesh.get_coordinate()
    if coordinate is None:
        return
    local = tensor.detach().to_local()
    axes = _held_runs(name, tensor, coordinate)
    expected = [_length(runs) for runs in axes]
    if list(local.shape) != expected:
        raise ArgumentError(
            f"unisono: {name!r} has a local shape of {list(local.shape)}, but its placements give {expected}"
        )
    placed = [zip(runs, itertools.accumulate(map(len, runs), initial=0), strict=False) for runs in axes]
    for box in itertools.product(*placed):
        part = local[tuple(slice(start, start + len(run)) for run, start in box)]
        yield Shard(part, tuple(tensor.shape), [run.start for run, _ in box])


def shards_of(state_dict: Mapping[str, Any]) -> dict[str, list[Shard]]:
    """What this rank holds of each tensor, for `reshard`. A plain tensor is whole. Nothing is copied."""
    distributed = sys.modules.get("torch.distributed.tensor")
    return {
        name: list(_shards_of_dtensor(name, value))
        if distributed and isinstance(value, distributed.DTensor)
        else [Shard(value)]
        for name, value in state_dict.items()
    }
