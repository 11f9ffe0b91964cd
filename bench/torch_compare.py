"""Times all_reduce, DDP and FSDP2 steps, and tensor-parallel decoding, on Unisono and Gloo in turn.

GLOO_SOCKET_IFNAME=lo chrt -b 0 torchrun --standalone --nproc-per-node 2 bench/torch_compare.py [--device cuda]
"""

import argparse
import functools
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.nn import functional

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from train import make_model, pick_device, train  # noqa: E402

ROUNDS = 5
ROUND_SECONDS = 0.1
HEAD = 64
CONTEXT = 128

Steps = dict[str, Callable[[], object]]
AllReduce = Callable[[torch.Tensor], object]


def seconds_per_call(step: Callable[[], object], calls: int) -> float:
    dist.barrier()
    start = time.perf_counter()
    for _ in range(calls):
        step()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    slowest = torch.tensor((time.perf_counter() - start) / calls)
    dist.all_reduce(slowest, dist.ReduceOp.MAX)
    return float(slowest)


def compare(title: str, steps: Steps, round_seconds: float = ROUND_SECONDS, unit: str = "") -> None:
    """Prints each way's time, or its steps a second if they have a `unit`, and its time over Unisono's."""
    calls = {}
    for name, step in steps.items():
        seconds_per_call(step, 2)
        calls[name] = max(2, int(round_seconds / seconds_per_call(step, 2)))
    rounds = [{name: seconds_per_call(step, calls[name]) for name, step in steps.items()} for _ in range(ROUNDS)]
    times = {name: statistics.median(each[name] for each in rounds) for name in steps}
    cells = [
        f"{name} {1 / time if unit else time * 1e6:.1f} {unit or 'us'} ({time / times['unisono']:.2f}x)"
        for name, time in times.items()
    ]
    if dist.get_rank() == 0:
        print(title, *cells, sep="\t", flush=True)


def profile(steps: Steps) -> None:
    for name, step in steps.items():
        with torch.profiler.profile() as profiler:
            seconds_per_call(step, 5)
        if dist.get_rank() == 0:
            print(name, profiler.key_averages().table(sort_by="cpu_time_total", row_limit=15), sep="\n")


def decode(all_reduce: AllReduce, width: int, depth: int, like: torch.Tensor) -> Iterator[None]:
    """A token at a time, through a transformer whose heads and hidden units are dealt out among the ranks."""
    own = width // dist.get_world_size()
    shapes = [(3 * own, width), (width, own), (4 * own, width), (width, 4 * own)]
    layers = [[like.new_empty(shape).normal_(std=width**-0.5) for shape in shapes] for _ in range(depth)]
    caches = like.new_zeros(depth, 2, 1, own // HEAD, CONTEXT, HEAD)
    x = like.new_ones(1, width)
    for token in range(sys.maxsize):
        with torch.inference_mode():
            for (attend, mix, up, down), cache in zip(layers, caches, strict=True):
                heads = functional.linear(functional.rms_norm(x, [width]), attend).view(3, 1, -1, 1, HEAD)
                cache[..., token % CONTEXT, :] = heads[1:, ..., 0, :]
                part = functional.linear(functional.scaled_dot_product_attention(heads[0], *cache).view(1, own), mix)
                all_reduce(part)
                x = x + part
                part = functional.linear(functional.gelu(functional.linear(functional.rms_norm(x, [width]), up)), down)
                all_reduce(part)
                x = x + part
            x = functional.rms_norm(x, [width])
        yield


def training_steps(program: str, group: dist.ProcessGroup, device: torch.device, shared: bool) -> Callable[[], object]:
    model = make_model(device, 256, 4)
    if program == "ddp":
        os.environ["DDP_DISABLE_COMM_MEM"] = str(int(not shared))
        model = torch.nn.parallel.DistributedDataParallel(model, process_group=group)
    else:
        mesh = DeviceMesh.from_group(group, device.type)
        for part in [*model[1:-1], model]:
            fully_shard(part, mesh=mesh).set_allocate_memory_from_process_group_for_comm(shared)
    steps = train(model, device, sys.maxsize, dist.get_rank())
    for _ in range(2):  # DDP makes its buckets anew in the second step.
        next(steps)
    return steps.__next__


def ways_to_reduce(groups: dict[str, dist.ProcessGroup], device: torch.device, deepspeed: bool) -> dict[str, AllReduce]:
    ways: dict[str, AllReduce] = {
        name: functools.partial(dist.all_reduce, group=group) for name, group in groups.items()
    }
    ours = groups["unisono"]
    ways["async"] = lambda data: dist.all_reduce(data, group=ours, async_op=True).wait()
    if device.type == "cpu":
        direct, name = torch.ops.unisono.all_reduce_, ours.group_name
        ways["direct"] = lambda data: direct(data, "sum", name)
    if deepspeed:
        from deepspeed.ops.op_builder.cpu import ShareMemCommBuilder

        os.environ["LOCAL_SIZE"] = str(dist.get_world_size())  # Without it, the operator sets up no shared memory.
        ShareMemCommBuilder().load().initialize(dist.get_world_size(), dist.get_rank())
        ways["deepspeed"] = torch.ops.deepspeed.inference_all_reduce_
    return ways


def main() -> None:
    programs = ["ddp", "fsdp2", "decoding"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--type", default="float32", help="of the all-reduces and of decoding")
    parser.add_argument("--kibibytes", type=int, nargs="*", default=[1, 64, 1024, 16384, 131072])
    parser.add_argument("--programs", nargs="*", default=programs, choices=programs)
    parser.add_argument("--width", type=int, default=1024, help=f"of the decoder; a multiple of {HEAD} times the ranks")
    parser.add_argument("--depth", type=int, default=8, help="of the decoder")
    parser.add_argument("--profile", action="store_true", help="also print where rank 0 spends each program's time")
    parser.add_argument("--deepspeed", action="store_true", help="also time DeepSpeed's shared-memory all-reduce")
    arguments = parser.parse_args()
    device = pick_device(arguments.device)
    dist.init_process_group("unisono")
    groups = {"unisono": dist.new_group(), "gloo": dist.new_group(backend="gloo")}
    ways = ways_to_reduce(groups, device, arguments.deepspeed)

    like = torch.empty(0, dtype=getattr(torch, arguments.type), device=device)
    for size in arguments.kibibytes:
        data = like.new_zeros(size * 1024 // like.itemsize)
        compare(f"{size} KiB", {name: functools.partial(way, data) for name, way in ways.items()})
    for program in arguments.programs:
        steps: Steps
        if program == "decoding":
            shape = arguments.width, arguments.depth
            steps = {name: decode(way, *shape, like).__next__ for name, way in ways.items() if name != "async"}
            compare(program, steps, 0.3, "tokens/s")
        else:
            steps = {name: training_steps(program, group, device, False) for name, group in groups.items()}
            if device.type == "cpu":
                steps["allocator"] = training_steps(program, groups["unisono"], device, True)
            compare(f"{program} step", steps, 0.5)
        if arguments.profile:
            profile(steps)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
