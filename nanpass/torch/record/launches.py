"""Records one launch of a Triton kernel. On CPU tensors, it also runs the kernel."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from nanpass.errors import UnsupportedError, warn_user
from nanpass.ir import metadata
from nanpass.ir.triton.launches import grid_sizes
from nanpass.ir.triton.pointers import Access
from nanpass.origins.kinds import Severity
from nanpass.semantics.problems import Problem
from nanpass.torch import internals
from nanpass.torch.arrays import INTEGER_TYPES, copy_elements, copy_of, to_tensor
from nanpass.torch.record.calls import Call, CallKind
from nanpass.torch.record.memory import Buffer, Layout, View
from nanpass.torch.record.recorder import CallRecorder
from nanpass.torch.triton import frontend
from nanpass.torch.triton.launches import Kernel, Launch


def warn_unseen(kernel: str, reason: str) -> None:
    warn_user(f"nanpass may miss what the kernel `{kernel}` writes: {reason}")


class Launching:
    def __init__(self, recorder: CallRecorder, binding: frontend.Binding, kernel: Kernel, grid: Any) -> None:
        self._recorder, self._kernel, given = recorder, kernel, [*enumerate(binding.arguments())]
        self._values = [it if torch.is_tensor(it) else kernel.scalar(at, it) for at, (_, it, _) in given]
        self._nan_padded = tuple(at for at, argument in given if argument.pads_with_nan)
        self.grid = grid_sizes(grid(binding.named) if callable(grid) else grid)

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
        for view, array in zip(call.written, written):  # as on a GPU, no tensor's version changes
            copy_elements(view.now(), to_tensor(array))
        if (screening := self._recorder.screening) is not None:
            failing = {Severity.ERROR, *[Severity.WARNING] * screening.every_operand}
            if failing & severities or any(_may_be_unset(_whole(view.buffer)) for view in call.written):
                screening.summaries.doubt()

    def run_on_device(self, run: Callable[[], Any], *, is_timed: bool) -> Any:
        if (call := self._call()) is None:
            warn_unseen(self._kernel.name, "one of its tensors has no plain elements")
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
            frames = [it for it in stack.frames if not it[0].co_filename.startswith(frontend.RUNTIME_FOLDER)]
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
            is_trusted = trusts_contents and Access.LOAD in access
            if buffer.was_empty and buffer.unwritten is None and not is_trusted:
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
    storage: Any = buffer.storage()
    return View(buffer, Layout.flat(torch.uint8, 0, storage.nbytes()))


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
