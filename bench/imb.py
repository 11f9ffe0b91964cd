#!/usr/bin/env python3
"""Runs Intel's MPI benchmarks under Intel MPI, with and without Unisono's drop-in in turn, and prints the ratios.

A time is IMB's t_max, with a root that moves on at each call. A size is that of one rank's block.
"""

import argparse
import importlib
import math
import re
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from compare import Case, add_folder_flags, numbers, peers_folder
from imb_results import OVERLAP, Cell, load, report, save
from peers import Contender, build_program, launcher

COLLECTIVES = ["Allreduce", "Reduce", "Reduce_scatter", "Allgather", "Allgatherv", "Alltoall", "Alltoallv"]
COLLECTIVES += ["Bcast", "Gather", "Gatherv", "Scatter", "Scatterv", "Barrier"]
SIZES = [1 << power for power in range(3, 23)]
OVERLAP_SIZE = 16 << 20
RESOLUTION = 0.01  # IMB prints two decimals.

THOROUGH = {"sizes": SIZES, "runs": 5, "iterations": 1000, "volume": 40, "time": 10.0}
QUICK = {"sizes": SIZES[::2], "runs": 3, "iterations": 300, "volume": 8, "time": 1.0}


@dataclass(frozen=True)
class Job:
    """One start of IMB."""

    suite: str
    ranks: int
    benchmarks: tuple[str, ...]
    sizes: tuple[int, ...]

    def cases(self) -> list[Case]:
        return [(name, size) for name in self.benchmarks for size in ([0] if "barrier" in name.lower() else self.sizes)]


Samples = dict[tuple[Job, Case], dict[str, list[float]]]


def jobs_of(options: argparse.Namespace) -> Iterator[Job]:
    suites = {"IMB-MPI1": options.collectives} if options.suite != "nbc" else {}
    if options.suite != "mpi1":
        suites["IMB-NBC"] = [f"I{name.lower()}_pure" for name in options.collectives]
    for ranks in options.ranks:
        for suite, names in suites.items():
            # A start for each collective keeps the two runs of a cell close in time, but a start takes a second.
            for some in [names] if options.quick else [[name] for name in names]:
                yield Job(suite, ranks, tuple(some), tuple(options.sizes))
        if "IMB-NBC" in suites and "Allreduce" in options.collectives:
            yield Job(OVERLAP, ranks, ("Iallreduce",), (OVERLAP_SIZE,))


def read_column(output: str, column: str) -> dict[Case, float]:
    values = {}
    for benchmark, table in re.findall(r"# Benchmarking (\w+)(.*?)(?=# Benchmarking|\Z)", output, re.DOTALL):
        lines = table.splitlines()
        heading = next((line for line in lines if column in line), "").split()
        for words in map(str.split, lines):
            if words and len(words) == len(heading) and all(re.fullmatch(r"[\d.]+", word) for word in words):
                row = dict(zip(heading, words, strict=True))
                values[benchmark, int(row.get("#bytes", 0))] = float(row[column])
    return values


def run_job(job: Job, contender: Contender, options: argparse.Namespace) -> dict[Case, float]:
    overlap = job.suite == OVERLAP
    # The overlap is a difference of times, so it needs ten calls or so.
    volume = max(options.volume, 10 * OVERLAP_SIZE >> 20) if overlap else options.volume
    program = peers_folder(options) / "intel/bin" / ("IMB-NBC" if overlap else job.suite)
    flags = f"-npmin {job.ranks} -root_shift 1 -iter {options.iterations},{volume} -time {options.time}".split()
    flags += ["-msglog", f"2:{max(3, (max(job.sizes) - 1).bit_length())}"]  # IMB cuts longer sizes down to this.
    with tempfile.NamedTemporaryFile("w") as lengths:
        print(*job.sizes, sep="\n", file=lengths, flush=True)
        result = contender.run([str(program), *flags, "-msglen", lengths.name, *job.benchmarks], options.timeout)

    # MPI_Init sets up the world. IMB's own communicator is set up only by a collective that reaches the drop-in.
    greetings = len(re.findall(rf"unisono: rank 0: info: .* has {job.ranks} ranks", result.stderr))
    if (greetings < 2) if contender.name == "unisono" else (greetings > 0):
        sys.exit(f"Unisono set up {greetings} communicators in the run meant for {contender.name}:\n{result.stderr}")
    values = read_column(result.stdout, "overlap[%]" if overlap else "t_max[usec]")
    if missing := [case for case in job.cases() if case not in values]:
        sys.exit(f"{contender.name} gave no figure for {missing}:\n{result.stdout[-3000:]}")
    return {case: max(values[case], RESOLUTION) for case in job.cases()}


def open_mpi(folder: Path, ranks: int) -> Contender:
    translator = build_program(folder, "openmpi", "imb_on_open_mpi", "-shared", "-fPIC", "-Wl,-soname,libmpi.so.12")
    return launcher(folder, "openmpi", ranks).followed_by("-x", f"LD_PRELOAD={translator.resolve()}")


def contenders_of(folder: Path, drop_in: Path, ranks: int, with_open_mpi: bool) -> list[Contender]:
    intel = launcher(folder, "intel", ranks)
    command = [*intel.command, "-genv", "LD_PRELOAD", str(drop_in)]
    ours = Contender("unisono", command, intel.environment | {"UNISONO_LOG": "info"})
    return [intel, ours, *([open_mpi(folder, ranks)] if with_open_mpi else [])]


def medians(samples: Samples) -> list[Cell]:
    cells = []
    for (job, case), own in samples.items():
        times = {name: median(values) for name, values in own.items()}
        runs = len(own["intel"])
        cells.append(Cell(job.suite, job.ranks, *case, runs, times["intel"], times["unisono"], times.get("openmpi")))
    return cells


def measure(options: argparse.Namespace) -> list[Cell]:
    folder = peers_folder(options)
    drop_in = (options.drop_in or options.build / "lib/libunisono_mpi.so").resolve()
    samples: Samples = defaultdict(lambda: defaultdict(list))
    seconds: dict[Job, float] = defaultdict(float)
    start = time.monotonic()
    for number in range(options.runs):
        for job in jobs_of(options):
            begin = time.monotonic()
            if begin + seconds[job] > start + options.budget:
                continue
            for contender in contenders_of(folder, drop_in, job.ranks, options.open_mpi)[:: -1 if number % 2 else 1]:
                for case, value in run_job(job, contender, options).items():
                    samples[job, case][contender.name].append(value)
            seconds[job] = time.monotonic() - begin
            if options.json:  # At once, so that a run that is cut short leaves what it has.
                save(medians(samples), options.json)
        print(f"Run {number + 1} ended at {time.monotonic() - start:.0f} s.", file=sys.stderr)
    return medians(samples)


def parse_options() -> argparse.Namespace:
    def add_effort(name: str, meaning: str) -> None:
        default = THOROUGH[name]
        parser.add_argument(
            f"--{name}", type=type(default), help=f"{meaning} (default: {default}; quick: {QUICK[name]})"
        )

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("collectives", nargs="*", type=str.capitalize, help=f"some of {', '.join(COLLECTIVES)}")
    parser.add_argument("-n", "--ranks", type=numbers, default="2", help="such as 2,8,16")
    parser.add_argument("--suite", choices=["mpi1", "nbc", "both"], default="mpi1", help="nbc includes the overlap")
    parser.add_argument("--quick", action="store_true", help="fewer sizes and calls, and one start for all collectives")
    parser.add_argument("--sizes", type=numbers, help="bytes (default: powers of two, 8 to 4 MiB; quick: every second)")
    add_effort("runs", "of each library")
    add_effort("iterations", "the most calls at a size")
    add_effort("volume", "the most MiB, as calls times size, at a size")
    add_effort("time", "the most seconds at a size")
    parser.add_argument(
        "--budget", type=float, default=math.inf, help="seconds; it starts nothing that would end later"
    )
    parser.add_argument("--timeout", type=float, default=900, help="seconds after which one start of IMB has failed")
    add_folder_flags(parser)
    parser.add_argument("--drop-in", type=Path, help="what to preload (default: BUILD/lib/libunisono_mpi.so)")
    parser.add_argument("--open-mpi", action="store_true", help="also run Open MPI in each turn")
    parser.add_argument("--times", action="store_true", help="also print both libraries' times")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save the medians")
    parser.add_argument("--load", type=Path, nargs="+", metavar="FILE", help="merge saved medians, and run nothing")
    parser.add_argument("--plot", type=Path, metavar="FILE.svg", help="draw a heat map (needs matplotlib)")
    parser.set_defaults(**(QUICK if parser.parse_args().quick else THOROUGH))
    options = parser.parse_args()
    if unknown := [name for name in options.collectives if name not in COLLECTIVES]:
        parser.error(f"{unknown[0]} is not one of {', '.join(COLLECTIVES)}")
    if any(size <= 0 or size % 4 for size in options.sizes):
        parser.error("reductions are of floats, so a size must be a positive multiple of 4")
    options.collectives = options.collectives or COLLECTIVES
    return options


def main() -> None:
    options = parse_options()
    draw = importlib.import_module("heat_map").draw if options.plot else None
    cells = load(options.load) if options.load else measure(options)
    if not cells:
        sys.exit("Nothing was measured.")
    if options.json:
        save(cells, options.json)
    report(cells, options.times)
    if draw:
        draw(cells, options.plot)


if __name__ == "__main__":
    main()
