#!/usr/bin/env python3
"""Runs every comparison of host memory in turn, and prints one Markdown report with the command of each part.

The status is 1 if a part failed, or if Unisono lost to itself.
"""

import argparse
import importlib.util
import os
import shlex
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from compare import add_folder_flags, numbers, peers_folder
from peers import PEERS, rank_count

PARTS = ["imb", "yardstick", "dense", "messages", "hosts", "itself"]
QUICK_SIZES = "8,1024,65536,1048576"


def commands(options: argparse.Namespace) -> Iterator[tuple[str, list[str]]]:
    def listed(values: list[int] | list[str]) -> str:
        return ",".join(map(str, values))

    def sized(*names: str) -> list[str]:
        return [f"{name}:{QUICK_SIZES}" for name in names] if options.quick else []

    build = ["--build", str(options.build)]
    shared = [*build, "--peers", str(peers_folder(options)), *([f"--runs={options.runs}"] if options.runs else [])]
    compare = ["compare.py", *shared, *(f"--against={name}" for name in options.against or [])]
    imb = [
        "imb.py",
        *shared,
        "--suite=both",
        "--open-mpi",
        f"-n{listed(options.ranks)}",
        f"--json={options.out}/imb.json",
    ]
    yield "imb", [*imb, f"--plot={options.out}/imb.svg", *(["--quick"] if options.quick else [])]
    for ranks in options.ranks:
        yield "yardstick", [*compare, f"-n{ranks}", *sized("all_reduce", "broadcast", "all_gather", "all_to_all")]
    for ranks in sorted(options.ranks + options.odd_ranks):
        yield "dense", [*compare, f"-n{ranks}", f"--dense={1 if options.quick else 3}"]
    for ranks in options.ranks:
        messages = [*compare, f"-n{ranks}", "--messages"]
        yield "messages", [*messages, *sized("ping_pong", "halo", "blocking", "nonblocking")]
        yield "messages", [*messages, "--one-core", "blocking:24", "nonblocking:24"]
    for shape in options.hosts:
        yield "hosts", ["compare.py", *shared, f"--hosts={shape}", *sized("all_reduce", "all_to_all")]
    itself = ["against_itself.py", *build, f"-n{listed(options.ranks)}", f"--hosts={listed(options.hosts)}"]
    yield "itself", itself + ([f"--sizes={QUICK_SIZES}", "--round-ms=2"] if options.quick else [])


def words(text: str) -> list[str]:
    return [word for word in text.split(",") if word]


def main() -> None:
    cores = len(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, help=f"some of {', '.join(PARTS)}")
    parser.add_argument("-n", "--ranks", type=numbers, help="default: 2, and of 8,16 those that fit the cores")
    parser.add_argument(
        "--odd-ranks", type=numbers, help="more for the dense sweep (default: of 3,7,13 those that fit)"
    )
    parser.add_argument("--hosts", type=words, help="hosts x ranks (default: 2x8,4x4 if they fit, or else 2x1)")
    parser.add_argument("--against", action="append", choices=PEERS, help="on one host; may be repeated (default: all)")
    parser.add_argument("--quick", action="store_true", help="fewer sizes and calls")
    parser.add_argument("--runs", type=int, help="of each library (default: the part's own)")
    parser.add_argument("--out", type=Path, help="for IMB's medians and the heat map (default: BUILD/comparison)")
    add_folder_flags(parser)
    parser.set_defaults(
        ranks=[2] + [ranks for ranks in (8, 16) if ranks <= cores],
        odd_ranks=[ranks for ranks in (3, 7, 13) if ranks <= cores],
        hosts=[shape for shape in ("2x8", "4x4") if rank_count(shape) <= cores] or ["2x1"],
    )
    options = parser.parse_args()
    if unknown := [part for part in options.parts if part not in PARTS]:
        parser.error(f"{unknown[0]} is not one of {', '.join(PARTS)}")
    options.out = options.out or options.build / "comparison"
    options.out.mkdir(parents=True, exist_ok=True)

    failed = []
    for part, (script, *flags) in commands(options):
        if part not in options.parts:
            continue
        if part == "imb" and importlib.util.find_spec("matplotlib") is None:
            flags = [flag for flag in flags if not flag.startswith("--plot")]
            print("No heat map without matplotlib. imb.py --load draws it from imb.json.", file=sys.stderr)
        print(f"\n## {part}\n\n`{shlex.join([f'bench/{script}', *flags])}`\n", flush=True)
        if subprocess.run([sys.executable, Path(__file__).with_name(script), *flags], check=False).returncode != 0:
            failed.append(part)
    if failed:
        sys.exit(f"Failed: {', '.join(dict.fromkeys(failed))}")


if __name__ == "__main__":
    main()
