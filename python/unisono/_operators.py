import sys
import weakref
from collections.abc import Callable
from typing import Any, Literal, Protocol, TypeAlias

from unisono import _core
from unisono._arrays import Array, choose, to_buffer
from unisono._errors import ArgumentError


class Operator:
    """An operator of your own."""

    def __init__(self, code: int, function: object = None) -> None:
        self._code = code
        self._function = function
        weakref.finalize(self, _core.op_destroy, code)

    @classmethod
    def of(cls, combine: Callable[[memoryview, memoryview, str], None]) -> "Operator":
        """`combine(left, right, type)` sets right to left op right. The views are bytes, valid only during the call."""

        def apply(left: memoryview, right: memoryview, element_type: int) -> None:
            combine(left, right, _core.TYPES[element_type])

        return cls(_core.op_create(apply), apply)

    @classmethod
    def scaled_sum(cls, factor: Array) -> "Operator":
        """A sum for which this rank first multiplies its input by `factor`, one element of the call's type."""
        return cls(_core.op_create_scaled_sum(to_buffer("factor", factor, False, 0)))


class _Named(Protocol):
    @property
    def name(self) -> str: ...


Op: TypeAlias = (
    Operator
    | Callable[..., Any]
    | _Named
    | Literal["+", "add", "*", "prod", "mul", "multiply", "minimum", "maximum", "avg", "mean"]
    | Literal["land", "all", "lor", "any", "lxor", "&", "band", "|", "bor", "^", "bxor", "xor"]
    | Literal[
        "sum",
        "product",
        "min",
        "max",
        "average",
        "logical_and",
        "logical_or",
        "logical_xor",
        "bitwise_and",
        "bitwise_or",
        "bitwise_xor",
        "minloc",
        "maxloc",
    ]
)


# Symbols, and the names that Python, NumPy, PyTorch, MPI and NCCL have for the same operators.
_OTHER_SPELLINGS = {
    "sum": "+ add",
    "product": "* prod mul multiply",
    "min": "minimum amin",
    "max": "maximum amax",
    "average": "avg mean",
    "logical_and": "land all",
    "logical_or": "lor any",
    "logical_xor": "lxor",
    "bitwise_and": "& band and_",
    "bitwise_or": "| bor or_",
    "bitwise_xor": "^ bxor xor",
}
_CODES: dict[object, int] = {
    spelling: code
    for code, name in enumerate(_core.OPS)
    for spelling in (name, *_OTHER_SPELLINGS.get(name, "").split())
}
_LIBRARIES = ("builtins", "_operator", "math", "numpy", "torch", "cupy")
_MPI_NAMES = ("SUM", "PROD", "MIN", "MAX", "LAND", "LOR", "LXOR", "BAND", "BOR", "BXOR", "MINLOC", "MAXLOC")


def _name_of(op: Any) -> str:
    """A function of the user's is not taken at its name, which says nothing of what it does."""
    library = (getattr(op, "__module__", None) or type(op).__module__).partition(".")[0]
    if library == "mpi4py":
        return next((name for name in _MPI_NAMES if op == getattr(sys.modules["mpi4py.MPI"], name)), str(op))
    if library == "torch" and type(op).__name__ in ("ReduceOp", "RedOpType"):
        return str(getattr(getattr(op, "op", op), "name", op))
    is_method = not isinstance(getattr(op, "__self__", None), (type(None), type(sys)))
    if callable(op) and library in _LIBRARIES and (library == "torch" or not is_method):
        return str(getattr(op, "__name__", op))
    return str(op)


def code_of(op: Op) -> int:
    if type(op) is str and op in _CODES:
        return _CODES[op]
    if isinstance(op, Operator):
        return op._code
    name = _name_of(op)
    code = _CODES.get(name.strip().lower())
    if code is None and callable(op):
        raise ArgumentError(f"unisono: {op!r} is not an operator that Unisono knows. Make one with Operator.of.")
    return choose("an operator", name, _core.OPS) if code is None else code
