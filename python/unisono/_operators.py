import weakref
from collections.abc import Callable
from typing import Literal, TypeAlias

from unisono import _core
from unisono._arrays import Array, choose, to_buffer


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


Op: TypeAlias = (
    Operator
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


def code_of(op: Op) -> int:
    return op._code if isinstance(op, Operator) else choose("an operator", op, _core.OPS)
