"""The measurements behind docs/performance.md, in groups."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import programs
from compare import Case
from peers import LOOPBACK, ON_HOSTS, PRIVATE_NETWORK, open_mpi_flags
from programs import Build, Times, Words

KIB, MIB = 1 << 10, 1 << 20
COLLECTIVES = ["all_reduce", "broadcast", "all_gather", "reduce_scatter", "all_to_all"]


@dataclass(frozen=True)
class Measurement:
    """One start of a program. It may be asked for only some of its cases."""

    title: str
    cases: list[Case]
    run: Callable[[Build, list[Case]], Times]


@dataclass(frozen=True)
class Choices:
    ranks: list[int]
    gpu_ranks: list[int]
    sizes: list[int]
    mpi_program: Path  # It has nothing of Unisono in it, so one serves both builds.


def cases_of(collectives: list[str], sizes: list[int]) -> list[Case]:
    return [(collective, size) for collective in collectives for size in sizes]


def by_yardstick(title: str, cases: list[Case], command: Callable[[Build], Words], **environment: str) -> Measurement:
    return Measurement(title, cases, lambda build, some: programs.yardstick(build, command(build), some, environment))


def by_bench(title: str, cases: list[Case], flags: str, **environment: str) -> Measurement:
    return Measurement(title, cases, lambda build, some: programs.bench(build, flags.split(), some, environment))


def as_processes(program: str, ranks: int, build: Build) -> Words:
    return [*build.launcher(ranks), build.program(program)]


def as_threads(ranks: int, build: Build) -> Words:
    return [build.program("yardstick_threads"), str(ranks)]


def on_hosts(hosts: int, rate: str, build: Build) -> Words:
    return [ON_HOSTS, str(hosts), rate, build.program("yardstick")]


def preloaded(program: Path, build: Build) -> Words:
    flags = open_mpi_flags(crowded=len(os.sched_getaffinity(0)) < 2, tcp=False)
    drop_in = build.folder / "lib/libunisono_mpi.so"
    return [*PRIVATE_NETWORK, "mpiexec", "-n", "2", *flags, "-x", f"LD_PRELOAD={drop_in}", program]


def collectives(choices: Choices) -> Iterator[Measurement]:
    for ranks in choices.ranks:
        command = partial(as_processes, "yardstick", ranks)
        # One at a time, so that the two builds' runs of a figure are seconds apart.
        for collective in COLLECTIVES:
            yield by_yardstick(f"{ranks} ranks", cases_of([collective], choices.sizes), command)
        yield by_yardstick(f"{ranks} ranks", [("barrier", 0)], command)


def alloc(choices: Choices) -> Iterator[Measurement]:
    cases = cases_of(["all_reduce"], choices.sizes)
    for ranks in choices.ranks:
        yield by_yardstick(f"{ranks} ranks, unisono_alloc", cases, partial(as_processes, "yardstick_alloc", ranks))


def threads(choices: Choices) -> Iterator[Measurement]:
    for ranks in choices.ranks:
        yield by_yardstick(f"{ranks} threads", cases_of(["all_reduce"], choices.sizes), partial(as_threads, ranks))


def tcp(choices: Choices) -> Iterator[Measurement]:
    cases = cases_of(["all_reduce"], choices.sizes)
    yield by_yardstick("2 ranks, TCP", cases, partial(as_processes, "yardstick", 2), UNISONO_TRANSPORTS="tcp")


def mpi(choices: Choices) -> Iterator[Measurement]:
    cases = cases_of(["all_reduce"], choices.sizes)
    yield by_yardstick("2 ranks, MPI drop-in", cases, partial(preloaded, choices.mpi_program), **LOOPBACK)


def halves(_: Choices) -> Iterator[Measurement]:
    cases = cases_of(["all_reduce"], [64 * KIB, MIB, 16 * MIB])
    for element in ("bfloat16", "float16"):
        yield by_bench(f"2 ranks, {element}", cases, f"-n 2 --compute -d {element}")


def faults(_: Choices) -> Iterator[Measurement]:
    def over(transport: str) -> Measurement:
        cases = cases_of(["death", "other count", "other collective"], [0])
        return Measurement(
            f"4 ranks, fault over {transport}", cases, lambda build, _: programs.faults(build, transport)
        )

    return map(over, ["shm", "tcp", "ucx"])


def launch(_: Choices) -> Iterator[Measurement]:
    yield Measurement("2 ranks, launch to exit", [("first_c", 0)], lambda build, _: programs.launch(build))


def gpu(choices: Choices) -> Iterator[Measurement]:
    cases = cases_of(["all_reduce"], [KIB, MIB, 128 * MIB])
    for ranks in choices.gpu_ranks:
        yield by_bench(f"GPU, {ranks} processes", cases, f"-m cuda -n {ranks}")
        yield by_bench(f"GPU, {ranks} threads", cases, f"-m cuda -n {ranks} --threads")


def gpu_others(_: Choices) -> Iterator[Measurement]:
    cases = cases_of(COLLECTIVES[1:], [128 * MIB])
    yield by_bench("GPU, 4 threads", cases, "-m cuda -n 4 --threads")
    for ranks in (2, 8):
        title, flags = f"GPU, {ranks} processes", f"-m cuda -n {ranks}"
        yield by_bench(title, cases, flags)
        yield by_bench(f"{title}, bfloat16", [("all_reduce", 128 * MIB)], f"{flags} -d bfloat16")


def gpu_compute(choices: Choices) -> Iterator[Measurement]:
    for ranks in choices.gpu_ranks:
        yield by_bench(f"GPU, {ranks} processes, --compute", [("all_reduce", KIB)], f"-m cuda -n {ranks} --compute")


def staged(_: Choices) -> Iterator[Measurement]:
    for transport in ("tcp", "shm"):
        title = f"GPU, 2 processes, staged over {transport}"
        yield by_bench(title, [("all_reduce", 128 * MIB)], "-m cuda -n 2", UNISONO_TRANSPORTS=transport)


def hosts(_: Choices) -> Iterator[Measurement]:
    yield by_yardstick("4 hosts, 1 Gbit/s", [("all_reduce", 64 * MIB)], partial(on_hosts, 4, "1gbit"))
    # Many flows share each link here.
    cases = cases_of(["all_reduce", "all_to_all"], [MIB, 8 * MIB])
    yield by_yardstick("7 hosts, 200 Mbit/s", cases, partial(on_hosts, 7, "200mbit"))


def multicast(choices: Choices) -> Iterator[Measurement]:
    cases = cases_of(["broadcast"], [size for size in choices.sizes if 64 * KIB <= size <= 16 * MIB])
    for count in (2, 4, 8):
        title, command = f"{count} hosts, 200 Mbit/s", partial(on_hosts, count, "200mbit")
        yield by_yardstick(f"{title}, multicast", cases, command, UNISONO_MULTICAST="force")
        yield by_yardstick(f"{title}, multicast, 1% loss", cases, command, UNISONO_MULTICAST="force", LOSS="1")
        yield by_yardstick(f"{title}, TCP", cases, command, UNISONO_MULTICAST="off")


ON_ONE_HOST = [collectives, alloc, threads, tcp, mpi, halves, faults, launch]
GROUPS = {group.__name__: group for group in [*ON_ONE_HOST, gpu, gpu_others, gpu_compute, staged, hosts, multicast]}
