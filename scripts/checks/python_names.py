"""Prints what a program can use of the Python package, one fact on a line."""

import dataclasses
import importlib
import inspect
import sys
import typing
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import MagicMock

import tomllib

ROOT = Path(__file__).resolve().parents[2]
PROTOCOLS = ("__init__", "__enter__", "__exit__")


def parameters_of(name: str, function: typing.Any) -> Iterator[str]:
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    # A further parameter takes nothing away, unless it has no default. Nor does a default for one that had none.
    needed = sum(p.default is p.empty for p in named)
    yield from (f"{name} needs {count}" for count in range(needed, len(named) + 1))
    for place, parameter in enumerate(named):
        for default in [""] if parameter.default is parameter.empty else ["", f" = {parameter.default!r}"]:
            if parameter.kind != parameter.KEYWORD_ONLY:
                yield f"{name} takes {parameter.name}{default} at {place}"
            if parameter.kind != parameter.POSITIONAL_ONLY:
                yield f"{name} takes {parameter.name}{default}"


def words_of(alias: object) -> Iterator[str]:
    for argument in typing.get_args(alias):
        yield from [argument] if isinstance(argument, str) else words_of(argument)


def facts_about(name: str, value: typing.Any) -> Iterator[str]:
    yield name
    yield from (f"{name} may be {word!r}" for word in words_of(value))
    if inspect.isfunction(value) or inspect.ismethod(value):
        yield from parameters_of(name, value)
    elif inspect.isclass(value) and value.__module__.startswith("unisono"):
        if issubclass(value, BaseException):
            yield from (f"{name} is {base.__name__}" for base in value.__mro__[1:-1])
        if dataclasses.is_dataclass(value):
            yield from (f"{name}.{field.name}" for field in dataclasses.fields(value))
        own = {member for base in value.__mro__ if base.__module__.startswith("unisono") for member in vars(base)}
        for member in own:
            if not member.startswith("_") or (member in PROTOCOLS and inspect.isfunction(getattr(value, member))):
                yield from facts_about(f"{name}.{member}", getattr(value, member))


def main() -> None:
    # The native module is private, so the names can be read without building it.
    sys.modules["unisono._core"] = MagicMock()
    sys.path.insert(0, str(ROOT / "python"))
    package = importlib.import_module("unisono")
    for name in [*package.__all__, "__version__"]:
        for fact in facts_about(name, getattr(package, name)):
            print(f"python {fact}")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for group, entries in {"scripts": project["scripts"], **project["entry-points"]}.items():
        for name in entries:
            print(f"python entry point {name} in {group}")


if __name__ == "__main__":
    main()
