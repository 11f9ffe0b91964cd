"""Single numbers, for which calls return their results."""

import math
import struct
import sys
from array import array
from numbers import Real
from typing import TYPE_CHECKING, Any

from unisono import _core
from unisono._arrays import View
from unisono._errors import ArgumentError, MismatchError
from unisono._groups import require_no_group
from unisono._operators import Op, Operator, code_of

if TYPE_CHECKING:
    from unisono._call import Timeout
    from unisono._calls import Calls

# In the order in which a value is tried, since a bool is an int.
_PYTHON_TYPES: dict[type, tuple[Any, str]] = {
    bool: ("bool", "?"),
    int: ("int64", "q"),
    float: ("float64", "d"),
    complex: ("complex128", "dd"),
}
_ANNOUNCEMENT = struct.Struct("7sB16s")  # A mark, the place of the number's type above, and the number.
_MARK = b"\xffnumber"


class _NumberTypes(dict[type, bool]):
    """Every call on an array asks, and a look-up is quicker than isinstance."""

    def __init__(self, *others: type) -> None:
        self._types = (*_PYTHON_TYPES, *others)

    def __missing__(self, kind: type) -> bool:
        numpy = sys.modules.get("numpy")
        if numpy and issubclass(kind, numpy.generic):
            self[kind] = not issubclass(kind, numpy.flexible)  # Strings and records.
        else:
            self[kind] = issubclass(kind, self._types)
        return self[kind]


is_number = _NumberTypes()
is_single = _NumberTypes(tuple)  # Perhaps with its index.


def is_python_number(value: object) -> bool:
    return is_number[type(value)] and not hasattr(value, "dtype")


def _kind_of(value: object) -> type:
    return next(kind for kind in _PYTHON_TYPES if isinstance(value, kind))


def _pack(layout: str, *values: Any) -> bytearray:
    try:
        return bytearray(struct.pack(layout, *values))
    except struct.error:
        raise ArgumentError(f"unisono: {values[0]} is beyond int64. Pass a float, or a NumPy scalar.") from None


def to_array(value: Any) -> Any:
    """One element that holds the number."""
    if not is_python_number(value):
        return sys.modules["numpy"].array([value])
    name, layout = _PYTHON_TYPES[_kind_of(value)]
    return View(_pack(layout, value.real, value.imag) if layout == "dd" else _pack(layout, value), name)


def _unpack_all(kind: type, data: Any) -> list[Any]:
    return [kind(*parts) for parts in struct.iter_unpack(_PYTHON_TYPES[kind][1], data)]


def _first_of(data: Any, like: object) -> Any:
    return _unpack_all(_kind_of(like), data.array)[0] if isinstance(data, View) else data[0]


def _require_host_call(stream: object) -> None:
    require_no_group("a number")
    if stream is not None:
        raise ArgumentError("unisono: a call that returns a number takes no stream")


def _is_indexed_pair(value: tuple[Any, ...], op: Op) -> bool:
    """A number and its index, for minloc or maxloc."""
    if isinstance(op, Operator) or not _core.OPS[code_of(op)].endswith("loc"):
        return False
    if len(value) != 2 or not hasattr(value[1], "__index__") or not isinstance(value[0], Real):
        raise ArgumentError(f"unisono: {value!r} is not a real number and its index")
    if not -(1 << 31) <= value[1] < 1 << 31:
        raise ArgumentError(f"unisono: the index {value[1]} is beyond int32")
    return True


def returns_result(value: object, op: Op, out: object) -> bool:
    """For the reduction of a number or a tuple."""
    if isinstance(value, tuple):
        return out is None and _is_indexed_pair(value, op)
    if out is not None and isinstance(value, int):
        raise ArgumentError("unisono: the reduction of an int is returned, and takes no output")
    return out is None


def _ranks_in_result(world: "Calls", kind: str, root: int) -> int:
    own = world.rank
    return {"all_reduce": world.size, "reduce": world.size * (own == root), "scan": own + 1, "exscan": own}[kind]


def reduce_number(world: "Calls", kind: str, value: Any, op: Op, root: int, stream: object, timeout: "Timeout") -> Any:
    """`kind` names one of four calls. A rank that it gives no result gets None."""
    ranks = _ranks_in_result(world, kind, root)
    if ranks != 0 or not hasattr(value, "dtype"):
        _require_host_call(stream)
    name = None if isinstance(op, Operator) else _core.OPS[code_of(op)]

    def reduced(data: Any, how: Op) -> Any:
        getattr(world, kind)(data, how, timeout=timeout, **({"root": root} if kind == "reduce" else {}))
        return data

    result: Any
    if isinstance(value, tuple):
        layout = "qi4x" if hasattr(value[0], "__index__") else "di4x"
        data = reduced(View(_pack(layout, *value), "int64_indexed" if layout[0] == "q" else "float64_indexed"), op)
        result = struct.unpack(layout, data.array)
    elif isinstance(value, int) and name in ("sum", "average"):
        # Python's integers do not wrap, and neither do sums of their halves.
        _pack("q", value)
        high, low = reduced(array("q", divmod(value, 1 << 32)), "sum")
        result = (high << 32) + low if name == "sum" else ((high << 32) + low) / max(ranks, 1)
    elif isinstance(value, int) and name == "product":
        if not 0 <= root < world.size:
            raise ArgumentError(f"unisono: the root is {root}, but the ranks are 0 to {world.size - 1}")
        result = math.prod(gather_numbers(world, int(value), None, None, timeout)[:ranks])
    else:
        result = _first_of(reduced(to_array(value), op), value)
    return result if ranks != 0 else None


def gather_numbers(world: "Calls", value: Any, root: int | None, stream: object, timeout: "Timeout") -> Any:
    """A list, or for NumPy's scalars an array. Without a root, all ranks get it."""
    _require_host_call(stream)
    data = to_array(value)
    found = world.all_gather(data, timeout=timeout) if root is None else world.gather(data, root=root, timeout=timeout)
    if found is None:
        return None
    return _unpack_all(_kind_of(value), found) if isinstance(data, View) else found.reshape(-1)


def broadcast_number(world: "Calls", value: Any, root: int, stream: object, timeout: "Timeout") -> Any:
    """A Python number says what it is, so the other ranks may pass None. A NumPy scalar is an array of one element."""
    if hasattr(value, "dtype"):
        if world.rank != root:
            _require_host_call(stream)
        data = to_array(value)
        world.broadcast(data, root, timeout=timeout)
        return data[0]
    _require_host_call(stream)
    kinds = list(_PYTHON_TYPES)
    announcement = bytearray(_ANNOUNCEMENT.size)
    if world.rank == root:
        _ANNOUNCEMENT.pack_into(announcement, 0, _MARK, kinds.index(_kind_of(value)), to_array(value).array)
    advice = "None or a Python number gets only a Python number from the root. For anything else, see broadcast_object."
    try:
        world.broadcast(announcement, root, timeout=timeout)
    except MismatchError as error:
        raise MismatchError(f"{error}\n{advice}") from None
    mark, place, payload = _ANNOUNCEMENT.unpack(announcement)
    if mark != _MARK:
        raise MismatchError(f"unisono: the root broadcast an array. {advice}")
    return _unpack_all(kinds[place], payload)[0]
