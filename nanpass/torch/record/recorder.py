"""Writes down each operator call of an eager run, and changes none."""

import cmath
from collections.abc import Sequence
from typing import Any

import torch

from nanpass.torch import internals
from nanpass.torch.operators import Operator, leaves, operator_of
from nanpass.torch.record.calls import Call, CallKind
from nanpass.torch.record.memory import Buffer, Buffers, Kept, View
from nanpass.torch.record.screening import Screening, any_bad
from nanpass.torch.record.stacks import Stack, Stacks

_Tensor = torch.Tensor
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

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if types and any(map(internals.dispatches_itself, types)):
            return NotImplemented  # the subclass goes first, and its own calls come here
        operator, kwargs = operator_of(func), kwargs or {}
        if operator.composite is not None and not any(map(_is_nested, leaves([*args]))):
            with self:
                return operator.composite(*args, **kwargs)
        if operator.is_view:
            if self.stacks is not None and args and getattr(args[0], "requires_grad", False):
                self.stacks.capture()  # its derivative will ask for this line
            return func(*args, **kwargs)
        stack = None if self.stacks is None else self.stacks.capture()
        if operator.is_literal:
            self._literal(args[0], stack)
            return func(*args, **kwargs)
        return self._record(operator, args, kwargs, stack)

    def _record(self, operator: Operator, args: Any, kwargs: Any, stack: Stack | None) -> Any:
        given = operator.bind(args, kwargs)
        unusual: list[Any] = []  # the tensors that no array stands for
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
            result = operator.overload(*args, **kwargs)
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
        return value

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
            elif unusual or not operator.can_repeat(given):
                call.kind = CallKind.KEPT
                call.kept = [Kept(view).take(is_binary=operator.draws_bits) for view in results]
            if self.screening is not None:
                self.screening.after(operator, given, results)
        self.calls.append(call)

    def _literal(self, tensor: Any, stack: Stack | None) -> None:
        """A tensor on a NumPy array's memory is data, and so an argument."""
        if not tensor.untyped_storage().resizable() or self.buffers.knows(tensor):
            return
        if (view := self.buffers.view(tensor, given=False)) is not None:
            view.buffer.writes[view.layout] = None
            self.calls.append(
                Call(CallKind.LITERAL, None, {}, stack, fresh=[(0, view)], kept=[Kept(view).take()])
            )

    def read_out(self, tensor: Any, *, exposes: bool) -> None:
        """For `tolist` and `numpy`, which the dispatcher does not see."""
        if (view := self.buffers.view(tensor)) is None:
            return
        stack = None if self.stacks is None else self.stacks.capture()
        call = Call(CallKind.READOUT, None, {"self": view}, stack)
        if view.buffer.was_empty and not view.buffer.writes and exposes:
            return  # NumPy is about to fill it
        self._settle(call)
        self._read_out(call, is_bad=any_bad([view]))
        if exposes and view.buffer.device.type == "cpu":
            self._before_write(view.buffer)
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

    def close(self) -> None:
        """Takes what is still pending, but for memory that was never set."""
        for buffer in self._pending:
            if buffer.writes or not buffer.was_empty:
                for kept in buffer.pending or ():
                    kept.take()
                buffer.pending = None


def _views_in(arguments: dict[str, Any], names: Sequence[str]) -> list[View]:
    if len(names) == 1 and type(only := arguments.get(names[0])) is View:
        return [only]
    return [leaf for name in names for leaf in leaves(arguments.get(name)) if type(leaf) is View]


def _is_nested(value: Any) -> bool:
    """These have kernels of their own for ops that are otherwise composite."""
    return isinstance(value, _Tensor) and value.is_nested
