"""Makes the recorded calls again on PyTorch's own tensors, in about the memory that the run took."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from nanpass.errors import UnsupportedError
from nanpass.torch import internals
from nanpass.torch.arrays import copy_elements, copy_of, to_tensor
from nanpass.torch.operators import leaves
from nanpass.torch.record.calls import Call, CallKind
from nanpass.torch.record.memory import Buffer, View


class Rerun:
    """To be used `unobserved`. It writes to none of the user's tensors."""

    def __init__(self, calls: Sequence[Call]) -> None:
        self._calls = calls
        self._storages: dict[Buffer, Any] = {}

    def __iter__(self) -> Iterator[Call]:
        """Each call, for the caller to `run`. Memory is freed after its last use."""
        last = {view.buffer: call for call in self._calls for view in (*call.reads(), *call.results)}
        for call in self._calls:
            yield call
            for view in (*call.reads(), *call.results):
                if last[view.buffer] is call:
                    self._storages.pop(view.buffer, None)

    def tensor(self, view: View) -> Any:
        buffer = view.buffer
        if buffer not in self._storages and buffer.given is None:
            self._storages[buffer] = torch.UntypedStorage(0, device=buffer.device)
        elif buffer not in self._storages:
            self._storages[buffer] = buffer.given if buffer.before is None else buffer.before.clone()
        storage = self._storages[buffer]
        if storage is not buffer.given and storage.nbytes() < view.layout.span[1]:
            storage.resize_(view.layout.span[1])
        return view.on(storage)

    def arguments(self, value: Any) -> Any:
        if type(value) is list:
            return [self.arguments(item) for item in value]
        return self.tensor(value) if type(value) is View else value

    def set(self, view: View, value: Any, *, adopts: bool = False) -> None:
        """With `adopts`, nothing else writes the value's memory."""
        layout = value.dtype, value.shape, value.stride(), value.storage_offset()
        if adopts and view.buffer not in self._storages and layout == view.layout:
            self._storages[view.buffer] = value.untyped_storage()
        else:
            copy_elements(self.tensor(View(view.buffer, view.layout)), value)

    def run(self, call: Call) -> None:
        if call.kind is CallKind.COMPUTED:
            assert call.operator is not None
            args, kwargs = call.operator.unbind(
                {name: self.arguments(it) for name, it in call.arguments.items()}
            )
            returned = [*leaves(internals.call_plainly(call.operator.overload, *args, **kwargs))]
            for position, view in call.fresh:
                self.set(view, returned[position], adopts=True)
        elif call.kind is CallKind.LAUNCH:
            values = self.arguments(call.arguments["arguments"])
            outcome = call.launch.run([copy_of(it) if torch.is_tensor(it) else it for it in values])
            for view, array in zip(call.written, outcome.written):
                self.set(view, to_tensor(array))
        elif call.kind is CallKind.SAME:
            self.set(call.results[0], self.tensor(next(call.reads())))
        elif call.kind is CallKind.COMPILED:
            raise UnsupportedError("a compiled graph has not been taken apart")
        elif call.kind is not CallKind.READOUT:
            for kept in call.kept:
                if (value := kept.tensor) is not None:
                    self.set(kept.view, value)
