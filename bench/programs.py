"""Runs the measuring programs of a build, and reads their times in microseconds."""

import json
import os
import re
import statistics
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from compare import Case, read_times

Times = dict[Case, float]
Words = Sequence[str | Path]


class RunError(Exception):
    pass


@dataclass(frozen=True)
class Build:
    folder: Path
    seconds: float  # The most that one program may take.

    def program(self, name: str) -> Path:
        return self.folder / "bin" / name

    def launcher(self, ranks: int) -> Words:
        return [self.program("unisono"), "run", f"-n{ranks}"]

    def output_of(self, command: Words, environment: dict[str, str]) -> str:
        # The loader asks this path before a program's own, and it may lead to another Unisono.
        libraries = ":".join(filter(None, [str(self.folder / "lib"), os.environ.get("LD_LIBRARY_PATH")]))
        result = subprocess.run(
            ["timeout", "-k3", f"{self.seconds:.1f}", *command],
            env=os.environ | {"LD_LIBRARY_PATH": libraries} | environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
        if result.returncode != 0:
            raise RunError(f"status {result.returncode}: {(result.stderr or result.stdout).strip()[-500:]}")
        return result.stdout


def yardstick(build: Build, command: Words, cases: list[Case], environment: dict[str, str]) -> Times:
    arguments = [f"{collective}:{size}" for collective, size in cases]
    return read_times(build.output_of([*command, *arguments], environment), arguments)


def bench(build: Build, flags: Words, cases: list[Case], environment: dict[str, str]) -> Times:
    collectives = sorted({collective for collective, _ in cases})
    sizes = ",".join(map(str, sorted({size for _, size in cases})))
    command = [build.program("unisono"), "bench", *collectives, "--json", "-s", sizes, *flags]
    results = json.loads(build.output_of(command, environment))["results"]
    # The command rounds a size to whole blocks, so its results are matched by their order.
    asked = [(collective, int(size)) for collective in collectives for size in sizes.split(",")]
    return {case: result["out_of_place"]["time_us"] for case, result in zip(asked, results, strict=True)}


def faults(build: Build, transport: str) -> Times:
    output = build.output_of([build.program("faults"), "4"], {"UNISONO_TRANSPORTS": transport})
    return {(fault, 0): 1e3 * float(ms) for fault, ms in re.findall(r"(.+): median (\S+) ms", output)}


def launch(build: Build) -> Times:
    times = []
    for _ in range(15):
        start = time.perf_counter()
        build.output_of([*build.launcher(2), build.program("first_c")], {})
        times.append(1e6 * (time.perf_counter() - start))
    return {("first_c", 0): statistics.median(times)}
