"""Hands a pretrained model from float32 trainers to bfloat16 workers, beside full_tensor() and broadcast on Gloo.

    bench/on_hosts 6 1gbit python bench/reshard.py model.safetensors --trainers 2 --interface eth0

The trainers hold rows, as FSDP2 does. The workers each want a slice of every matrix ("sliced") or all of it ("whole").
Times are the slowest rank's, and the median of the runs. Every result is compared with the file. It needs the package
safetensors.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import torch
import torch.distributed as dist
from safetensors.torch import load_file  # type: ignore[import-not-found]
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor

import unisono

Weights = dict[str, torch.Tensor]


class Bench:
    def __init__(self, world: unisono.Communicator, file: str, trainers: int, runs: int) -> None:
        self.world, self.trainers, self.runs = world, trainers, runs
        self.trains = world.rank < trainers
        meshes = DeviceMesh("cpu", range(trainers)), DeviceMesh("cpu", range(trainers, world.size))
        self.mesh = meshes[0 if self.trains else 1]
        self.listeners = dist.new_group([0, *range(trainers, world.size)])
        # GPT-2's files also hold its attention masks, which are no weights.
        self.truth: Weights = {name: value for name, value in load_file(file).items() if value.dim() in (1, 2)}

    def spread(self, name: str, layout: str) -> DTensor:
        value = self.truth[name]
        if self.trains:
            return distribute_tensor(value.to(torch.float32, copy=True), self.mesh, [Shard(0)], src_data_rank=None)
        by_columns = any(word in name for word in ("c_attn", "c_fc", "o_proj", "down_proj"))
        placement = Shard(int(by_columns)) if layout == "sliced" and value.dim() == 2 else Replicate()
        return distribute_tensor(value.to(torch.bfloat16, copy=True), self.mesh, [placement], src_data_rank=None)

    def gather(self, value: float) -> list[float]:
        values = torch.zeros(self.world.size, dtype=torch.float64)
        self.world.all_gather(torch.tensor([value], dtype=torch.float64), values)
        return list(values.tolist())

    def time(self, action: Callable[[], object]) -> float:
        self.world.barrier()
        start = time.perf_counter()
        action()
        return max(self.gather(time.perf_counter() - start))

    def measure(self, action: Callable[[], object], model: dict[str, DTensor], layout: str) -> float:
        times = []
        for _ in range(self.runs):
            for value in () if self.trains else model.values():
                value.to_local().zero_()
            times.append(self.time(action))
        self.verify(model, layout)
        return statistics.median(times)

    def verify(self, model: dict[str, DTensor], layout: str) -> None:
        for name, value in model.items():
            assert torch.equal(value.to_local(), self.spread(name, layout).to_local()), name

    def broadcast_whole_tensors(self, model: dict[str, DTensor]) -> None:
        for value in model.values():
            whole = (
                value.to(torch.bfloat16).full_tensor()
                if self.trains
                else torch.empty(value.shape, dtype=torch.bfloat16)
            )
            if self.world.rank == 0 or not self.trains:
                dist.broadcast(whole, src=0, group=self.listeners)
            if not self.trains:
                value.copy_(distribute_tensor(whole, self.mesh, value.placements, src_data_rank=None))

    def change(self, model: dict[str, DTensor], layout: str, share: float) -> None:
        random = torch.Generator().manual_seed(0)
        for name, value in self.truth.items():
            places = torch.randint(value.numel(), (round(value.numel() * share),), generator=random)
            value.view(-1)[places] += 0.5
            if self.trains:
                model[name].copy_(self.spread(name, layout))

    def compare(self, layout: str, bits_per_second: float, with_gloo: bool) -> str:
        model = {name: self.spread(name, layout) for name in self.truth}
        shards = unisono.shards_of(model)
        start = time.perf_counter()
        plan = self.world.reshard(shards, {}) if self.trains else self.world.reshard({}, shards)
        planning = min(self.gather(time.perf_counter() - start))
        ours = self.measure(plan.run, model, layout)
        sent = self.gather(plan.sent_bytes)
        # Whatever the method, a trainer must send its share, and a worker must receive its own.
        busiest = max(self.gather(2 * sum(value.to_local().numel() for value in model.values())))
        least = 8 * busiest / bits_per_second
        lines = [
            f"{layout}: planned in {planning:.3f} s; MB sent by rank: {[round(each / 1e6, 1) for each in sent]}",
            f"  everything: {ours:.3f} s, {least / ours:.1%} of what the busiest link allows ({busiest / 1e6:.1f} MB)",
        ]
        if with_gloo:
            gloo = self.measure(partial(self.broadcast_whole_tensors, model), model, layout)
            lines.append(f"  full_tensor() and broadcast on Gloo: {gloo:.3f} s, {gloo / ours:.1f} times as long")
        plan.run(changes_only=True)
        self.change(model, layout, 0.02)
        changes = self.time(partial(plan.run, changes_only=True))
        self.verify(model, layout)
        share = sum(self.gather(plan.sent_bytes)) / sum(sent)
        return "\n".join([*lines, f"  2% changed: {changes:.3f} s, {share:.1%} of the bytes"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file")
    parser.add_argument("--trainers", type=int, default=2)
    parser.add_argument("--layouts", nargs="+", choices=["sliced", "whole"], default=["sliced", "whole"])
    parser.add_argument("--gbits", type=float, default=1, help="the rate of each link")
    parser.add_argument("--interface", default="lo", help="Gloo's")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--no-gloo", action="store_true")
    arguments = parser.parse_args()
    os.environ["GLOO_SOCKET_IFNAME"] = arguments.interface
    torch.set_num_threads(1)
    with unisono.init() as world, ExitStack() as stack:
        # The hosts share a file system.
        folder = stack.enter_context(tempfile.TemporaryDirectory()) if world.rank == 0 else ""
        path = bytearray(folder.encode().ljust(4096))
        world.broadcast(path, root=0)
        store = f"file://{path.decode().rstrip()}/store"
        dist.init_process_group("gloo", init_method=store, rank=world.rank, world_size=world.size)
        bench = Bench(world, arguments.file, arguments.trainers, arguments.runs)
        for layout in arguments.layouts:
            report = bench.compare(layout, arguments.gbits * 1e9, not arguments.no_gloo)
            if world.rank == 0:
                print(report, flush=True)
        dist.destroy_process_group()
        world.barrier()


if __name__ == "__main__":
    main()
