"""Reads C++ with Clang, for the checks that need to know what a file declares."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

from clang import cindex

Cursor: TypeAlias = Any

RECORDS = {"CLASS_DECL", "STRUCT_DECL", "UNION_DECL", "CLASS_TEMPLATE", "CLASS_TEMPLATE_PARTIAL_SPECIALIZATION"}
FUNCTIONS = {"FUNCTION_DECL", "FUNCTION_TEMPLATE", "CXX_METHOD", "CONSTRUCTOR", "DESTRUCTOR", "CONVERSION_FUNCTION"}
_SCOPES = RECORDS | {"NAMESPACE", "LINKAGE_SPEC", "ENUM_DECL"}


def parse(file: Path, flags: list[str], with_macros: bool = False) -> Cursor:
    options = cindex.TranslationUnit.PARSE_DETAILED_PROCESSING_RECORD if with_macros else 0
    unit = cindex.Index.create().parse(str(file), [*flags, "-w"], options=options)
    # Clang leaves out what it cannot read, and a check would then pass without having seen it.
    errors = [str(note) for note in unit.diagnostics if note.severity >= cindex.Diagnostic.Error]
    if errors:
        sys.exit("\n".join([f"Clang cannot read {file}:", *errors]))
    return unit.cursor


def file_of(cursor: Cursor) -> Path:
    return Path(cursor.location.file.name).resolve()


def declarations(scope: Cursor, public_only: bool = False) -> Iterator[Cursor]:
    """Everything in `scope` that is outside function bodies and system headers."""
    for child in scope.get_children():
        if child.location.file is None or child.location.is_in_system_header:
            continue
        if public_only and (child.access_specifier.name == "PRIVATE" or child.spelling == "detail"):
            continue
        yield child
        if child.kind.name in _SCOPES:
            yield from declarations(child, public_only)


def full_name(cursor: Cursor) -> str:
    """With its namespaces and classes, and the arguments of a specialisation."""
    parts = []
    while cursor is not None and cursor.kind.name != "TRANSLATION_UNIT":
        is_specialisation = cursor.kind.name in RECORDS - {"CLASS_TEMPLATE"}
        if cursor.kind.name != "LINKAGE_SPEC":
            parts.append(cursor.displayname if is_specialisation else cursor.spelling)
        cursor = cursor.semantic_parent
    return "::".join(reversed(parts))
