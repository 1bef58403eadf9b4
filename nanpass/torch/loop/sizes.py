"""Measures a step's tensors for the history. Names are looked for only when a step has failed."""

import itertools
import math
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from nanpass.history.log import RATE, Label, Log
from nanpass.history.series import History, Kind
from nanpass.torch import internals
from nanpass.torch.record.memory import View
from nanpass.torch.record.names import Names
from nanpass.torch.record.objects import is_initialised_tensor
from nanpass.torch.record.recording import Recording
from nanpass.torch.record.scans import Magnitudes

# Of a call's arguments and of its results, only so many are measured.
_MOST_NAMED = 256
# No check reads the arguments, so only so many of their elements are measured.
_MOST_INPUT_ELEMENTS = 1 << 22


class _Key(NamedTuple):
    kind: Kind
    owner: int | None
    """The number of a parameter, a module or a storage."""
    name: str = ""
    """Of a module's buffer, or of what has no owner."""
    shape: tuple[int, ...] = ()


class Largest(NamedTuple):
    gradient: float
    parameter: float


_Item = tuple[_Key, Any]


class Sizes:
    def __init__(self) -> None:
        self._log, self._numbers = Log[_Key](), itertools.count()
        self._owners: dict[int, tuple[int, weakref.ref[Any]]] = {}
        """By id. A new object may come to have the id of an old one."""
        self._room, self._last_update = 1024, -1

    def at_update(
        self, step: int, recording: Recording, optimizer: Any, losses: Sequence[Any], scale: Any
    ) -> Largest:
        """Before it is made. `scale` is that of a scaler which makes it, or None."""
        groups, own, self._last_update = optimizer.param_groups, self._number(optimizer), step
        updated = (it for group in groups for it in group["params"] if it.grad is not None)
        items = [*self._of_parameters(updated), *self._of_buffers(recording)]
        items += [(_Key(Kind.RESULT, None, "the loss"), loss) for loss in losses]
        items += [(_Key(Kind.RATE, own, str(at)), group.get("lr")) for at, group in enumerate(groups)]
        items.append((_Key(Kind.SCALE, None, "the loss scale"), scale))
        keys, values = _measured(items)
        kinds = np.array([key.kind for key in keys], object)
        is_gradient, is_parameter = kinds == Kind.GRADIENT, (kinds == Kind.PARAMETER) | (kinds == Kind.SHARD)
        largest = Largest(values[is_gradient].max(initial=0), values[is_parameter].max(initial=0))
        if (is_loss := kinds == Kind.RESULT).any():
            values[is_loss] = values[is_loss].max()
        if scale is not None and 0 < values[-1] < math.inf:  # a fused step unscales by itself
            values[is_loss | is_gradient & (getattr(optimizer, "grad_scale", None) is not None)] /= values[-1]
        self._log.add(step, keys, values)
        return largest

    def at_return(self, step: int, recording: Recording) -> set[View]:
        """Gives the results that it has found finite."""
        buffers = recording.recorder.buffers
        items = [*self._of_buffers(recording)]
        if self._last_update != step:  # else it has the parameters as the step was given them
            written = (
                it for it, view in buffers.leaves if view.buffer.writes or _is_written(recording, it.grad)
            )
            items += self._of_parameters(written)
            items += self._of_other_state(recording, [tensor for _, tensor in items])
        for name, value in recording.in_result[:_MOST_NAMED]:
            items.append((_Key(Kind.RESULT, None, name, _shape(value)), value))
        known, room = {id(tensor) for _, tensor in items}, _MOST_INPUT_ELEMENTS
        for name, tensor, view in recording.tensor_arguments[:_MOST_NAMED]:
            if id(tensor) not in known and view and not view.buffer.writes and view.layout.size <= room:
                items.append((_Key(Kind.INPUT, None, name, _shape(tensor)), tensor))
                room -= view.layout.size
        keys, values = _measured(items)
        self._log.add(step, keys, values)
        tensors = dict(items)
        finite = (tensors[key] for key, value in zip(keys, values) if value < math.inf)
        return {view for it in finite if torch.is_tensor(it) and (view := buffers.known_part(it))}

    def drop(self, step: int) -> None:
        self._log.drop(step)

    def history(self, step: int, names: Names) -> History:
        owners = {number: reference() for number, reference in self._owners.values()}
        optimizers = [number for number, it in owners.items() if isinstance(it, torch.optim.Optimizer)]

        def label(key: _Key) -> Label | None:
            if key.owner is None:
                return Label(key.name, key.kind, key.shape)
            if (owner := owners.get(key.owner)) is None:
                return None
            if key.kind is Kind.RATE:
                of = f" of optimizer {optimizers.index(key.owner)}" if len(optimizers) > 1 else ""
                return Label(f"{RATE} of group {key.name}{of}", key.kind)
            return _named(key, owner, names)

        self._log.add(step, (), np.zeros(0))  # a step may fail before anything is measured
        return self._log.history(label, step)

    def _of_parameters(self, parameters: Iterable[Any]) -> Iterator[_Item]:
        for parameter in parameters:
            number, is_shard = self._number(parameter), internals.dispatches_itself(type(parameter))
            yield _Key(Kind.SHARD if is_shard else Kind.PARAMETER, number), parameter
            yield _Key(Kind.GRADIENT, number), parameter.grad

    def _of_buffers(self, recording: Recording) -> Iterator[_Item]:
        """Those that the step has changed. A module may put a new tensor in the place of one."""
        for model in recording.stacks.outermost.values():
            for module in model.modules():
                for name, tensor in internals.tensor_tables(module)[1].items():
                    if _is_written(recording, tensor):
                        yield _Key(Kind.BUFFER, self._number(module), name), tensor

    def _of_other_state(self, recording: Recording, known: Sequence[Any]) -> list[_Item]:
        """The tensors that the call was given, and has written whole."""
        buffers = recording.recorder.buffers
        taken = {view.buffer for it in known if torch.is_tensor(it) and (view := buffers.known_part(it))}
        return [
            (_Key(Kind.STATE, self._number(buffer.given)), layout.on(buffer.given))
            for buffer in buffers.all
            if buffer.given is not None and buffer not in taken
            for layout in itertools.islice(buffer.writes, 1)
            if layout.size * layout.dtype.itemsize == buffer.given.nbytes()
        ]

    def _number(self, owner: Any) -> int:
        known = self._owners.get(id(owner))
        if known is None or known[1]() is not owner:
            if len(self._owners) > self._room:
                self._owners = {key: it for key, it in self._owners.items() if it[1]() is not None}
                self._room = max(self._room, 2 * len(self._owners))
            known = self._owners[id(owner)] = next(self._numbers), weakref.ref(owner)
        return known[0]


def _measured(items: Sequence[_Item]) -> tuple[list[_Key], Any]:
    """Those that hold floats, in their order. The device is asked once."""
    magnitudes, keys, numbers = Magnitudes(), list[_Key](), {}
    for key, value in items:
        if isinstance(value, float) or (key.kind is Kind.RATE and isinstance(value, int)):
            numbers[len(keys)] = math.inf if math.isnan(value) else abs(value)
        elif not is_initialised_tensor(value) or not magnitudes.add(value):
            continue
        keys.append(key)
    scanned = iter(magnitudes.read().tolist())
    return keys, np.array([numbers[at] if at in numbers else next(scanned) for at in range(len(keys))], float)


def _is_written(recording: Recording, tensor: Any) -> bool:
    view = recording.recorder.buffers.part(tensor, None) if is_initialised_tensor(tensor) else None
    return view is not None and bool(view.buffer.writes)


def _shape(value: Any) -> tuple[int, ...]:
    return tuple(value.shape) if is_initialised_tensor(value) and not value.is_nested else ()


def _named(key: _Key, owner: Any, names: Names) -> Label | None:
    if key.kind is Kind.STATE:
        found = names.of_storage(owner)
        return found and Label(found[0], key.kind, tuple(found[1].shape))
    tensor = internals.tensor_tables(owner)[1].get(key.name) if key.kind is Kind.BUFFER else owner
    if tensor is None or (name := names.of(tensor)) is None:
        return None
    return Label(f"{name}.grad" if key.kind is Kind.GRADIENT else name, key.kind, _shape(tensor))
