"""Takes a failed step back: what it wrote, what it bound to other tensors, and the gradients that it left."""

import copy
from collections.abc import Iterable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakSet

import torch

from nanpass.torch import internals
from nanpass.torch.loop.updates import state_of
from nanpass.torch.record.memory import Buffer, storages_of
from nanpass.torch.record.objects import parameters_of
from nanpass.torch.record.scans import is_finite


class _Copy(NamedTuple):
    storage: Any
    dtype: Any
    """None if it is always put back. Else only if it has come to hold a NaN or an inf of this type."""


class Undo:
    def __init__(self) -> None:
        self._copies: WeakKeyDictionary[Any, _Copy] = WeakKeyDictionary()
        self._state: WeakSet[Any] = WeakSet()
        """Storages of buffers, parameters and optimizers. They count even if the recording has made them."""
        self._new: WeakSet[Any] = WeakSet()
        """What earlier recordings of the step have made."""
        self._spent: WeakSet[Any] = WeakSet()
        """Gradients that an update which stands has used. They must not come back to be used again."""
        self._rewritten: WeakSet[Any] = WeakSet()
        self._gradients: list[tuple[Any, Any]] = []
        self._tables: list[tuple[Any, dict[Any, Any]]] = []
        self._data: list[tuple[Any, Any]] = []
        self._lazy: list[Any] = []
        self._seen: dict[int, Any] = {}

    def keep_gradients(self, parameters: Iterable[Any]) -> None:
        """Before the step, which may begin by dropping them."""
        self._gradients = [(parameter, parameter.grad) for parameter in parameters]

    def note_spent(self, gradients: Iterable[Any]) -> None:
        self._spent.update(storage for gradient in gradients for storage in storages_of(gradient))

    def note_made(self, buffers: Iterable[Buffer]) -> None:
        self._new.update(filter(_is_alive, (buffer.storage() for buffer in buffers if buffer.given is None)))

    def note_model(self, model: Any) -> None:
        """Before its first op."""
        if id(model) in self._seen:
            return
        self._seen[id(model)] = model
        self._note_modules([*model.modules()])

    def _note_modules(self, modules: list[Any]) -> None:
        """A lazy module has its buffers only once its first call has set them up."""
        self._lazy += filter(internals.awaits_first_call, modules)
        for module in modules:
            if (table := internals.tensor_tables(module)[1]) and not internals.awaits_first_call(module):
                self._tables.append((table, dict(table.items())))
                self._note_state(filter(torch.is_tensor, table.values()))

    def note_optimizer(self, optimizer: Any) -> None:
        """Before a step of it that may fail."""
        tables = [optimizer.state, *optimizer.param_groups]
        tables += [table for table in optimizer.state.values() if isinstance(table, dict)]
        for table in tables:
            lists = {key: copy.copy(it) for key, it in table.items() if type(it) is list and key != "params"}
            self._tables.append((table, dict(table) | lists))
        self._note_state([*parameters_of(optimizer), *(tensor for _, tensor in state_of(optimizer))])

    def _note_state(self, tensors: Iterable[Any]) -> None:
        for tensor in tensors:
            if not torch.nn.parameter.is_lazy(tensor):
                self._state.update(storages_of(tensor))
                if not internals.dispatches_itself(type(tensor)):
                    self._data.append((tensor, tensor.detach()))

    def before_write(self, buffer: Buffer, taken: Any, only_if_bad: Any = None) -> None:
        """`taken` is a copy that the recorder has just made. `only_if_bad` is the type of the elements."""
        if self._lazy:
            waiting, self._lazy = self._lazy, []
            self._note_modules(waiting)
        if buffer.given is None and not self._state:
            return
        storage: Any = buffer.storage()
        if storage not in self._state and (buffer.given is None or storage in self._new):
            return
        known = self._copies.get(storage)
        if storage in self._spent:
            self._rewritten.add(storage)
        elif known is None or (known.dtype is not None and only_if_bad is None):
            self._copies[storage] = _Copy(storage.clone() if taken is None else taken, only_if_bad)
        elif only_if_bad is not None:
            self._copies[storage] = known._replace(dtype=only_if_bad)

    @internals.unobserved
    def undo(self, parameters: Iterable[Any], made: Iterable[Buffer]) -> None:
        """Of `parameters`, the gradients that the step has `made` are dropped."""
        self.note_made(made)
        for storage, (old, dtype) in [*self._copies.items()]:
            is_same_size = storage.nbytes() == old.nbytes()  # FSDP frees some
            if not is_same_size or (dtype is not None and is_finite(_elements(storage, dtype))):
                continue
            if not torch.equal(*(_elements(it, torch.uint8) for it in (storage, old))):  # it may be read-only
                storage.copy_(old)
        for table, old in reversed(self._tables):
            for key in [key for key, _ in table.items() if key not in old]:
                del table[key]
            for key, value in old.items():
                table[key] = _placed_like(table[key], value) if key in table else value
        for tensor, alias in reversed(self._data):
            if storages_of(tensor) != storages_of(alias):
                tensor.data = _placed_like(tensor, alias)
        for parameter in parameters:
            storages = () if parameter.grad is None else storages_of(parameter.grad)
            if any(storage in self._new or storage in self._rewritten for storage in storages):
                parameter.grad = None
        for parameter, gradient in self._gradients:
            if parameter.grad is not gradient:
                parameter.grad = gradient


def _placed_like(new: Any, old: Any) -> Any:
    """`model.to(…)` stands, or the buffers would no longer fit the parameters."""
    return old.to(new.device, new.dtype) if torch.is_tensor(new) and torch.is_tensor(old) else old


def _is_alive(storage: Any) -> bool:
    return storage is not None


def _elements(storage: Any, dtype: Any) -> Any:
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage)
