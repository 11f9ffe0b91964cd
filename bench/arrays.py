"""Times the Python array API, or the same programs in mpi4py, in microseconds a call.

unisono run -n 2 -- python bench/arrays.py [CASE...]
mpirun -n 2 python bench/arrays.py --mpi [CASE...]
"""

import argparse
import importlib
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

Cases = dict[str, Callable[[], object]]

SHORT = np.zeros(8, np.float32)
TABLE = np.zeros((512, 512), np.float32)
CONFIG = {"rate": 0.1, "layers": [256, 256, 10], "name": "small"}


def bounce(rank: int, send: Callable[[], object], receive: Callable[[], object]) -> Callable[[], object]:
    """A round trip between neighbours."""
    first, second = (receive, send) if rank % 2 else (send, receive)
    return lambda: (first(), second())


def unisono_cases(world: Any) -> Cases:
    peer, stack = world.rank ^ 1, np.zeros((world.size, 8), np.float32)
    return {
        "all_reduce": lambda: world.all_reduce(SHORT),
        "all_gather": lambda: world.all_gather(SHORT, stack),
        "broadcast": lambda: world.broadcast(SHORT),
        "round_trip": bounce(world.rank, lambda: world.send(SHORT, peer), lambda: world.receive(SHORT, peer)),
        "any_source": bounce(world.rank, lambda: world.send(SHORT, peer), lambda: world.receive_from(SHORT)),
        "number": lambda: world.all_reduce(0.5),
        "object": lambda: world.broadcast_object(CONFIG),
        "c_order": lambda: world.all_reduce(TABLE),
        "fortran_order": lambda: world.all_reduce(TABLE.T),
    }


def mpi_cases(mpi: Any) -> Cases:
    world = mpi.COMM_WORLD
    peer, stack = world.rank ^ 1, np.zeros((world.size, 8), np.float32)
    return {
        "all_reduce": lambda: world.Allreduce(mpi.IN_PLACE, SHORT),
        "all_gather": lambda: world.Allgather(SHORT, stack),
        "broadcast": lambda: world.Bcast(SHORT),
        "round_trip": bounce(world.rank, lambda: world.Send(SHORT, peer), lambda: world.Recv(SHORT, peer)),
        "any_source": bounce(world.rank, lambda: world.Send(SHORT, peer), lambda: world.Recv(SHORT)),
        "number": lambda: world.allreduce(0.5),
        "object": lambda: world.bcast(CONFIG),
        "c_order": lambda: world.Allreduce(mpi.IN_PLACE, TABLE),
        "fortran_order": lambda: world.Allreduce(mpi.IN_PLACE, TABLE.T),
    }


def microseconds(call: Callable[[], object], repeats: int) -> float:
    rounds = []
    for _ in range(9):
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        rounds.append((time.perf_counter() - start) / repeats * 1e6)
    return statistics.median(rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mpi", action="store_true")
    parser.add_argument("cases", nargs="*")
    arguments = parser.parse_args()
    library = importlib.import_module("mpi4py.MPI" if arguments.mpi else "unisono")
    world = library.COMM_WORLD if arguments.mpi else library.init()
    cases = mpi_cases(library) if arguments.mpi else unisono_cases(world)
    for name in arguments.cases or cases:
        taken = microseconds(cases[name], 20 if name.endswith("order") else 2000)
        if world.rank == 0:
            print(f"{name} {taken:.2f}")


if __name__ == "__main__":
    main()
