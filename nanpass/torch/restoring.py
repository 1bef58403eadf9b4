"""Puts the caller's tensors back as they were before `explain` ran the function on them."""

from collections.abc import Sequence
from typing import Any

import torch

from nanpass.torch import internals
from nanpass.torch.arrays import copy_elements
from nanpass.torch.record.objects import contents, is_initialised_tensor
from nanpass.torch.record.recording import Recording


class _Saved:
    """All about a tensor but its elements, of which the recorder takes a copy before it lets them change."""

    def __init__(self, tensor: Any) -> None:
        self.tensor, self.alias = tensor, tensor.detach()
        self.version = internals.version_of(tensor)
        self.is_leaf, self.requires_grad = tensor.is_leaf, tensor.requires_grad
        self.grad = tensor.grad if tensor.is_leaf else None

    def restore(self, recording: Recording) -> None:
        tensor, buffers = self.tensor, recording.recorder.buffers
        was = buffers.part(self.alias)
        if was is not None and was.buffer.has_changed(was.layout):  # else it may even be read-only
            copy_elements(was.layout.on(was.buffer.given), was.layout.on(was.buffer.before))
        if was is not None and buffers.part(tensor) != was:
            tensor.data = self.alias
        if self.is_leaf and not tensor.is_leaf and internals.base_of(tensor) is tensor:
            tensor.detach_()
        if self.is_leaf and tensor.is_leaf:
            if tensor.requires_grad != self.requires_grad:
                tensor.requires_grad_(self.requires_grad)
            tensor.grad = self.grad
        if self.version is not None:
            internals.set_version(tensor, self.version)


class Originals:
    """The tensor arguments, the parameters and buffers of a module that is called, and their gradients."""

    @internals.unobserved
    def __init__(self, recording: Recording, others: Sequence[Any] = (), tensors: Sequence[Any] = ()) -> None:
        """`others` are more modules."""
        self._recording, function = recording, recording.function
        modules = others or (function.modules() if isinstance(function, torch.nn.Module) else ())
        tables = [table for module in modules for table in internals.tensor_tables(module)]
        self._tables = [(table, dict(table.items())) for table in tables]
        values = [value for _, value in contents(recording.arguments, into_objects=False)]
        values += [value for table in tables for value in table.values()]
        self._saved = [
            _Saved(it)
            for it in {id(it): it for it in (*values, *tensors)}.values()
            if is_initialised_tensor(it)
        ]
        self._saved += [_Saved(each.grad) for each in self._saved if each.grad is not None]
        views = (recording.recorder.buffers.part(each.alias) for each in self._saved)
        recording.own_aliases.update(view.buffer for view in views if view is not None)

    @internals.unobserved
    def restore(self) -> None:
        for each in self._saved:
            each.restore(self._recording)
        for table, copy in self._tables:
            for name, tensor in copy.items():
                # FSDP swaps a shard for the whole parameter and back, and must find what it left.
                is_shard = isinstance(tensor, torch.nn.Parameter) and internals.dispatches_itself(
                    type(tensor)
                )
                if name not in table or (table[name] is not tensor and not is_shard):
                    table[name] = tensor
