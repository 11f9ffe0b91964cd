"""Hands random weights from float32 trainers to workers on the same GPU, beside full_tensor() and broadcast on Gloo.

    torchrun --nproc-per-node 4 bench/reshard_gpu.py

The first half of the ranks hold rows of a Llama-shaped model, and the others each want a tensor-parallel slice. The
limit is the time to read and write those bytes once, at the rate of cudaMemcpy in the same run. Times are the slowest
rank's, and medians. Every result is checked.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from functools import partial

import torch
import torch.distributed as dist

import unisono
from unisono import Shard

WIDTH = 2048
# Each one's shape, and the axis along which workers cut it.
LAYER = {
    **{name: ((WIDTH, WIDTH), 0) for name in ("query", "key", "value")},
    "mix": ((WIDTH, WIDTH), 1),
    **{name: ((4 * WIDTH, WIDTH), 0) for name in ("gate", "up")},
    "down": ((WIDTH, 4 * WIDTH), 1),
    "norm": ((WIDTH,), 0),
}


def whole_tensor(number: int, shape: tuple[int, ...]) -> torch.Tensor:
    return torch.randn(shape, device="cuda", generator=torch.Generator("cuda").manual_seed(number))


class Bench:
    def __init__(self, world: unisono.Communicator, layers: int) -> None:
        self.world, self.half = world, world.size // 2
        self.trains = world.rank < self.half
        self.tensors = list(LAYER.values()) * layers
        self.trainers = dist.new_group(range(self.half))
        self.listeners = dist.new_group([0, *range(self.half, world.size)])

    def own_part(self, whole: torch.Tensor, axis: int) -> torch.Tensor:
        return whole.chunk(self.half, 0 if self.trains else axis)[self.world.rank % self.half]

    def make_shard(self, number: int, dtype: torch.dtype) -> Shard:
        shape, axis = self.tensors[number]
        part = self.own_part(whole_tensor(number, shape), axis).to(dtype, copy=True).contiguous()
        corner = [
            self.world.rank % self.half * own if own != whole else 0
            for own, whole in zip(part.shape, shape, strict=True)
        ]
        return Shard(part, shape, corner)

    def time(self, action: Callable[[], object], runs: int) -> float:
        times = []
        for _ in range(runs):
            torch.cuda.synchronize()
            self.world.barrier()
            start = time.perf_counter()
            action()
            torch.cuda.synchronize()
            times.append(self.world.all_reduce(time.perf_counter() - start, op="max"))
        return float(1000 * statistics.median(times))

    def time_and_check(self, action: Callable[[], object], parts: list[torch.Tensor], runs: int) -> float:
        for part in () if self.trains else parts:
            part.zero_()
        milliseconds = self.time(action, runs)
        for number, (part, (shape, axis)) in enumerate(zip(parts, self.tensors, strict=True)):
            assert torch.equal(part, self.own_part(whole_tensor(number, shape), axis).to(part.dtype)), number
        return milliseconds

    def broadcast_whole_tensors(self, parts: list[torch.Tensor], dtype: torch.dtype) -> None:
        for part, (shape, axis) in zip(parts, self.tensors, strict=True):
            whole = torch.empty(shape, dtype=dtype, device="cuda")
            if self.trains:  # What full_tensor() does.
                dist.all_gather(list(whole.chunk(self.half)), part.to(dtype), group=self.trainers)
            if self.world.rank == 0 or not self.trains:
                dist.broadcast(whole, src=0, group=self.listeners)
            if not self.trains:
                part.copy_(self.own_part(whole, axis))

    def free_memory(self) -> int:
        torch.cuda.synchronize()
        self.world.barrier()
        free = int(torch.cuda.mem_get_info()[0])
        self.world.barrier()
        return free

    def time_one_copy(self, length: int) -> float:
        source, target = torch.empty(2, length if self.world.rank == 0 else 0, dtype=torch.uint8, device="cuda")
        return self.time(partial(target.copy_, source), 15)

    def compare(self, dtype: torch.dtype, with_gloo: bool) -> str:
        shards = [
            self.make_shard(number, torch.float32 if self.trains else dtype) for number in range(len(self.tensors))
        ]
        named = {str(number): shard for number, shard in enumerate(shards)}
        parts: list[torch.Tensor] = [shard.array for shard in shards]
        free, start = self.free_memory(), time.perf_counter()
        plan = self.world.reshard(named, {}) if self.trains else self.world.reshard({}, named)
        planning = time.perf_counter() - start
        plan.run()
        extra = (free - self.free_memory()) / self.world.size / 2**20
        ours = self.time_and_check(plan.run, parts, 15)
        touched = self.world.all_reduce(sum(part.nbytes for part in parts))
        limit = self.time_one_copy(touched // 2)
        sent = self.world.all_reduce(plan.sent_bytes)
        line = (
            f"to {dtype}: {ours:.2f} ms, {ours / limit:.2f} times the limit for {touched / 1e9:.2f} GB read and written"
        )
        line += f"; {sent} bytes through the host; {extra:.1f} MiB for each rank; planned in {planning:.2f} s"
        if with_gloo:
            line += (
                f"; Gloo {self.time_and_check(partial(self.broadcast_whole_tensors, parts, dtype), parts, 1):.0f} ms"
            )
        return line


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--layers", type=int, default=8, help="each is 268 MB in float32")
    parser.add_argument("--no-gloo", action="store_true")
    arguments = parser.parse_args()
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.cuda.set_device(0)
    dist.init_process_group("gloo")
    with unisono.init() as world:
        bench = Bench(world, arguments.layers)
        for dtype in torch.bfloat16, torch.float32:
            report = bench.compare(dtype, not arguments.no_gloo)
            if world.rank == 0:
                print(report, flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
