"""Times all_reduce and a DDP step through torch.distributed, on Unisono and Gloo in turn.

GLOO_SOCKET_IFNAME=lo chrt -b 0 torchrun --standalone --nproc-per-node 2 bench/torch_compare.py [--device cuda]
"""

import argparse
import functools
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from train import make_model, pick_device, train  # noqa: E402

ROUNDS = 5
ROUND_SECONDS = 0.1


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


def compare(title: str, steps: dict[str, Callable[[], object]], round_seconds: float = ROUND_SECONDS) -> None:
    calls = {}
    for name, step in steps.items():
        seconds_per_call(step, 2)
        calls[name] = max(2, int(round_seconds / seconds_per_call(step, 2)))
    rounds = [{name: seconds_per_call(step, calls[name]) for name, step in steps.items()} for _ in range(ROUNDS)]
    times = {name: statistics.median(each[name] for each in rounds) * 1e6 for name in steps}
    if dist.get_rank() == 0:
        print(
            title,
            *(f"{name} {micros:.1f} us ({micros / times['unisono']:.2f}x)" for name, micros in times.items()),
            sep="\t",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--type", default="float32")
    parser.add_argument("--kibibytes", type=int, nargs="*", default=[1, 64, 1024, 16384, 131072])
    parser.add_argument("--no-training", action="store_true")
    parser.add_argument("--deepspeed", action="store_true", help="also time DeepSpeed's shared-memory all-reduce")
    arguments = parser.parse_args()
    device = pick_device(arguments.device)
    dist.init_process_group("unisono")
    groups = {"unisono": dist.new_group(), "gloo": dist.new_group(backend="gloo")}
    ways: dict[str, Callable[[torch.Tensor], object]] = {
        name: functools.partial(dist.all_reduce, group=group) for name, group in groups.items()
    }
    if arguments.deepspeed:
        from deepspeed.ops.op_builder.cpu import ShareMemCommBuilder

        os.environ["LOCAL_SIZE"] = str(dist.get_world_size())  # Without it, the operator sets up no shared memory.
        ShareMemCommBuilder().load().initialize(dist.get_world_size(), dist.get_rank())
        ways["deepspeed"] = torch.ops.deepspeed.inference_all_reduce_

    dtype = getattr(torch, arguments.type)
    for size in arguments.kibibytes:
        data = torch.zeros(size * 1024 // dtype.itemsize, dtype=dtype, device=device)
        compare(f"{size} KiB", {name: functools.partial(way, data) for name, way in ways.items()})
    if not arguments.no_training:
        models = {
            name: torch.nn.parallel.DistributedDataParallel(make_model(device, 256, 4), process_group=group)
            for name, group in groups.items()
        }
        compare(
            "DDP step",
            {name: train(model, device, 10_000, dist.get_rank()).__next__ for name, model in models.items()},
            0.5,
        )
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
