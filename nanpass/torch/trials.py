"""Real calls of a function on other values, after each of which all is as it was."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch

from nanpass.errors import InputError
from nanpass.torch import internals
from nanpass.torch.cleanup import always, cleans_up, defer
from nanpass.torch.loop.undo import Undo
from nanpass.torch.operators import Operator
from nanpass.torch.record.intercepting import RARE_COLLECTIONS
from nanpass.torch.record.memory import Buffers, View
from nanpass.torch.record.names import MOST_OBJECTS, Names
from nanpass.torch.record.objects import Named, Search, arguments_by_name
from nanpass.torch.record.recorder import CallRecorder, Listener, active_recorder
from nanpass.torch.record.recording import Choice, Recording, record_call
from nanpass.torch.record.stacks import Stack
from nanpass.torch.restoring import Originals

_R = TypeVar("_R")
# Their attributes are put back. Those of other objects are not nanpass's to touch.
_STATEFUL = (
    torch.nn.Module,
    torch.optim.Optimizer,
    torch.optim.lr_scheduler.LRScheduler,
    torch.amp.GradScaler,
)


class Trials:
    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.function = function
        leaves, self._rebuild = internals.flatten((args, kwargs))
        self._leaves = list(_apart(leaves))
        self.args, self.kwargs = self._rebuild(self._leaves)
        roots = [*arguments_by_name(function, self.args, self.kwargs), ("", function)]
        self.found: list[Named] = list((search := Search(MOST_OBJECTS))(roots))
        """The tensors, modules and optimizers that the call can reach."""
        self.modules = [
            part for _, it in self.found if isinstance(it, torch.nn.Module) for part in it.modules()
        ]
        if any(map(internals.awaits_first_call, self.modules)):
            raise InputError(
                "a lazy module has no parameters yet, and would get them here; call it once first"
            )
        self._objects = [*search.seen, *self.modules]
        self.names = Names(Buffers())
        self.names.search(roots, (), ())
        self.has_drawn_in_python = False

    def is_argument(self, tensor: Any) -> bool:
        """Whether another tensor can simply be passed in its place. An optimizer may hold a leaf."""
        return not tensor.requires_grad and any(leaf is tensor for leaf in self._leaves)

    def arguments(self, values: Mapping[int, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """With other tensors in the place of some, which go by their `id`."""
        return self._rebuild([values.get(id(leaf), leaf) for leaf in self._leaves])  # type: ignore[no-any-return]

    @cleans_up
    def run(self, changes: Sequence[tuple[Any, Any]], look: Callable[[Recording], _R]) -> _R:
        """Calls the function with each tensor holding a new one's elements, and `look`s at the recording."""
        RARE_COLLECTIONS.hold()
        if (outer := active_recorder()) is not None and outer.listener is not None:
            outer.turn_off()
        for old, new in changes:
            if not self.is_argument(old):
                defer(setattr, old, "data", old.data)
                old.data = new
        args, kwargs = self.arguments({id(old): new for old, new in changes if self.is_argument(old)})
        keeper = _Keeper(self._objects)
        recording = Recording(keeper.recorder, self.function, arguments_by_name(self.function, args, kwargs))
        originals = Originals(recording, self.modules, [tensor for _, tensor in self.names.tensors])

        def call() -> _R:
            recording.returned, recording.error = record_call(
                keeper.recorder, partial(self.function, *args, **kwargs)
            )
            self.has_drawn_in_python |= keeper.has_drawn_in_python()
            return look(recording.chosen(Choice()))

        return always(partial(always, call, keeper.restore), originals.restore)


def _apart(leaves: Sequence[Any]) -> Iterator[Any]:
    """A tensor that is given twice may get two values. No backward pass may reach the caller's graph."""
    seen = set()
    for leaf in leaves:
        if torch.is_tensor(leaf) and (id(leaf) in seen or not leaf.is_leaf):
            yield leaf.detach().clone().requires_grad_(leaf.requires_grad)
        else:
            seen.add(id(leaf))
            yield leaf


class _Keeper(Listener):
    """Of what a call changes beside the tensors that have names."""

    def __init__(self, objects: Sequence[Any]) -> None:
        self.recorder, self._undo = CallRecorder(listener=self), Undo()
        self._gradients: list[tuple[Any, Any]] = []
        stateful = (vars(it) for it in objects if isinstance(it, _STATEFUL))
        self._attributes = [(own, dict(own)) for own in stateful]
        for optimizer in (it for it in objects if isinstance(it, torch.optim.Optimizer)):
            self._undo.note_optimizer(optimizer)
        generators = [torch.default_generator, *internals.device_generators()]
        generators += (it for it in objects if isinstance(it, torch.Generator))
        self._generators = [(generator, generator.get_state()) for generator in generators]
        self._in_python = random.getstate(), np.random.get_state(legacy=False)

    def before_op(self, operator: Operator | None, args: Sequence[Any], stack: Stack) -> bool:
        leaves = self.recorder.buffers.leaves
        self._gradients += ((leaf, leaf.grad) for leaf, _ in leaves[len(self._gradients) :])
        return False

    def before_write(self, view: View, stack: Stack | None, copy: Any) -> None:
        self._undo.before_write(view.buffer, copy)

    def before_optimizer(self, optimizer: Any, closure: Any) -> Any:
        self._undo.note_optimizer(optimizer)
        return closure

    def has_drawn_in_python(self) -> bool:
        before, now = self._in_python[1]["state"], np.random.get_state(legacy=False)["state"]
        has_moved = any(not np.array_equal(before[key], now[key]) for key in before)
        return has_moved or random.getstate() != self._in_python[0]

    def restore(self) -> None:
        self._undo.undo((), ())
        for leaf, gradient in self._gradients:
            leaf.grad = gradient
        for own, before in self._attributes:
            for key in own.keys() - before.keys():
                del own[key]
            own.update(before)
        for generator, state in self._generators:
            generator.set_state(state)
        random.setstate(self._in_python[0])
        np.random.set_state(self._in_python[1])
