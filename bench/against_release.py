#!/usr/bin/env python3
"""Runs the measurements of docs/performance.md on two builds in turn, and prints new over old as a Markdown table.

A build needs only its bin/ and lib/. The status is 1 if a figure is worse, or could not be measured.
"""

import argparse
import math
import statistics
import sys
import time
from collections import defaultdict
from pathlib import Path

from compare import SIZES, Case, name_size, name_time, numbers
from figures import GROUPS, ON_ONE_HOST, Choices, Measurement
from programs import Build, RunError

LONGEST_RUN = 300.0


class Comparison:
    """The samples of one measurement. They come in pairs, old and new, so that both see the same machine."""

    def __init__(self, measurement: Measurement) -> None:
        self.measurement = measurement
        self.pairs: dict[Case, list[tuple[float, float]]] = defaultdict(list)
        self.rounds = 0
        self.seconds = 0.0  # Of the latest round.
        self.failed = False

    def run_round(self, old: Path, new: Path, cases: list[Case], deadline: float) -> None:
        start = time.monotonic()
        times = {}
        try:
            for side, folder in [("old", old), ("new", new)][:: -1 if self.rounds % 2 else 1]:
                seconds = max(0.1, min(LONGEST_RUN, deadline - time.monotonic()))
                times[side] = self.measurement.run(Build(folder, seconds), cases)
            for case in cases:
                self.pairs[case].append((times["old"][case], times["new"][case]))
        except (RunError, KeyError, ValueError) as error:
            if time.monotonic() < deadline:
                self.failed = True
                print(f"{self.measurement.title} failed in the {side} build: {error}", file=sys.stderr)
        self.rounds += 1
        self.seconds = time.monotonic() - start

    def medians(self, case: Case) -> tuple[float, float]:
        old, new = zip(*self.pairs[case], strict=True)
        return statistics.median(old), statistics.median(new)

    def ratio(self, case: Case) -> float:
        old, new = self.medians(case)
        return new / old if old else math.inf if new else 1.0

    def worse_cases(self, limit: float) -> list[Case]:
        return [case for case in self.measurement.cases if self.pairs[case] and self.ratio(case) > limit]


def measure(comparisons: list[Comparison], options: argparse.Namespace) -> None:
    start = time.monotonic()
    deadline = start + options.budget
    for number in range(options.rounds + options.extra_rounds):
        for each in comparisons:
            cases = each.measurement.cases if number < options.rounds else each.worse_cases(options.limit)
            share = len(cases) / max(1, len(each.measurement.cases))
            if cases and not each.failed and time.monotonic() + each.seconds * share < deadline:
                each.run_round(options.old.resolve(), options.new.resolve(), cases, deadline)
        worse = sum(len(each.worse_cases(options.limit)) for each in comparisons)
        print(f"Round {number + 1} ended at {time.monotonic() - start:.0f} s with {worse} worse.", file=sys.stderr)
        if number + 1 >= options.rounds and not worse:
            break


def report(comparisons: list[Comparison], limit: float) -> bool:
    print("| Figure | Old, µs | New, µs | New / old | Range of the rounds | Rounds | |\n" + "|---" * 7 + "|")
    verdicts = []
    for each in comparisons:
        for case in each.measurement.cases:
            name = f"{each.measurement.title}: {case[0]}" + (f" {name_size(case[1])}" if case[1] else "")
            cells = [""] * 4
            verdict = "not measured"
            if pairs := each.pairs[case]:
                ratios = [new / old for old, new in pairs if old] or [math.nan]
                cells = [name_time(value) for value in each.medians(case)]
                cells += [f"{each.ratio(case):.3f}", f"{min(ratios):.2f} to {max(ratios):.2f}"]
                verdict = "WORSE" if each.ratio(case) > limit else ""
            verdicts.append("FAILED" if each.failed else verdict)
            print("| " + " | ".join([name, *cells, str(len(pairs)), verdicts[-1]]) + " |")
    counts = ", ".join(f"{verdicts.count(word)} {word.lower()}" for word in ("WORSE", "FAILED", "not measured"))
    print(f"\nOf {len(verdicts)} figures: {counts}.")
    return not any(verdicts)


def main() -> None:
    usual = ",".join(group.__name__ for group in ON_ONE_HOST)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("old", type=Path)
    parser.add_argument("new", type=Path)
    parser.add_argument("-g", "--groups", default=usual, help=f"some of {', '.join(GROUPS)} (default: up to launch)")
    parser.add_argument("-n", "--ranks", type=numbers, default="2", help="for collectives, alloc and threads: 8,16")
    parser.add_argument("--gpu-ranks", type=numbers, default="2,4,8", help="for gpu and gpu_compute")
    parser.add_argument("--sizes", type=numbers, default=SIZES, help="bytes, for the yardstick")
    parser.add_argument("--rounds", type=int, default=5, help="of every figure")
    parser.add_argument("--extra-rounds", type=int, default=6, help="of the figures that are worse so far")
    parser.add_argument("--budget", type=float, default=math.inf, help="seconds after which it stops and reports")
    parser.add_argument("--limit", type=float, default=1.05, help="the ratio above which a figure is worse")
    options = parser.parse_args()
    names = options.groups.split(",")
    if unknown := [name for name in names if name not in GROUPS]:
        parser.error(f"{unknown[0]} is not one of {', '.join(GROUPS)}")
    for folder in (options.old, options.new):
        if not (folder / "bin/unisono").exists():
            parser.error(f"{folder} has no bin/unisono")

    choices = Choices(options.ranks, options.gpu_ranks, options.sizes, options.new.resolve() / "bin/yardstick_mpi")
    comparisons = [Comparison(measurement) for name in names for measurement in GROUPS[name](choices)]
    measure(comparisons, options)
    sys.exit(0 if report(comparisons, options.limit) else 1)


if __name__ == "__main__":
    main()
