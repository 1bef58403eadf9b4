"""Writes down each operator call of an eager run, and changes none."""

import cmath
from collections.abc import Callable, Sequence
from functools import partial
from threading import get_ident
from typing import Any

import torch

from nanpass.torch import internals
from nanpass.torch.arrays import INTEGER_TYPES
from nanpass.torch.cpu_kernels import runs_on_cpu
from nanpass.torch.operators import Operator, leaves, operator_of
from nanpass.torch.record.calls import Call, CallKind
from nanpass.torch.record.casts import before_result_cast, with_operand_cast
from nanpass.torch.record.memory import Buffer, Buffers, Kept, View
from nanpass.torch.record.screening import Screening, any_bad
from nanpass.torch.record.stacks import Stack, Stacks
from nanpass.torch.stored_calls import SPELLED

_Tensor = torch.Tensor
_MOST_SHARED_BYTES = 64 << 20
_CAST = torch.ops.aten._to_copy.default
_NO_TENSORS = frozenset([int, float, bool, str, type(None), torch.dtype, torch.device])


class CallRecorder(internals.DispatchMode):
    def __init__(self, stacks: Stacks | None = None, screening: Screening | None = None) -> None:
        super().__init__()
        self.stacks, self.screening = stacks, screening
        self.buffers = Buffers()
        self.calls: list[Call] = []
        self.failed: list[View] = []
        """The operands of the last call that raised."""
        self.read_out_bad = False
        """Whether a NaN or an inf has gone to Python."""
        self._pending: set[Buffer] = set()
        self._shared: list[View] = []
        self._room_for_shared = _MOST_SHARED_BYTES

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if types and any(map(internals.dispatches_itself, types)):
            return NotImplemented  # the subclass goes first, and its own calls come here
        result = self._dispatch(func, args, kwargs or {})
        if self.stacks is not None and self.stacks.thread != get_ident():
            self.stacks.note_result(result)
        return result

    def _dispatch(self, func: Any, args: Any, kwargs: Any) -> Any:
        operator = operator_of(func)
        if operator.composite is not None and not any(map(_is_nested, leaves([*args]))):
            with self:
                return operator.composite(*args, **kwargs)
        if operator.is_view:
            if self.stacks is not None and args and getattr(args[0], "requires_grad", False):
                self.stacks.capture()  # its derivative will ask for this line
            if operator.variant == "dtype" and self.screening is not None and self.screening.every_operand:
                self.screening.tensor(args[0])  # its bits will be read as other numbers
            return func(*args, **kwargs)
        stack = None if self.stacks is None else self.stacks.capture()
        if operator.is_literal:
            self._literal(args[0], stack)
            return func(*args, **kwargs)
        given, run = operator.bind(args, kwargs), partial(operator.run, *args, **kwargs)
        if operator.cast_operand or operator.casts_result:
            return self._record_with_cast(operator, given, run, stack)
        return self._record(operator, given, run, stack)

    def _record_with_cast(
        self, operator: Operator, given: dict[str, Any], run: Callable[[], Any], stack: Stack | None
    ) -> Any:
        """The cast is written down as a call of its own. The result is still that of the user's call."""
        first, recorded = len(self.calls), operator
        if operator.cast_operand:
            with self:
                given = with_operand_cast(operator, given) or given
        elif given.get("dtype") in INTEGER_TYPES:
            with self:
                floats = before_result_cast(operator, given)
            recorded, given = operator_of(_CAST), {"self": floats, "dtype": given["dtype"]}
        result = self._record(recorded, given, run, stack)
        for call in self.calls[first:]:
            call.within = None if call.operator is operator else operator.name
        return result

    def _record(
        self, operator: Operator, given: dict[str, Any], run: Callable[[], Any], stack: Stack | None
    ) -> Any:
        unusual: list[Any] = []  # the tensors that no array stands for, and the objects that no text does
        arguments = given.copy()
        for name, value in given.items():
            if type(value) not in _NO_TENSORS:
                arguments[name] = self._views(value, unusual)
        call = Call(CallKind.COMPUTED, operator, arguments, stack)
        writes = operator.writes and operator.written(given)
        if writes:
            call.written = _views_in(arguments, writes)
        if self._pending:
            self._settle(call)
        for view in call.written:
            self._before_write(view.buffer)
        if self.screening is not None and self.screening.every_operand:
            self.screening.operands(operator, given)
        try:
            result = run()
        except Exception:
            self.failed = list(call.reads())
            raise

        if operator.is_readout:
            self._read_out(call, is_bad=not cmath.isfinite(result))
            return result
        if writes and (unusual or operator.outs):  # these may have been resized, or have other memory now
            after = {name: self._views(given.get(name), unusual, given=False) for name in writes}
            call.written = _views_in(after, writes)
        if not operator.in_place:
            call.fresh = self._fresh(result, unusual)
        if call.written or call.fresh:
            self._finish(call, operator, given, unusual)
        return result

    def _views(self, value: Any, unusual: list[Any], given: bool = True) -> Any:
        if type(value) is _Tensor or isinstance(value, _Tensor):
            view = self.buffers.view(value, given)
            if view is None:
                unusual.append(value)
                return self.buffers.part(value, given)
            return view
        if type(value) is list or type(value) is tuple:
            return [item if type(item) is int else self._views(item, unusual, given) for item in value]
        if isinstance(value, SPELLED):
            return value
        unusual.append(value)
        return None

    def _fresh(self, result: Any, unusual: list[Any]) -> list[tuple[int, View]]:
        """The returned tensors whose storage is new."""
        fresh, buffers = [], self.buffers.all
        known = len(buffers)
        for position, leaf in enumerate([result] if type(result) is _Tensor else leaves(result)):
            view = self._views(leaf, unusual, False)
            if type(view) is View and view.buffer in buffers[known:]:
                fresh.append((position, view))
        return fresh

    def _finish(self, call: Call, operator: Operator, given: dict[str, Any], unusual: list[Any]) -> None:
        results = call.results
        if operator.allocates and not call.written:
            # Its contents matter only if they are read before an op sets them.
            call.kind, call.kept = CallKind.EMPTY, [self._later(view) for view in results]
            results[0].buffer.was_empty = True
        else:
            for view in results:
                view.buffer.writes[view.layout] = None
            if operator.is_collective:  # it may still be under way
                call.kind, call.kept = CallKind.KEPT, [self._later(view, hold=True) for view in results]
            elif unusual or not operator.can_repeat(given) or not runs_on_cpu(operator, given):
                call.kind = CallKind.KEPT
                call.kept = [Kept(view).take(is_binary=operator.draws_bits) for view in results]
            if self.screening is not None:
                self.screening.after(operator, given, results)
        self.calls.append(call)

    def _literal(self, tensor: Any, stack: Stack | None) -> None:
        """A tensor on a NumPy array's memory is data, and so an argument."""
        if not tensor.untyped_storage().resizable() or self.buffers.known_part(tensor):
            return
        if (view := self.buffers.view(tensor, given=False)) is not None:
            view.buffer.writes[view.layout] = None
            self.calls.append(
                Call(CallKind.LITERAL, None, {}, stack, fresh=[(0, view)], kept=[Kept(view).take()])
            )

    @internals.unobserved
    def read_out(self, tensor: Any, *, exposes: bool) -> None:
        """For the methods that the dispatcher does not see."""
        if (view := self.buffers.view(tensor)) is None:
            return
        stack = None if self.stacks is None else self.stacks.capture()
        call = Call(CallKind.READOUT, None, {"self": view}, stack)
        if view.buffer.was_empty and not view.buffer.writes and exposes:
            view.buffer.writes[view.layout] = None  # NumPy is about to fill it
            return
        self._settle(call)
        self._read_out(call, is_bad=any_bad([view]))
        if exposes and view.buffer.device.type == "cpu":
            self._before_write(view.buffer)
            view.buffer.writes[view.layout] = None
            self.calls.append(
                Call(CallKind.EXPOSED, None, call.arguments, stack, [view], (), [self._later(view)])
            )

    def _read_out(self, call: Call, *, is_bad: bool) -> None:
        """A bad value is kept, since it is an error even if the replay gives another."""
        call.kind = CallKind.READOUT
        self.calls.append(call)
        if is_bad:
            self.read_out_bad = True
            call.kept = [Kept(view).take() for view in call.reads()]

    def watch_if_shared(self, view: View) -> None:
        """NumPy may already have an argument's memory. Only a copy shows a write through that."""
        buffer, storage = view.buffer, view.buffer.given
        if storage is None or buffer.device.type != "cpu" or storage.resizable():
            return
        if buffer.before is None and storage.nbytes() <= self._room_for_shared:
            self._room_for_shared -= storage.nbytes()
            self._before_write(buffer)
        if buffer.before is not None:
            self._shared.append(view)

    def _before_write(self, buffer: Buffer) -> None:
        if buffer.given is not None and buffer.before is None:
            buffer.before = buffer.given.clone()

    # A value that is written behind the dispatcher's back is taken when it is next used.

    def _later(self, view: View, *, hold: bool = False) -> Kept:
        kept = Kept(view, view.buffer.storage() if hold else None)
        view.buffer.pending = [*(view.buffer.pending or ()), kept]
        self._pending.add(view.buffer)
        return kept

    def _settle(self, call: Call) -> None:
        for view in call.reads():
            if view.buffer.pending:
                self.take_pending(view)
        for view in call.written:
            if view.buffer.pending:
                is_garbage = view.buffer.was_empty and not view.buffer.writes
                self.take_pending(view, discard=is_garbage)

    def take_pending(self, view: View, *, discard: bool = False) -> None:
        buffer, waiting = view.buffer, []
        for kept in buffer.pending or ():
            if not discard and kept.view.layout.overlaps(view.layout):
                kept.take()
            elif not discard:
                waiting.append(kept)
        buffer.pending = waiting or None
        if not waiting:
            self._pending.discard(buffer)

    @internals.unobserved
    def close(self) -> None:
        """Takes what is still pending, but for memory that was never set."""
        if self.stacks is not None:
            self.stacks.label_nodes()
        for buffer, layout, *_ in self._shared:
            if buffer.has_changed(layout):
                buffer.writes[layout] = None
        for buffer in self._pending:
            if buffer.writes or not buffer.was_empty:
                for kept in buffer.pending or ():
                    kept.take()
                buffer.pending = None


def active_recorder() -> CallRecorder | None:
    return next((mode for mode in reversed(internals.active_modes()) if isinstance(mode, CallRecorder)), None)


def _views_in(arguments: dict[str, Any], names: Sequence[str]) -> list[View]:
    if len(names) == 1 and type(only := arguments.get(names[0])) is View:
        return [only]
    return [leaf for name in names for leaf in leaves(arguments.get(name)) if type(leaf) is View]


def _is_nested(value: Any) -> bool:
    """These have kernels of their own for ops that are otherwise composite."""
    return isinstance(value, _Tensor) and value.is_nested
