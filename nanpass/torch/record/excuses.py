"""Shows, op by op, that the bad values of a step are harmless, so that it need not be replayed.

This is turned on once a step has been replayed in vain, since it waits for the device. Nothing is taken on
trust from that step but which lines are allowed. What cannot be shown to be harmless has no excuse, and if it
reaches a result, the replay decides.
"""

import math
from collections.abc import Callable, Collection, Mapping
from enum import IntEnum
from functools import partial, reduce
from typing import Any

import torch

from nanpass.torch.operators import Operator, cloned, leaves
from nanpass.torch.record.calls import Call, CallKind
from nanpass.torch.record.memory import Buffer, Layout, View
from nanpass.torch.record.scans import has_numbers, is_finite, real

# Beside pointwise ops, these pass a mask on and make no inf of their own out of it.
_KEEP_MASKS = """
    _log_softmax _to_copy amax amin cat clone constant_pad_nd copy fill flip full full_like gather index
    index_fill index_put index_select masked_fill masked_scatter masked_select max min new_full repeat roll
    scalar_tensor scatter select_scatter slice_scatter sort stack topk tril triu
"""
# The tracer takes a +inf that is multiplied by data for a fault.
_MULTIPLY = ("mul", "addcmul", "lerp")


class Excuse(IntEnum):
    """For all the bad elements of a storage."""

    MASK = 1
    """They are infs that the program gave."""
    ALLOWED = 2
    """They come from an allowed line, or from a mask."""


class Excuses:
    def __init__(self, is_allowed: Callable[[Call], bool], on_doubt: Callable[[], object]) -> None:
        self._is_allowed, self._on_doubt = is_allowed, on_doubt
        self._excuses: dict[Buffer, Excuse | None] = {}
        self._undefined: dict[Buffer, tuple[Layout, Any]] = {}
        """The elements that a cast has left undefined, and what comes of them."""

    def of(self, view: View | None) -> Excuse | None:
        if view is None:
            return None
        if view.buffer.given is not None and view.buffer not in self._excuses:
            self._excuses[view.buffer] = Excuse.MASK if _holds_mask(view) else None
        return self._excuses.get(view.buffer)

    def literal(self, view: View) -> None:
        if _holds_mask(view):
            self._excuses[view.buffer] = Excuse.MASK

    def withdraw(self, views: Collection[View]) -> None:
        """These are written in a way that cannot be followed."""
        self._excuses.update((view.buffer, None) for view in views)

    def use(self, views: Collection[View]) -> None:
        if any(view.buffer in self._undefined for view in views):
            self._on_doubt()

    @property
    def leaves_undefined(self) -> bool:
        return any(buffer.storage() is not None for buffer in self._undefined)

    def is_allowed(self, call: Call) -> bool:
        """Whether all that the call makes of bad or out-of-range values is allowed."""
        floats = [view for view in call.reads() if view.layout.dtype.is_floating_point]
        if not (self._is_allowed(call) or Excuse.ALLOWED in map(self._known, floats)):
            return False
        if not all(self._known(view) is Excuse.ALLOWED or is_finite(view.now()) for view in floats):
            return False
        assert call.operator is not None
        return self._is_allowed(call) or not call.operator.is_cast  # a finite one may be out of range

    def undefined(self, view: View, elements: Any) -> None:
        if elements.any():
            self._undefined[view.buffer] = view.layout, elements

    def before(self, call: Call, given: Mapping[str, Any]) -> Callable[[], None] | None:
        """Gives what is to be called after the op."""
        operator = call.operator
        assert operator is not None
        reads = list(call.reads())
        if self._undefined and any(view.buffer in self._undefined for view in (*reads, *call.written)):
            self.withdraw(call.written)
            return partial(self._pass_undefined, call, given)
        known = [self._excuse(view, given) for view in (*reads, *call.written)]
        has_inf = any(type(given.get(name)) is float and math.isinf(given[name]) for name in operator.numbers)
        is_origin = self._is_allowed(call)
        if not (has_inf or is_origin or any(known)):
            return None
        excuse = Excuse.ALLOWED if is_origin else max(filter(None, known), default=Excuse.MASK)
        others = [view for view in call.written if not self._known(view)]
        is_sound = all(is_finite(_whole(view)) for view in others)
        if is_origin:
            is_sound = is_sound and all(self._known(view) or is_finite(view.now()) for view in reads)
        # What it writes is needed as it was.
        kept = {name: cloned(given[name]) for name in operator.written(given) if name in given}
        return partial(self._after, call, {**given, **kept}, excuse if is_sound else None, is_origin)

    def _known(self, view: View) -> Excuse | None:
        return self._excuses.get(view.buffer)

    def _excuse(self, view: View, given: Mapping[str, Any]) -> Excuse | None:
        """Weights are too many to scan, and are no masks."""
        if view.buffer.given is not None and view.buffer not in self._excuses:
            tensors = filter(torch.is_tensor, leaves([*given.values()]))
            weights = (tensor for tensor in tensors if _is_weight(tensor))
            if any(tensor.untyped_storage() is view.buffer.given for tensor in weights):
                self._excuses[view.buffer] = None
        return self.of(view)

    def _after(self, call: Call, given: dict[str, Any], excuse: Excuse | None, is_origin: bool) -> None:
        bad = [view for view in call.results if not is_finite(view.now())]
        if bad and excuse and not is_origin and not self._only_passes_on(call, given, bad, excuse):
            excuse = None
        self._excuses.update((view.buffer, excuse) for view in bad)

    def _only_passes_on(self, call: Call, given: dict[str, Any], bad: list[View], excuse: Excuse) -> bool:
        """Whether the op gives finite values when it is given ones in the place of the excused elements."""
        operator = call.operator
        assert operator is not None
        if call.kind is not CallKind.COMPUTED:
            return False
        if excuse is Excuse.MASK and not _are_masks(operator, [view.now() for view in bad]):
            return False

        arguments = {name: self._cleaned(value, call.arguments[name]) for name, value in given.items()}
        args, kwargs = operator.unbind(arguments)
        try:
            returned = operator.overload(*args, **kwargs)
        except RuntimeError:
            return False
        results = leaves([returned, *map(arguments.get, operator.written(arguments))])
        return all(map(is_finite, filter(torch.is_tensor, results)))

    def _cleaned(self, value: Any, recorded: Any) -> Any:
        if type(recorded) is list:
            return [self._cleaned(*pair) for pair in zip(value, recorded)]
        if type(recorded) is View and self._known(recorded):
            return value.nan_to_num(1, 1, 1)
        return 1.0 if type(value) is float and math.isinf(value) else value

    def _pass_undefined(self, call: Call, given: Mapping[str, Any]) -> None:
        assert call.operator is not None
        found: dict[str, Any] = {}
        for name, view in call.arguments.items():
            if type(view) is View and view.buffer in self._undefined and name not in call.operator.unread:
                layout, elements = self._undefined[view.buffer]
                found[name] = elements if layout == view.layout else None
        if (
            not found
            or not call.operator.is_pointwise
            or call.written
            or any(x is None for x in found.values())
        ):
            return self.use([*call.reads(), *call.written])
        if call.operator.base == "where":
            chosen = {"self": given["condition"], "other": ~given["condition"]}
            found = {name: elements & chosen.get(name, True) for name, elements in found.items()}
        for view in call.results:
            self.undefined(view, reduce(torch.logical_or, found.values()).expand(view.layout.shape))


def _is_weight(tensor: Any) -> bool:
    return bool(tensor.requires_grad) or isinstance(tensor, torch.nn.Parameter)


def _whole(view: View) -> Any:
    """An excuse is for the whole storage."""
    storage = view.buffer.storage()
    length = storage.nbytes() // view.layout.dtype.itemsize if storage is not None else 0
    return View(view.buffer, Layout(view.layout.dtype, (length,), (1,), 0)).now()


def _holds_mask(view: View) -> bool:
    whole = _whole(view)
    return whole is not None and has_numbers(whole) and not is_finite(whole) and not real(whole).isnan().any()


def _are_masks(operator: Operator, results: list[Any]) -> bool:
    if not (operator.is_pointwise or operator.base in _KEEP_MASKS.split()):
        return False
    greatest = [real(result).amax() for result in results]
    return not any(it.isnan() or (operator.base in _MULTIPLY and it.isposinf()) for it in greatest)
