#!/usr/bin/env python3
"""Times all_reduce between two namespace hosts, on several kinds of network, beside Gloo and Open MPI.

Run it with a Python that has PyTorch. Each line gives milliseconds, and the share of the links' rate that was payload.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Network:
    megabits: int | None  # Of each link.
    mebibytes: int
    shape: dict[str, str] = field(default_factory=dict)  # For on_hosts.
    encrypts: bool = False


TWO_LINKS = {"LINKS": "2"}
CAPPED = {"FLOW_RATE": "250mbit"}
FAR = {"DELAY": "20"}
NETWORKS = {
    "unshaped": Network(None, 16, encrypts=True),
    "gigabit": Network(1000, 16, encrypts=True),
    "one-link": Network(500, 16),
    "two-links": Network(500, 16, TWO_LINKS),
    "capped": Network(1000, 64, CAPPED),
    "one-link-far": Network(500, 16, FAR),
    "two-links-far": Network(500, 16, TWO_LINKS | FAR),
    "capped-far": Network(1000, 16, CAPPED | FAR),
}
LIBRARIES = ["unisono", "encrypted", "gloo", "mpi"]


def be_gloo_rank(size: int) -> None:
    """Prints what the yardstick would."""
    import torch
    import torch.distributed as dist

    dist.init_process_group(
        "gloo", "tcp://10.77.0.1:29500", rank=int(os.environ["RANK"]), world_size=int(os.environ["WORLD_SIZE"])
    )
    data = torch.empty(size // 4)
    times: list[float] = []
    while len(times) < 4 or (sum(times) < 1 and len(times) < 40):
        data.fill_(1)
        dist.barrier()
        start = time.perf_counter()
        dist.all_reduce(data)
        slowest = torch.tensor(time.perf_counter() - start)
        dist.all_reduce(slowest, dist.ReduceOp.MAX)
        times.append(float(slowest))
    if dist.get_rank() == 0:
        print("all_reduce", size, statistics.median(times[1:]) * 1e6)
    dist.destroy_process_group()


def seconds(library: str, network: Network, programs: Path) -> float:
    size = network.mebibytes << 20
    yardstick = [f"{programs}/yardstick", f"all_reduce:{size}"]
    settings, program = {
        "unisono": ({}, yardstick),
        "encrypted": ({"UNISONO_ENCRYPT": "on"}, yardstick),
        "gloo": ({"GLOO_SOCKET_IFNAME": "eth0"}, [sys.executable, __file__, f"--gloo-rank={size}"]),
        "mpi": ({"MPIRUN": "mpirun"}, [f"{programs}/yardstick_mpi", f"all_reduce:{size}"]),
    }[library]
    rate = f"{network.megabits}mbit" if network.megabits else "any"
    command = [str(Path(__file__).with_name("on_hosts")), "2", rate, *program]
    run = subprocess.run(command, env=os.environ | settings | network.shape, capture_output=True, text=True)
    if run.returncode != 0:
        sys.exit(f"{library} failed:\n{run.stderr}")
    return float(run.stdout.split()[-1]) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, default=LIBRARIES)
    parser.add_argument("--programs", type=Path, default=Path("build/bin"), help="the folder of the yardsticks")
    parser.add_argument("--runs", type=int, default=1, help="of each library, in turn; the median counts")
    parser.add_argument("--gloo-rank", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.gloo_rank:
        return be_gloo_rank(arguments.gloo_rank)
    for name in arguments.networks:
        network = NETWORKS[name]
        libraries = [library for library in arguments.libraries if library != "encrypted" or network.encrypts]
        runs = [
            [seconds(one, network, arguments.programs.resolve()) for one in libraries] for _ in range(arguments.runs)
        ]
        for library, times in zip(libraries, zip(*runs, strict=True), strict=True):
            taken = statistics.median(times)
            rate = (network.megabits or 0) * 1e6 / 8 * int(network.shape.get("LINKS", 1))
            share = f"{(network.mebibytes << 20) / taken / rate:.0%}" if rate else ""
            print(f"{name:14} {network.mebibytes:3} MiB  {library:10} {taken * 1e3:8.1f} ms  {share}", flush=True)


if __name__ == "__main__":
    main()
