"""One call on its way to the library."""

from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeAlias

from unisono import _core
from unisono._adapters import DIGEST_BYTES, Adapted, TypeAgreement
from unisono._arrays import Stream, require_length, stream_handle, to_buffer
from unisono._errors import ArgumentError
from unisono._groups import add_to_group, group, keep_for_group, require_no_group, run_between_steps
from unisono._numbers import is_python_number, to_array
from unisono._operators import Op, code_of

if TYPE_CHECKING:
    from unisono._calls import Calls

Timeout: TypeAlias = float | timedelta | None
Taken: TypeAlias = _core.Buffer | Adapted

_KINDS = {name: index for index, name in enumerate(_core.KINDS)}


def seconds(timeout: Timeout) -> float:
    if timeout is None:
        return 0.0
    value = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
    if not value > 0:
        raise ArgumentError(f"unisono: the timeout is {timeout}, but must be above zero")
    return value


def _type_name(buffer: Taken) -> str:
    return buffer.type_name if isinstance(buffer, Adapted) else _core.TYPES[buffer.type]


class Receipt:
    """Who sent a message, and how many elements. Both are known once the receive is complete."""

    def __init__(self, target: Taken) -> None:
        self._native = _core.Receipt()
        # An element of a type that the library lacks travels as bytes, behind the type's digest.
        self._header = DIGEST_BYTES if target.type < 0 else 0
        self._width = max(target.width, 1) if isinstance(target, Adapted) else 1

    @property
    def source(self) -> int:
        return self._filled_in().source

    @property
    def count(self) -> int:
        return max(self._filled_in().count - self._header, 0) // self._width

    def _filled_in(self) -> _core.Receipt:
        if self._native.source < 0:
            raise ArgumentError("unisono: the receive is not complete")
        return self._native

    def __repr__(self) -> str:
        state = "no message yet" if self._native.source < 0 else f"{self.count} elements from rank {self.source}"
        return f"<unisono.Receipt: {state}>"


class _Call:
    _is_adapted = False

    def __init__(self, owner: "Calls | None", stream: Stream | None, timeout: Timeout) -> None:
        self._owner = owner
        self._stream = 0 if stream is None else stream_handle(stream)
        self._timeout = 0.0 if timeout is None else seconds(timeout)
        self._source: Any = None
        self._target: Any = None

    def reads(self, array: object, needed: int | None = None) -> Taken:
        self._source = buffer = self._take("input", array, False, needed)
        return buffer

    def writes(self, array: object, needed: int | None = None) -> Taken:
        self._target = buffer = self._take("output", array, True, needed)
        return buffer

    def maps(self, data: object, out: object) -> int:
        """For an output as long as the input, which it replaces if `out` is None."""
        if out is not None:
            return self.writes(out, self.reads(data).count).count
        self._source = buffer = self.writes(data)
        return buffer.count

    def run(
        self,
        kind: str,
        count: int = 0,
        op: Op | None = None,
        root: int = 0,
        tag: int = 0,
        layout: list[list[int]] | None = None,
    ) -> None:
        source, target = self._source, self._target
        if source and target and source.type != target.type:
            raise ArgumentError(f"unisono: the input is {_type_name(source)}, but the output {_type_name(target)}")
        if self._is_adapted:
            return self._run_adapted(kind, count, op, root, tag, layout)
        keep_for_group((self, op))
        handle = self._owner._handle if self._owner else None
        code = 0 if op is None else code_of(op)
        _core.call(_KINDS[kind], handle, source, target, count, code, root, tag, layout, self._stream, self._timeout)

    def receive_from(self, peer: int, tag: int, may_be_shorter: bool) -> Receipt:
        assert self._owner is not None
        receipt = Receipt(self._target)
        arguments = (peer, tag, receipt._native, may_be_shorter, self._timeout)
        if self._is_adapted:
            with group():
                _core.receive_from(self._owner._handle, self._presented(True)._target, *arguments)
                keep_for_group(receipt)
        else:
            keep_for_group((self, receipt))
            _core.receive_from(self._owner._handle, self._target, *arguments)
        return receipt

    def _take(self, role: str, array: Any, writable: bool, needed: int | None) -> Taken:
        if array is None:
            raise ArgumentError(f"unisono: the {role} is None")
        buffer: Taken
        try:
            buffer = to_buffer(role, array, writable, self._stream)
        except ArgumentError as refusal:
            buffer = self._adapt(role, array, writable, refusal)
        if needed is not None:
            require_length(role, buffer, needed)
        return buffer

    def _adapt(self, role: str, array: object, writable: bool, refusal: ArgumentError) -> Taken:
        if self._stream:
            raise refusal
        if is_python_number(array):
            if writable:
                raise ArgumentError(f"unisono: the {role} is a number, which cannot be written to") from None
            return to_buffer(role, to_array(array), False, 0)
        self._is_adapted = True
        return Adapted(role, array, writable, refusal)

    def _presented(self, is_message: bool) -> "_Call":
        """The same call on plain buffers, for the open group."""
        keep_for_group(self)
        plain = _Call(self._owner, None, self._timeout or None)

        def present(buffer: Taken | None) -> _core.Buffer | None:
            return buffer.present(self, is_message) if isinstance(buffer, Adapted) else buffer

        plain._target = present(self._target)
        plain._source = plain._target if self._source is self._target else present(self._source)
        keep_for_group(plain)
        return plain

    def _run_adapted(
        self, kind: str, count: int, op: Op | None, root: int, tag: int, layout: list[list[int]] | None
    ) -> None:
        typed = self._source or self._target
        is_message = kind in ("send", "receive")
        if typed.type < 0 and op is not None:
            raise ArgumentError(f"unisono: the input has {typed.type_name}, which can be moved but not reduced")
        if self._owner is None:
            require_no_group("at once")
            plain = self._presented(False)
            return run_between_steps(lambda: plain.run(kind, count, op))
        with group():
            if typed.type < 0:
                count = count * typed.width + (DIGEST_BYTES if is_message else 0)
                layout = layout and [[elements * typed.width for elements in part] for part in layout]
            if typed.type < 0 and not is_message:
                agreement = TypeAgreement(kind, typed)
                self._owner.all_reduce(agreement.offer, "max", out=agreement.greatest, timeout=self._timeout or None)
                add_to_group(agreement)
            self._presented(is_message).run(kind, count, op, root, tag, layout)
