"""Records a launch of a Triton kernel, which the dispatcher does not see. On CPU tensors, it also runs it."""

import operator
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch

from nanpass.errors import InputError, UnsupportedError, warn_user
from nanpass.ir import metadata
from nanpass.ir.triton.pointers import Access
from nanpass.origins.kinds import Severity
from nanpass.semantics.problems import Problem
from nanpass.torch import internals
from nanpass.torch.arrays import INTEGER_TYPES, copy_elements, copy_of, to_tensor
from nanpass.torch.cleanup import cleans_up, defer, wrapping
from nanpass.torch.record.calls import Call, CallKind
from nanpass.torch.record.memory import Buffer, Layout, View
from nanpass.torch.record.recorder import CallRecorder, active_recorder
from nanpass.torch.triton import internals as triton
from nanpass.torch.triton.launches import Kernel, Launch

_Method = Callable[..., Any]
_kernels: WeakKeyDictionary[Any, dict[str, Kernel | str]] = WeakKeyDictionary()
"""By a kernel's Python function and a binding's key. Text says why there is no TTIR."""


class _Timing(threading.local):
    recorder: CallRecorder | None = None
    """Until the first of the launches by which the autotuner times a configuration."""


_timing = _Timing()


def _recorder() -> CallRecorder | None:
    return None if internals.is_tracing() else active_recorder()


def runs_here(args: Sequence[Any]) -> bool:
    """Whether nanpass runs the kernel, since Triton cannot."""
    tensors = [*triton.tensors_in(args)]
    return bool(tensors) and all(torch.is_tensor(it) and it.device.type == "cpu" for it in tensors)


def _launching(run: _Method) -> _Method:
    @internals.never_compiled
    def launch(kernel: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        usual = partial(run, kernel, *args, grid=grid, warmup=warmup, **kwargs)
        timing, _timing.recorder = _timing.recorder, None
        if warmup or (recorder := timing or _recorder()) is None:
            return usual()
        if runs_here([*args, *kwargs.values()]):
            for hook in kernel.pre_run_hooks:
                hook(*args, **kwargs)
            binding = triton.Binding.of(kernel, args, kwargs)
            return _Launching(recorder, binding, _kernel(binding, tries_again=True), grid).run_here()
        try:
            binding = triton.Binding.of(kernel, args, kwargs)
            launching = _Launching(recorder, binding, _kernel(binding, tries_again=False), grid)
        except Exception as error:  # a kernel that Triton can run must not fail for nanpass's sake
            _warn_unseen(kernel.fn.__name__, _reason(error))
            return usual()
        # The user's function for the grid is called once, as it would be.
        return launching.run_on_device(partial(usual, grid=launching.grid), is_timed=timing is not None)

    return launch


def _warn_unseen(kernel: str, reason: str) -> None:
    warn_user(f"nanpass may miss what the kernel `{kernel}` writes: {reason}")


def _kernel(binding: triton.Binding, *, tries_again: bool) -> Kernel:
    known, key = _kernels.setdefault(binding.kernel.fn, {}), binding.key()
    if isinstance(kernel := known.get(key), Kernel):
        return kernel
    if kernel is not None and not tries_again:
        raise UnsupportedError(kernel)
    try:
        known[key] = kernel = Kernel(binding.ttir(), [name for name, _, _ in binding.arguments()])
    except Exception as error:
        known[key] = _reason(error)
        raise
    return kernel


def _reason(error: Exception) -> str:
    return str(error).strip().rpartition("\n")[2] or type(error).__name__


def _sizes(grid: Any, binding: triton.Binding) -> tuple[int, ...]:
    sizes = tuple(map(operator.index, grid(binding.named) if callable(grid) else grid))[:3]
    if not sizes or min(sizes) < 0:
        raise InputError(f"a grid has one to three sizes, none of them negative; got {sizes}")
    return sizes


class _Launching:
    def __init__(self, recorder: CallRecorder, binding: triton.Binding, kernel: Kernel, grid: Any) -> None:
        self._recorder, self._kernel, given = recorder, kernel, [*enumerate(binding.arguments())]
        self._values = [it if torch.is_tensor(it) else kernel.scalar(at, it) for at, (_, it, _) in given]
        self._nan_padded = tuple(at for at, argument in given if argument.pads_with_nan)
        self.grid = _sizes(grid, binding)

    @internals.unobserved
    def run_here(self) -> None:
        if (obstacle := self._kernel.obstacle) is not None or (call := self._call()) is None:
            reason = obstacle or "one of its tensors has no plain elements"
            raise UnsupportedError(f"the kernel `{self._kernel.name}` cannot run on CPU tensors: {reason}")
        arguments = call.arguments["arguments"]
        unset = [at for at in self._kernel.written if _may_be_unset(arguments[at])]
        self._prepare(call, trusts_contents=False)
        arrays = [copy_of(it.layout.on(it.buffer.storage())) if type(it) is View else it for it in arguments]
        written, severities = call.launch.run(arrays, unset, prints=True)
        self._finish(call)
        for view, array in zip(call.written, written):
            copy_elements(
                view.now(), to_tensor(array)
            )  # like a kernel, this leaves the tensor's version alone
        if (screening := self._recorder.screening) is not None:
            is_found = Severity.ERROR in severities or (
                Severity.WARNING in severities and screening.every_operand
            )
            if is_found or any(_may_be_unset(_whole(view.buffer)) for view in call.written):
                screening.summaries.doubt()

    def run_on_device(self, run: Callable[[], Any], *, is_timed: bool) -> Any:
        if (call := self._call()) is None:
            _warn_unseen(self._kernel.name, "one of its tensors has no plain elements")
            return run()
        internals.unobserved(self._prepare)(call, trusts_contents=True)
        if is_timed:
            return run()
        self._screen(call)
        result = run()
        self._finish(call)
        if (obstacle := self._kernel.obstacle) is not None:
            warn_user(f"nanpass cannot look inside the kernel `{self._kernel.name}`: {obstacle}")
            call.arguments = {"arguments": self._loaded(call)}
            call.words = {metadata.NAME: self._kernel.name, metadata.MESSAGE: "this kernel gives {value}"}
            internals.unobserved(self._recorder.keep)(call)
        return result

    @internals.unobserved
    def _call(self) -> Call | None:
        recorder, kernel = self._recorder, self._kernel
        stack = recorder.stack_for(None, self._values)
        if stack is not None:
            frames = [it for it in stack.frames if not it[0].co_filename.startswith(triton.RUNTIME_FOLDER)]
            stack = stack._replace(frames=frames)
        arguments: list[Any] = []
        for value in self._values:
            if not torch.is_tensor(value):
                arguments.append(value)
            elif (view := recorder.buffers.view(value)) is not None:
                arguments.append(View(view.buffer, view.layout))
            else:
                return None
        launch = Launch(kernel, self.grid, _places(arguments, kernel.written), self._nan_padded)
        written = [arguments[at] for at in kernel.written]
        return Call(CallKind.LAUNCH, None, {"arguments": arguments}, stack, written, launch=launch)

    def _loaded(self, call: Call) -> list[View]:
        pairs = zip(call.arguments["arguments"], self._kernel.accesses)
        return [view for view, access in pairs if access & (Access.LOAD | Access.ATOMIC)]

    def _prepare(self, call: Call, *, trusts_contents: bool) -> None:
        """On a GPU, an extension may have filled the `torch.empty` that a kernel reads and writes."""
        by_buffer: dict[Buffer, Access] = {}
        for view, access in zip(call.arguments["arguments"], self._kernel.accesses):
            if access:
                by_buffer[view.buffer] = by_buffer.get(view.buffer, Access.NONE) | access
        for view in call.written:
            buffer, access = view.buffer, by_buffer[view.buffer]
            if (
                buffer.was_empty
                and buffer.unwritten is None
                and not (trusts_contents and Access.LOAD in access)
            ):
                buffer.unwritten = _unwritten_words(self._kernel.name, access)
                if not buffer.writes:
                    self._recorder.take_pending(view, discard=True)
        self._recorder.prepare(call)

    @internals.unobserved
    def _screen(self, call: Call) -> None:
        """What goes in is looked at, since the kernel may turn it finite."""
        if (screening := self._recorder.screening) is not None:
            gives_integers = any(view.layout.dtype in INTEGER_TYPES for view in call.written)
            screening.before_unseen(self._loaded(call), gives_integers=gives_integers)

    def _finish(self, call: Call) -> None:
        for view in call.written:
            view.buffer.writes[view.layout] = None
        self._recorder.calls.append(call)
        if (screening := self._recorder.screening) is not None and screening.excuses is not None:
            screening.excuses.use(self._loaded(call))
            screening.excuses.withdraw(call.written)


def _may_be_unset(view: View) -> bool:
    return view.buffer.was_empty and not any(part.contains(view.layout) for part in view.buffer.writes)


def _whole(buffer: Buffer) -> View:
    return View(buffer, Layout.flat(torch.uint8, 0, buffer.storage().nbytes()))  # type: ignore[union-attr]


def _unwritten_words(kernel: str, access: Access) -> Mapping[str, str]:
    if access is not Access.STORE:
        return {}
    message = f"an element of this tensor is used, and no program of `{kernel}` has written it"
    return {metadata.MESSAGE: message, metadata.PROBLEM: Problem.NOT_STORED}


def _places(arguments: Sequence[Any], written: Sequence[int]) -> tuple[tuple[int, ...], ...]:
    """Tensors share a memory where one may see what is written through another."""
    views = {at: it for at, it in enumerate(arguments) if type(it) is View}
    memory = {at: at for at in views}
    for one in written:
        for other, view in views.items():
            if view.buffer is views[one].buffer and view.layout.overlaps(views[one].layout):
                memory = {at: memory[one] if it == memory[other] else it for at, it in memory.items()}
    places: list[tuple[int, ...]] = [() for _ in arguments]
    for at, view in views.items():
        first = min(views[other].layout.span[0] for other in views if memory[other] == memory[at])
        places[at] = (memory[at], view.layout.span[0] - first, *view.layout.strides)
    return tuple(places)


def _tuning(run: _Method) -> _Method:
    @internals.never_compiled
    def tune(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        if _recorder() is not None and runs_here([*args, *kwargs.values()]):
            return triton.run_untuned(run, tuner, args, kwargs)
        return run(tuner, *args, **kwargs)

    return tune


def _timing_unseen(bench: _Method) -> _Method:
    """Its launches are no part of the step, but they do overwrite the tensors, which are saved first."""

    @cleans_up
    def timed(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        if (recorder := _recorder()) is not None:
            defer(setattr, _timing, "recorder", None)
            _timing.recorder = recorder
            recorder.turn_off()
        return bench(tuner, *args, **kwargs)

    return timed


def _refusing(run: _Method) -> _Method:
    def interpret(*args: Any, **kwargs: Any) -> Any:
        if _recorder() is not None:
            raise UnsupportedError(
                "nanpass cannot follow a kernel under TRITON_INTERPRET. Unset it: nanpass runs a kernel on "
                "CPU tensors itself"
            )
        return run(*args, **kwargs)

    return interpret


LAUNCHES = [
    wrapping(*triton.LAUNCH, _launching),
    wrapping(*triton.TUNE, _tuning),
    wrapping(*triton.TIME, _timing_unseen),
    wrapping(*triton.INTERPRET, _refusing),
]
