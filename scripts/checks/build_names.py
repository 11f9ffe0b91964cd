"""Prints a build's files, sonames, settings, subcommands and flags, one fact on a line."""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=120).stdout


def files(build: Path) -> Iterator[str]:
    for program in build.glob("bin/unisono*"):
        yield f"file {program.relative_to(build)}"
    for library in [*build.glob("lib/libunisono*.so*"), *build.glob("lib/unisono-*/*.so*")]:
        # The full version changes with every release, and the MPICH drop-in is built only for the tests.
        if re.search(r"\.so(\.\d+)?$", library.name) and "mpich" not in library.name:
            sonames = re.findall(r"SONAME +(\S+)", output_of("objdump", "-p", library))
            yield f"file {library.relative_to(build)} with soname {' '.join(sonames)}"


def settings(command: Path) -> Iterator[str]:
    for name in re.findall(r"^ +(UNISONO_\w+|RANK|WORLD_SIZE) ", output_of(command, "info"), re.MULTILINE):
        yield f"setting {name}"


def flags(command: Path, *words: str) -> Iterator[str]:
    name = " ".join(["command", "unisono", *words])
    yield name
    own, _, subcommands = output_of(command, *words, "--help").partition("Subcommands:")
    for spellings, value in re.findall(r"^  ([-\w,]+)(?: (\S+))?", own, re.MULTILINE):
        for flag in spellings.split(","):
            yield f"{name} {flag}" + " VALUE" * bool(value)
            for choices in re.findall(r"\{(.*?)\}", value):
                yield from (f"{name} {flag} {choice}" for choice in choices.split(","))
    for subcommand in re.findall(r"^  (\w[-\w]*)", subcommands, re.MULTILINE):
        yield from flags(command, *words, subcommand)


def main(build: Path) -> None:
    command = build / "bin/unisono"
    print(*files(build), *settings(command), *flags(command), sep="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
