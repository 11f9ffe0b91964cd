"""Finds names that src/ defines in two places. The linker keeps one of the two in silence."""

import json
import os
import shlex
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import syntax

# What must be unique, its name, and where it is defined.
Definition = tuple[str, str, str]


def flags_of(command: str) -> list[str]:
    """Those that decide what the compiler reads. The rest may be unknown to Clang."""
    words = shlex.split(command)
    flags = []
    for word, following in zip(words, [*words[1:], ""], strict=True):
        if word in ("-isystem", "-include"):
            flags += [word, following]
        elif word.startswith(("-D", "-U", "-I", "-std=", "-march=")):
            flags.append(word)
    return flags


def definitions_in(entry: dict[str, str]) -> set[Definition]:
    os.chdir(entry["directory"])
    found = set()
    for cursor in syntax.declarations(syntax.parse(Path(entry["file"]), flags_of(entry["command"]))):
        kind = cursor.kind.name
        if kind not in syntax.RECORDS | syntax.FUNCTIONS | {"ENUM_DECL", "VAR_DECL"}:
            continue
        if not cursor.is_definition() or cursor.linkage.name != "EXTERNAL" or cursor.is_anonymous():
            continue
        name = syntax.full_name(cursor)
        # Functions may be overloaded, so their parameters count too.
        key = cursor.get_usr() if kind in syntax.FUNCTIONS else name
        found.add((key, name, f"{syntax.file_of(cursor)}:{cursor.location.line}"))
    return found


def main(build: Path) -> None:
    sources = Path(__file__).resolve().parents[2] / "src"
    entries = [
        entry
        for entry in json.loads((build / "compile_commands.json").read_text())
        if entry["file"].endswith((".cpp", ".cxx"))
        and any(Path(entry["file"]).resolve().is_relative_to(folder) for folder in (sources, build / "src"))
    ]
    places: dict[tuple[str, str], set[str]] = defaultdict(set)
    with ProcessPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for definitions in pool.map(definitions_in, entries):
            for key, name, place in definitions:
                places[key, name].add(place)
    if not places:
        sys.exit(f"{build} compiles nothing of src/")
    clashes = sorted((name, sorted(where)) for (_, name), where in places.items() if len(where) > 1)
    for name, where in clashes:
        print(f"{name} is defined in {len(where)} places:", *where, sep="\n  ", file=sys.stderr)
    if clashes:
        sys.exit("Rename one of each, or put it in an unnamed namespace.")
    print(f"Each of {len(places)} names in {len(entries)} files has one definition.")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
