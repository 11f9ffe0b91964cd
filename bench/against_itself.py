#!/usr/bin/env python3
"""Lists each call that is slower than one that could stand in for it. The status is 1 if there is any.

A call may take 10% longer than a more general one, and a v-form with equal counts 10% and 0.3 µs longer than its plain
form. The times are those of `unisono bench`, out of place, and a size is that of a rank's larger buffer.
"""

import argparse
import json
import sys
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from compare import name_size, name_time, numbers, print_rows
from peers import Contender, on_hosts, rank_count

FACTOR = 1.1
V_FORM_SLACK = 0.3
ELEMENT_BYTES = 4
SIZES = "8,1024,16384,131072,1048576,8388608"


@dataclass(frozen=True)
class Rule:
    call: str
    stand_in: str
    slack: float = 0.0
    has_blocks: bool = True

    def sizes(self, asked: list[int], ranks: int) -> list[int]:
        if self.stand_in == "barrier":
            return [0]
        return sorted({max(size, ELEMENT_BYTES * (ranks if self.has_blocks else 1)) for size in asked})


# Calls run in this order, so those that are compared are close in time.
RULES = [
    Rule("reduce", "all_reduce", has_blocks=False),
    Rule("broadcast", "all_reduce", has_blocks=False),
    Rule("gatherv", "gather", V_FORM_SLACK),
    Rule("gather", "all_gather"),
    Rule("all_gatherv", "all_gather", V_FORM_SLACK),
    Rule("scatterv", "scatter", V_FORM_SLACK),
    Rule("scatter", "all_to_all"),
    Rule("all_to_allv", "all_to_all", V_FORM_SLACK),
    Rule("reduce_scatterv", "reduce_scatter", V_FORM_SLACK),
    Rule("fan_in", "barrier"),
    Rule("fan_out", "barrier"),
]


@dataclass
class Check:
    rule: Rule
    size: int
    pairs: list[tuple[float, float]] = field(default_factory=list)  # The call and its stand-in, from one start.

    def excesses(self) -> list[float]:
        return [own - FACTOR * other - self.rule.slack for own, other in self.pairs]

    def is_violated(self) -> bool:
        return median(self.excesses()) > 0

    def row(self) -> list[str]:
        times = [name_time(median(side)) for side in zip(*self.pairs, strict=True)]
        ratio = median(own / other for own, other in self.pairs)
        lost = f"{sum(excess > 0 for excess in self.excesses())} of {len(self.pairs)}"
        return [self.rule.call, self.rule.stand_in, name_size(self.size), *times, f"{ratio:.2f}", lost]


class Timer:
    """Times some calls of one size in one start of `unisono bench`."""

    def __init__(self, bench: Contender, round_microseconds: float) -> None:
        self.bench = bench
        self.round_microseconds = round_microseconds
        self.usual: dict[int, float] = {}

    def run(self, calls: list[str], size: int, iterations: int) -> dict[str, float]:
        output = self.bench.run([*calls, "--json", f"-s{size}", f"-i{iterations}"]).stdout
        return {result["collective"]: result["out_of_place"]["time_us"] for result in json.loads(output)["results"]}

    def times(self, calls: list[str], size: int) -> dict[str, float]:
        if size not in self.usual:
            self.usual[size] = self.run([calls[len(calls) // 2]], size, 3).popitem()[1]
        times = self.run(calls, size, max(3, int(self.round_microseconds / self.usual[size])))
        self.usual[size] = median(times.values())
        return times


def measure(timer: Timer, checks: list[Check], runs: int, extra_runs: int) -> None:
    for number in range(runs + extra_runs):
        due = checks if number < runs else [check for check in checks if check.is_violated()]
        for size in sorted({check.size for check in due}):
            own = [check for check in due if check.size == size]
            calls = list(dict.fromkeys(call for check in own for call in (check.rule.call, check.rule.stand_in)))
            times = timer.times(calls[:: -1 if number % 2 else 1], size)
            for check in own:
                check.pairs.append((times[check.rule.call], times[check.rule.stand_in]))


def examine(title: str, bench: Contender, ranks: int, options: argparse.Namespace) -> bool:
    rules = [rule for rule in RULES if rule.call in options.calls or not options.calls]
    checks = [Check(rule, size) for rule in rules for size in rule.sizes(options.sizes, ranks)]
    timer = Timer(bench.followed_by(*options.flags.split()), 1e3 * options.round_ms)
    measure(timer, checks, options.runs, options.extra_runs)
    violated = [check for check in checks if check.is_violated()]
    print(f"{title}: {len(violated)} violations in {len(checks)} comparisons.\n")
    if shown := checks if options.all else violated:
        heading = ["Call", "Stand-in", "Size", "Call, µs", "Stand-in, µs", "Ratio", "Runs lost"]
        print_rows([heading, *(check.row() for check in shown)])
    sys.stdout.flush()
    return not violated


def main() -> None:
    known = [rule.call for rule in RULES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calls", nargs="*", help=f"some of {', '.join(known)}")
    parser.add_argument("-n", "--ranks", type=numbers, help="on one host, such as 2,8,16 (default: 2, without --hosts)")
    parser.add_argument("--hosts", default="", help="hosts x ranks in network namespaces, such as 2x8,4x4")
    parser.add_argument("--sizes", type=numbers, default=SIZES, help="bytes; raised to one element for each block")
    parser.add_argument("--runs", type=int, default=3, help="of every comparison")
    parser.add_argument("--extra-runs", type=int, default=6, help="of those that are violations so far")
    parser.add_argument("--round-ms", type=float, default=5, help="of calls; a time is the median of five such rounds")
    parser.add_argument("--flags", default="", help="for unisono bench, such as --flags='--calls persistent'")
    parser.add_argument("--all", action="store_true", help="also list the comparisons that hold")
    parser.add_argument("--build", type=Path, default=Path("build"), help="Unisono's build folder")
    options = parser.parse_args()
    if unknown := [call for call in options.calls if call not in known]:
        parser.error(f"{unknown[0]} is not one of {', '.join(known)}")
    if options.runs < 1:
        parser.error("--runs must be 1 or more")

    bench = [str(options.build.resolve() / "bin/unisono"), "bench"]
    shapes = [shape for shape in options.hosts.split(",") if shape]
    jobs = [
        (f"{ranks} ranks", Contender("unisono", [*bench, f"-n{ranks}"]), ranks)
        for ranks in options.ranks or ([] if shapes else [2])
    ]
    jobs += [(f"Hosts x ranks {shape}", on_hosts(shape).followed_by(*bench), rank_count(shape)) for shape in shapes]
    held = [examine(*job, options) for job in jobs]
    sys.exit(0 if all(held) else 1)


if __name__ == "__main__":
    main()
