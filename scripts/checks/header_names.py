"""Prints what a program can use of the C and C++ headers, one fact on a line."""

from collections.abc import Iterator
from pathlib import Path

import syntax
from syntax import Cursor

ROOT = Path(__file__).resolve().parents[2]
INCLUDE = ROOT / "include"
FLAGS = ["-xc++", "-std=c++20", f"-I{INCLUDE}"]


def children(cursor: Cursor, kind: str) -> list[Cursor]:
    return [child for child in cursor.get_children() if child.kind.name == kind]


def words(cursor: Cursor) -> list[str]:
    return [token.spelling for token in cursor.get_tokens()]


def ways_to_call(function: Cursor) -> Iterator[str]:
    """One for each number of arguments, so that a further parameter with a default takes none away."""
    parameters = children(function, "PARM_DECL")
    required = sum("=" not in words(parameter) for parameter in parameters)
    for count in range(required, len(parameters) + 1):
        types = ", ".join(parameter.type.spelling for parameter in parameters[:count])
        qualifiers = " const" * function.is_const_method() + " static" * function.is_static_method()
        yield f"({types}){qualifiers} -> {function.result_type.spelling}"


def facts_about(cursor: Cursor) -> Iterator[str]:
    kind, name = cursor.kind.name, syntax.full_name(cursor)
    if kind in syntax.FUNCTIONS and not cursor.is_deleted_method():
        yield from (f"function {name}{way}" for way in ways_to_call(cursor))
    elif kind in syntax.RECORDS:
        yield f"class {name}"
        yield from (f"class {name} : {base.type.spelling}" for base in children(cursor, "CXX_BASE_SPECIFIER"))
        # Programs initialise these in order, so a field's place is part of the promise.
        fields = [field for field in children(cursor, "FIELD_DECL") if field.access_specifier.name != "PRIVATE"]
        for place, field in enumerate(fields):
            yield f"field {name}::{field.spelling} at {place}: {field.type.spelling}"
    elif kind == "ENUM_CONSTANT_DECL":
        yield f"constant {name} = {cursor.enum_value}"
    elif kind in ("TYPE_ALIAS_DECL", "TYPEDEF_DECL"):
        yield f"alias {name} = {cursor.underlying_typedef_type.spelling}"
    elif kind in ("VAR_DECL", "CONCEPT_DECL", "TYPE_ALIAS_TEMPLATE_DECL"):
        yield f"name {name}"
    elif kind == "MACRO_DEFINITION" and not name.endswith(("_H", "_ENUM_BASE")):
        yield f"macro {name}" if "_VERSION_" in name else f"macro {name} {''.join(words(cursor)[1:])}"


def main() -> None:
    for header in sorted(INCLUDE.glob("unisono/*")):
        print(f"header {header.relative_to(INCLUDE)}")
    unit = syntax.parse(INCLUDE / "unisono/unisono.hpp", FLAGS, with_macros=True)
    for cursor in syntax.declarations(unit, public_only=True):
        for fact in facts_about(cursor):
            print(f"c++ {fact}")
    # NCCL's programs fill this one in, by NCCL's own header.
    for cursor in syntax.declarations(syntax.parse(ROOT / "dropin/nccl/abi.h", FLAGS)):
        if syntax.full_name(cursor) == "unisono::dropin::Config":
            print(*(f"nccl {fact}" for fact in facts_about(cursor)), sep="\n")


if __name__ == "__main__":
    main()
