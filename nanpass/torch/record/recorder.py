"""Writes down each operator call of an eager run, and changes none."""

import cmath
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from threading import get_ident
from types import CodeType
from typing import Any

import torch

from nanpass.torch import internals
from nanpass.torch.arrays import INTEGER_TYPES
from nanpass.torch.cpu_kernels import runs_on_cpu
from nanpass.torch.free_memory import free_bytes_on
from nanpass.torch.operators import Operator, leaves, operator_of
from nanpass.torch.record.calls import Call, CallKind
from nanpass.torch.record.casts import before_result_cast, with_operand_cast
from nanpass.torch.record.memory import Buffer, Buffers, Kept, Pending, View
from nanpass.torch.record.scans import any_bad
from nanpass.torch.record.screening import Screening
from nanpass.torch.record.stacks import Stack, Stacks
from nanpass.torch.stored_calls import SPELLED
from nanpass.torch.triton.custom_ops import launches_kernel

_Tensor, _is_grad_enabled = torch.Tensor, torch.is_grad_enabled
_MOST_SHARED_BYTES = 64 << 20
_BYTES_BETWEEN_LOOKS = 128 << 20
_CAST = torch.ops.aten._to_copy.default
_NO_TENSORS = frozenset([int, float, bool, str, type(None), torch.dtype, torch.device])


class Listener:
    """Is told of a run as it goes on."""

    def before_op(self, operator: Operator | None, args: Sequence[Any], stack: Stack) -> bool:
        """True if it has restarted the recorder. A compiled graph has no operator."""
        return False

    def before_write(self, view: View, stack: Stack | None, copy: Any) -> None:
        """`copy` is of the storage as it is now, if the recorder has just taken one."""

    def on_collective(self, arguments: Mapping[str, Any]) -> None: ...

    def before_optimizer(self, optimizer: Any, closure: Any) -> Any:
        """Gives the closure that the optimizer is to call."""
        return closure

    def after_optimizer(self, optimizer: Any) -> None: ...

    def before_scaler(self, scaler: Any) -> None: ...

    def after_scaler(self, optimizer: Any) -> None:
        """A `GradScaler` has made the optimizer's step, or skipped it."""


class CallRecorder(internals.DispatchMode):
    def __init__(
        self,
        stacks: Stacks | None = None,
        screening: Screening | None = None,
        listener: Listener | None = None,
    ) -> None:
        super().__init__()
        self.listener = listener
        self.restart(stacks, screening)

    def restart(self, stacks: Stacks | None, screening: Screening | None) -> None:
        """Forgets the run so far."""
        self.stacks, self.screening = stacks, screening
        self.buffers = Buffers()
        self.calls: list[Call] = []
        self.failed: list[View] = []
        """The operands of the last call that raised."""
        self.bad_readouts: list[View] = []
        """What has given Python a NaN or an inf."""
        self.looks: list[tuple[int, Call]] = []
        """The calls that read tensors and give none, such as `torch.equal`. Each is after so many `calls`."""
        self.optimizers: dict[int, Any] = {}
        self.nan_settings: list[str] = []
        """The keys of the groups of those that were NaN as they stepped."""
        self.has_scaled = False
        """Whether a `GradScaler` has scaled a loss."""
        self.copied_bytes = 0
        self.is_whole = True
        """False once it has let go of values that a replay would need."""
        self._next_look = _BYTES_BETWEEN_LOOKS
        self._pending: set[Buffer] = set()
        self._shared: list[View] = []
        self._room_for_shared = _MOST_SHARED_BYTES

    def note_optimizer(self, optimizer: Any) -> None:
        """It is about to step. A schedule may change its settings before there is a report."""
        self.optimizers[id(optimizer)] = optimizer
        for group in optimizer.param_groups:
            self.nan_settings += (
                key for key, it in group.items() if isinstance(it, float) and math.isnan(it)
            )

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        operator, stacks = operator_of(func), self.stacks
        if operator.is_plain_view and not types and not kwargs:
            if (
                stacks is not None
                and args
                and _is_grad_enabled()
                and getattr(args[0], "requires_grad", False)
            ):
                stacks.capture(1)  # its derivative will ask for this line
            result = func(*args) if operator.writes else operator.run(*args)
        elif internals.is_tracing():
            return func(*args, **(kwargs or {}))
        elif types and any(map(internals.dispatches_itself, types)):
            return NotImplemented  # the subclass goes first, and its own calls come here
        else:
            result = self._dispatch(operator, func, args, kwargs or {})
        if stacks is not None and stacks.thread != get_ident():
            stacks.note_result(result)
        return result

    def _dispatch(self, operator: Operator, func: Any, args: Any, kwargs: Any) -> Any:
        if operator.composite is not None and not any(map(_is_nested, leaves([*args]))):
            for tensor in kwargs["out"] if operator.unshards else ():
                self.buffers.renew(tensor)
            with self:
                return operator.composite(*args, **kwargs)
        if operator.is_view:
            if self.stacks is not None and args and getattr(args[0], "requires_grad", False):
                self.stacks.capture()  # its derivative will ask for this line
            if operator.variant == "dtype" and self.screening is not None and self.screening.every_operand:
                self.screening.summaries.scan(args[0])  # its bits will be read as other numbers
            return func(*args, **kwargs)
        if self._pending and operator.name == "aten.copy_" and self._ends_collective(*args[:2]):
            return func(*args, **kwargs)
        if operator.name == "higher_order.cond":
            with self:
                return (args[1] if args[0] else args[2])(*args[3])
        if operator.python_bodies and (body := _launching_body(operator, args)) is not None:
            with self:
                return body(*args, **kwargs)
        stack = self.stack_for(operator, args)
        if operator.is_literal:
            self._literal(args[0], stack)
            return func(*args, **kwargs)
        if operator.base == "mul" and stack is not None and _is_scaling(stack):
            self.has_scaled = True
        given, run = operator.bind(args, kwargs), partial(operator.run, *args, **kwargs)
        if operator.is_collective and self.listener is not None:
            self.listener.on_collective(given)
        if operator.cast_operand or operator.casts_result:
            return self._record_with_cast(operator, given, run, stack)
        return self._record(operator, given, run, stack)

    def _ends_collective(self, target: Any, source: Any) -> bool:
        """As it is waited for, one of Gloo's copies its result from memory of its own."""
        view = self.buffers.known_part(target)
        is_awaited = view is not None and view.buffer.in_transit and bool(view.buffer.pending)
        return is_awaited and torch.is_tensor(source) and self.buffers.known_part(source) is None

    def stack_for(self, operator: Operator | None, args: Sequence[Any]) -> Stack | None:
        if self.stacks is None:
            return None
        stack = self.stacks.capture(3)
        if self.listener is not None and self.listener.before_op(operator, args, stack):
            return self.stacks.capture(3)
        return stack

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
            if type(value) is _Tensor and (view := self.buffers.view(value)) is not None:
                arguments[name] = view
            elif type(value) not in _NO_TENSORS:
                arguments[name] = self._views(value, unusual)
        call = Call(CallKind.COMPUTED, operator, arguments, stack)
        writes = operator.writes and operator.written(given)
        if writes:
            call.written = _views_in(arguments, writes)
        if self._pending or writes:
            self.prepare(call)
        screening, afterwards = self.screening, None
        if screening is not None and (screening.every_operand or screening.excuses):
            afterwards = screening.before(call, given)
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
        elif self.screening is None and any(call.reads()):
            self.looks.append((len(self.calls), call))
        if afterwards is not None:
            afterwards()
        return result

    def prepare(self, call: Call) -> None:
        """Takes the values that the call is about to overwrite, or is the first to read."""
        if self._pending:
            self._settle(call)
        for view in call.written:
            self._before_write(view, call.stack)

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
        if type(result) is _Tensor and (view := self.buffers.view(result, False)) is not None:
            return [(0, view)] if len(buffers) > known else []
        for position, leaf in enumerate(leaves(result)):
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
                for view in call.written:
                    view.buffer.in_transit = True
            elif unusual or not operator.can_repeat(given) or not runs_on_cpu(operator, given):
                self.keep(call, is_binary=operator.draws_bits)
            if self.screening is not None:
                self.screening.after(call, given, results)
        self.calls.append(call)

    def keep(self, call: Call, *, is_binary: bool = False) -> None:
        """It has run, and cannot run again."""
        call.kind = CallKind.KEPT
        call.kept = [self._take(Kept(view), is_binary=is_binary) for view in call.results]

    def _literal(self, tensor: Any, stack: Stack | None) -> None:
        """A tensor on a NumPy array's memory is data, and so an argument."""
        if not tensor.untyped_storage().resizable() or self.buffers.known_part(tensor):
            return
        if (view := self.buffers.view(tensor, given=False)) is not None:
            view.buffer.writes[view.layout] = None
            kept = Kept(view).take()
            self.copied_bytes += kept.nbytes
            self.calls.append(Call(CallKind.LITERAL, None, {}, stack, fresh=[(0, view)], kept=[kept]))
            if self.screening is not None and self.screening.excuses is not None:
                self.screening.excuses.literal(view)

    @internals.unobserved
    def read_out(self, tensor: Any, *, exposes: bool) -> None:
        """For the methods that the dispatcher does not see."""
        if internals.is_tracing() or (view := self.buffers.view(tensor)) is None:
            return
        stack = None if self.stacks is None else self.stacks.capture()
        call = Call(CallKind.READOUT, None, {"self": view}, stack)
        if view.buffer.was_empty and not view.buffer.writes and exposes:
            view.buffer.writes[view.layout] = None  # NumPy is about to fill it
            return
        self._settle(call)
        self._read_out(call, is_bad=any_bad([view]))
        if exposes and view.buffer.device.type == "cpu":
            self._before_write(view, stack)
            view.buffer.writes[view.layout] = None
            if self.screening is not None and self.screening.excuses is not None:
                self.screening.excuses.withdraw([view])
            self.calls.append(
                Call(CallKind.EXPOSED, None, call.arguments, stack, [view], (), [self._later(view)])
            )

    def _read_out(self, call: Call, *, is_bad: bool) -> None:
        """A bad value is kept, since it is an error even if the replay gives another."""
        call.kind = CallKind.READOUT
        self.calls.append(call)
        if self.screening is not None and self.screening.excuses is not None:
            self.screening.excuses.use(list(call.reads()))
        if is_bad:
            self.bad_readouts += call.reads()
            call.kept = [Kept(view).take() for view in call.reads()]

    def watch_if_shared(self, view: View) -> None:
        """NumPy may already have an argument's memory. Only a copy shows a write through that."""
        buffer, storage = view.buffer, view.buffer.given
        if storage is None or buffer.device.type != "cpu" or storage.resizable():
            return
        if buffer.before is None and storage.nbytes() <= self._room_for_shared:
            self._room_for_shared -= storage.nbytes()
            buffer.before = storage.clone()
        if buffer.before is not None:
            self._shared.append(view)

    def _before_write(self, view: View, stack: Stack | None) -> None:
        buffer, copy = view.buffer, None
        if buffer.given is not None and buffer.before is None:
            copy = buffer.before = buffer.given.clone()
            self.copied_bytes += copy.nbytes()
        if self.listener is not None:
            self.listener.before_write(view, stack, copy)

    def _take(self, kept: Kept, *, is_binary: bool = False) -> Kept:
        """It gives up once it holds more than is still free: the run itself must not go short."""
        if self.is_whole:
            self.copied_bytes += kept.take(is_binary=is_binary).nbytes
        if self.is_whole and self.copied_bytes > self._next_look:
            self._next_look = self.copied_bytes + _BYTES_BETWEEN_LOOKS
            self.is_whole = self.copied_bytes < free_bytes_on(kept.view.buffer.device)
            for call in () if self.is_whole else self.calls:
                call.kept = () if call.kind is CallKind.KEPT else call.kept
        kept.holder = None
        return kept

    # A value that is written behind the dispatcher's back is taken when it is next used.

    def _later(self, view: View, *, hold: bool = False) -> Kept:
        kept = Kept(view, view.buffer.storage() if hold else None)
        if view.buffer.pending is None:
            view.buffer.pending = Pending()
        view.buffer.pending.add(kept)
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
        if (pending := view.buffer.pending) is None:
            return
        for kept in () if discard else pending.take_out(view.layout):
            self._take(kept)
        if discard or not pending:
            view.buffer.pending = None
            self._pending.discard(view.buffer)

    @property
    def awaits_collective(self) -> bool:
        """Whether one may still be writing its result."""
        return any(buffer.in_transit and buffer.pending for buffer in self._pending)

    @internals.unobserved
    def close(self) -> None:
        """Takes what is still pending, but for memory that was never set. The run may go on after this."""
        if self.stacks is not None:
            self.stacks.label_nodes()
        for buffer, layout, *_ in self._shared:
            if buffer.has_changed(layout):
                buffer.writes[layout] = None
        for buffer in self._pending:
            if buffer.writes or not buffer.was_empty:
                for kept in buffer.pending or ():
                    self._take(kept)
                buffer.pending = None


def _is_scaling(stack: Stack) -> bool:
    code = stack.frames[0][0] if stack.frames else None
    return (
        isinstance(code, CodeType) and code.co_name == "scale" and code.co_filename.endswith("grad_scaler.py")
    )


def _launching_body(operator: Operator, args: Sequence[Any]) -> Callable[..., Any] | None:
    """Of a custom operator: its Python, if that launches a Triton kernel."""
    devices = (leaf.device.type for leaf in leaves([*args]) if isinstance(leaf, _Tensor))
    body = operator.python_bodies.get(next(devices, None)) or operator.python_bodies.get(None)
    return body if body is not None and launches_kernel(body) else None


def active_recorder() -> CallRecorder | None:
    return next((mode for mode in reversed(internals.active_modes()) if isinstance(mode, CallRecorder)), None)


def _views_in(arguments: dict[str, Any], names: Sequence[str]) -> list[View]:
    if len(names) == 1 and type(only := arguments.get(names[0])) is View:
        return [only]
    return [leaf for name in names for leaf in leaves(arguments.get(name)) if type(leaf) is View]


def _is_nested(value: Any) -> bool:
    """These have kernels of their own for ops that are otherwise composite."""
    return isinstance(value, _Tensor) and value.is_nested


class ExpandingRecorder(CallRecorder):
    """For decompositions and compiled graphs, which are written partly in `torch.ops.prims`."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (in_aten := internals.primitive_kernel(func)) is None or operator_of(func).draws_from_seed:
            return super().__torch_dispatch__(func, types, args, kwargs)
        with self:
            return in_aten(*args, **(kwargs or {}))
