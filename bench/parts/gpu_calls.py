#!/usr/bin/env python3
"""Times all_reduce_parts on a GPU, beside adding four float32 parts with torch.sum and calling all_reduce.

unisono run -n 2 python bench/parts/gpu_calls.py
"""

import statistics
import time
from collections.abc import Callable

import torch

import unisono

PARTS_OF_RANK = 4
TURNS = 7
CALLS = 20


def microseconds(world: unisono.Communicator, call: Callable[[], object]) -> float:
    call()
    torch.cuda.synchronize()
    world.barrier()
    began = time.perf_counter()
    for _ in range(CALLS):
        call()
    torch.cuda.synchronize()
    slowest = torch.tensor([(time.perf_counter() - began) / CALLS * 1e6])
    world.all_reduce(slowest, op="max")
    return float(slowest)


def measure(world: unisono.Communicator, size: int, stream: torch.cuda.Stream) -> list[float]:
    memory = torch.zeros(PARTS_OF_RANK + 1, size // 4, device="cuda")
    out = torch.empty_like(memory[0])
    even = memory[:PARTS_OF_RANK]
    # Every cut is one part earlier, which splits the most subtrees.
    uneven = memory[: PARTS_OF_RANK - (world.rank == 0) + (world.rank == world.size - 1)]
    rivals: list[Callable[[], object]] = [
        lambda: world.all_reduce(torch.sum(even, 0, out=out), stream=stream),
        lambda: world.all_reduce_parts(even, out, stream=stream),
        lambda: world.all_reduce_parts(uneven, out, stream=stream),
    ]
    turns = [[microseconds(world, rival) for rival in rivals] for _ in range(TURNS)]
    return [statistics.median(times) for times in zip(*turns, strict=True)]


def main() -> None:
    with unisono.init() as world:
        torch.cuda.set_device(world.rank % torch.cuda.device_count())
        stream = torch.cuda.Stream()
        torch.cuda.set_stream(stream)
        if world.rank == 0:
            print(
                "| Bytes of a part | Add, then all_reduce (µs) | Even cuts (ratio) | Uneven cuts |\n|---|---|---|---|"
            )
        for size in (4 << 10, 1 << 20, 16 << 20, 128 << 20):
            usual, even, uneven = measure(world, size, stream)
            if world.rank == 0:
                print(f"| {size} | {usual:.0f} | {even / usual:.2f} | {uneven / usual:.2f} |")


if __name__ == "__main__":
    main()
