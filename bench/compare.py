#!/usr/bin/env python3
"""Runs the yardstick or messages.cpp on Unisono and on MPI libraries in turn, and prints the medians as tables."""

import argparse
import importlib
import os
import statistics
from collections import defaultdict
from pathlib import Path

from peers import PEERS, Contender, on_hosts, open_mpi_on_hosts, peer, rank_count

SIZES = "8,1024,65536,1048576,16777216,134217728"
ALL_CASES = [f"{name}:{SIZES}" for name in ("all_reduce", "broadcast", "all_gather", "reduce_scatter", "all_to_all")]
ALL_CASES.append("barrier:0")
MESSAGE_SIZES = ",".join(str(1 << power) for power in range(3, 23))
MESSAGE_CASES = [f"ping_pong:{MESSAGE_SIZES}", f"halo:{MESSAGE_SIZES}", "blocking:24,1024", "nonblocking:24,1024"]
MOST_COLUMNS = 12

Case = tuple[str, int]
Times = dict[str, dict[Case, float]]


def dense_case(per_doubling: int) -> str:
    """Sizes of whole floats from 8 B to 128 MiB, evenly spread between the powers of two."""
    sizes = {4 * round(2 ** (1 + (step + 0.5) / per_doubling)) for step in range(24 * per_doubling)}
    return "all_reduce:" + ",".join(str(size) for size in sorted(sizes) if size.bit_count() > 1)


def read_times(output: str, cases: list[str]) -> dict[Case, float]:
    names = {case.partition(":")[0] for case in cases}
    rows = [row for row in map(str.split, output.splitlines()) if row and row[0] in names]
    return {(collective, int(size)): float(time) for collective, size, time in rows}


def measure(contenders: list[Contender], cases: list[str], runs: int) -> Times:
    samples: dict[str, dict[Case, list[float]]] = {contender.name: defaultdict(list) for contender in contenders}
    for _ in range(runs):
        for contender in contenders:
            for case, time in read_times(contender.run(cases).stdout, cases).items():
                samples[contender.name][case].append(time)
    return {name: {case: statistics.median(times) for case, times in own.items()} for name, own in samples.items()}


def name_size(size: int) -> str:
    for unit, name in ((1 << 20, "MiB"), (1 << 10, "KiB")):
        if size >= unit and size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size} B"


def name_time(microseconds: float) -> str:
    return f"{microseconds:,.0f}" if microseconds >= 100 else f"{microseconds:.3g}"


def print_rows(rows: list[list[str]]) -> None:
    """As a Markdown table, whose heading is the first row."""
    for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]]:
        print("| " + " | ".join(row) + " |")
    print()


def numbers(text: str) -> list[int]:
    return [int(word) for word in text.split(",")]


def add_folder_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--build", type=Path, default=Path("build"), help="Unisono's build folder")
    parser.add_argument("--peers", type=Path, help="where the peers are, or will be installed (default: BUILD/peers)")


def peers_folder(options: argparse.Namespace) -> Path:
    return Path(options.peers or options.build / "peers").resolve()


def print_table(collective: str, times: Times) -> None:
    cases = [case for case in times["unisono"] if case[0] == collective]
    fastest = {case: min(own[case] for name, own in times.items() if name in PEERS) for case in cases}
    rows = [[f"{collective}, µs"] + [name_size(size) for _, size in cases]]
    for name, own in times.items():
        rows.append([name] + [name_time(own[case]) for case in cases])
    for name in [name for name in times if name not in PEERS]:
        ratios = [fastest[case] / times[name][case] for case in cases]
        mean = statistics.geometric_mean(ratios)
        title = f"fastest peer / {name} (geometric mean {mean:.2f}, least {min(ratios):.2f})"
        rows.append([title] + [f"{ratio:.2f}" for ratio in ratios])
    print_rows(rows if len(cases) <= MOST_COLUMNS else [list(column) for column in zip(*rows, strict=True)])


def print_cost_of_not_blocking(times: Times) -> None:
    sizes = [
        size for name, size in times["unisono"] if name == "nonblocking" and ("blocking", size) in times["unisono"]
    ]
    rows = [["nonblocking less blocking, µs", *map(name_size, sizes)]]
    for name, own in times.items():
        rows.append([name] + [f"{own['nonblocking', size] - own['blocking', size]:.2f}" for size in sizes])
    if sizes:
        print_rows(rows)


def contenders_of(options: argparse.Namespace) -> list[Contender]:
    folder = peers_folder(options)
    programs = options.build.resolve() / "bin"
    program = "messages" if options.messages else "yardstick"
    if options.hosts:
        return [
            on_hosts(options.hosts).followed_by(programs / program),
            open_mpi_on_hosts(folder, options.hosts, program),
        ]
    run = [str(programs / "unisono"), "run", f"-n{options.ranks}"]
    ours = Contender("unisono", [*run, str(programs / program)], {"UNISONO_TRANSPORTS": "tcp"} if options.tcp else {})
    names = ["openmpi"] if options.tcp or options.preload else options.against or PEERS
    peers = [peer(folder, name, options.ranks, options.tcp, program) for name in names]
    if options.preload:
        *launcher, mpi_program = peers[0].command
        drop_in = programs.parent / "lib/libunisono_mpi.so"
        ours = Contender("unisono", [*launcher, "-x", f"LD_PRELOAD={drop_in}", mpi_program], peers[0].environment)
    variants = [
        Contender("unisono_alloc", [*run, str(programs / "yardstick_alloc")]),
        Contender("threads", [str(programs / "yardstick_threads"), str(options.ranks)]),
    ]
    return [ours, *(variants if options.no_copy else []), *peers]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="such as all_reduce:8,1024 (default: all)")
    parser.add_argument("-n", "--ranks", type=int, default=2)
    parser.add_argument("--hosts", metavar="HOSTSxRANKS", help="compare in network namespaces, with Open MPI: 2x8")
    parser.add_argument("--dense", type=int, metavar="N", help="all_reduce at N sizes between each two powers of two")
    parser.add_argument("--messages", action="store_true", help="the cases ping_pong, halo, blocking and nonblocking")
    parser.add_argument("--one-core", action="store_true", help="with --messages: bind each rank to one CPU")
    add_folder_flags(parser)
    parser.add_argument("--against", action="append", choices=PEERS, help="may be repeated (default: all)")
    parser.add_argument("--tcp", action="store_true", help="compare over TCP on loopback, with Open MPI")
    parser.add_argument("--preload", action="store_true", help="compare Open MPI with and without the drop-in")
    parser.add_argument("--no-copy", action="store_true", help="also time unisono_alloc, and threads as ranks")
    parser.add_argument("--plot", type=Path, metavar="FILE.svg", help="draw latency against size (needs matplotlib)")
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    if options.hosts and (options.tcp or options.preload or options.no_copy or options.one_core or options.against):
        parser.error("--hosts excludes --tcp, --preload, --no-copy, --one-core and --against")
    if options.messages and (options.dense or options.no_copy):
        parser.error("--messages excludes --dense and --no-copy")
    if options.one_core and not options.messages:
        parser.error("--one-core needs --messages")

    cases = options.cases + ([dense_case(options.dense)] if options.dense else [])
    cases = cases or (MESSAGE_CASES if options.messages else ALL_CASES)
    draw = importlib.import_module("plot").draw if options.plot else None
    times = measure(contenders_of(options), ["--one-core", *cases] if options.one_core else cases, options.runs)
    for collective in dict.fromkeys(collective for collective, _ in times["unisono"]):
        print_table(collective, times)
    print_cost_of_not_blocking(times)
    if draw:
        ranks = rank_count(options.hosts) if options.hosts else options.ranks
        draw(times, f"{ranks} ranks on {len(os.sched_getaffinity(0))} cores", options.plot)


if __name__ == "__main__":
    main()
