"""Puts the caller's tensors back as they were before `explain` ran the function on them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from nanpass.torch import internals
from nanpass.torch.record.objects import contents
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
        if was is not None and was.buffer.before is not None:
            _copy_back(was.layout.on(was.buffer.given), was.layout.on(was.buffer.before))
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


def _copy_back(target: Any, source: Any) -> None:
    distinct = tuple(slice(None) if stride else slice(1) for stride in target.stride())
    target[distinct].copy_(source[distinct])


@contextmanager
def left_as_they_were(recording: Recording) -> Iterator[None]:
    """The tensor arguments, the parameters and buffers of a module that is called, and their gradients."""
    function = recording.function
    modules = function.modules() if isinstance(function, torch.nn.Module) else ()
    tables = [table for module in modules for table in internals.tensor_tables(module)]
    copies = [dict(table.items()) for table in tables]
    tensors = [value for _, value in contents(recording.arguments, into_objects=False)] + [
        value for table in tables for value in table.values()
    ]
    with internals.unobserved():
        saved = [
            _Saved(t) for t in tensors if isinstance(t, torch.Tensor) and not torch.nn.parameter.is_lazy(t)
        ]
        saved += [_Saved(each.grad) for each in saved if each.grad is not None]
    try:
        yield
    finally:
        with internals.unobserved():
            for each in saved:
                each.restore(recording)
        for table, copy in zip(tables, copies):
            for name, tensor in copy.items():
                if name not in table or table[name] is not tensor:
                    table[name] = tensor
