"""Tells cheaply whether a run may have gone wrong, so that a healthy one is never replayed.

A fault that matters either leaves a bad element in a result or hides in an integer: a cast, or the index of a
maximum. No op waits for an accelerator, unless `excuses` are looked for.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from nanpass.torch.arrays import INTEGER_TYPES
from nanpass.torch.operators import leaves
from nanpass.torch.record.calls import Call
from nanpass.torch.record.excuses import Excuse, Excuses
from nanpass.torch.record.memory import View
from nanpass.torch.record.scans import Summaries, has_numbers, real


class Screening:
    def __init__(
        self, *, every_operand: bool = False, is_allowed: Callable[[Call], bool] | None = None
    ) -> None:
        """With `is_allowed`, excuses are looked for."""
        self.every_operand = every_operand
        """Also to find bad elements that turn finite, which are warnings."""
        self.summaries = Summaries()
        self.excuses = None if is_allowed is None else Excuses(is_allowed, self.summaries.doubt)

    def excuse(self, view: View | None) -> Excuse | None:
        return None if self.excuses is None else self.excuses.of(view)

    def before(self, call: Call, given: Mapping[str, Any]) -> Callable[[], None] | None:
        """Gives what is to be called after the op."""
        afterwards = None if self.excuses is None else self.excuses.before(call, given)
        if self.every_operand:
            for view, operand in _numbers_read(call, given):
                if not self.excuse(view):
                    self.summaries.scan(operand)
        return afterwards

    def after(self, call: Call, given: Mapping[str, Any], results: list[View]) -> None:
        for result in results:
            if result.layout.dtype in INTEGER_TYPES:
                if self.excuses is None or not self.excuses.is_allowed(call):
                    self._to_integer(call, given, result)
                return

    def before_unseen(self, reads: Sequence[View], *, gives_integers: bool) -> None:
        """Of a kernel whose own steps are not looked at."""
        for view in reads if self.every_operand or gives_integers else ():
            if has_numbers(operand := view.now()) and not self.excuse(view):
                if self.every_operand:
                    self.summaries.scan(operand)
                else:
                    self.summaries.add(real(operand).amax())

    def _to_integer(self, call: Call, given: Mapping[str, Any], result: View) -> None:
        assert call.operator is not None
        for _, operand in _numbers_read(call, given):
            is_new = call.fresh or (result.buffer.was_empty and operand.shape == result.layout.shape)
            if call.operator.is_cast and self.excuses and is_new and not operand.is_complex():
                self.excuses.undefined(result, ~_fits(real(operand), result.layout.dtype))
            elif call.operator.is_cast:
                fits = _fits(torch.stack(real(operand).aminmax()), result.layout.dtype)
                self.summaries.add(torch.where(fits.all(), 0.0, torch.nan))
            elif call.operator.quantizes:
                self.summaries.scan(operand)
            else:  # a -inf from a mask is ranked as it should be
                self.summaries.add(real(operand).amax())

    def fired(self) -> bool:
        return self.summaries.any_bad() or (self.excuses is not None and self.excuses.leaves_undefined)


def _fits(values: Any, dtype: Any) -> Any:
    bounds, whole = torch.iinfo(dtype), values.trunc()
    whole = whole.float() if whole.dtype.itemsize < 4 else whole
    return (whole >= float(bounds.min)) & (whole < float(bounds.max + 1))


def _numbers_read(call: Call, given: Mapping[str, Any]) -> list[tuple[View | None, Any]]:
    assert call.operator is not None
    names = [name for name in given if name not in call.operator.unread]
    pairs = zip(*(leaves([table[name] for name in names]) for table in (call.arguments, given)))
    return [(view, leaf) for view, leaf in pairs if isinstance(leaf, torch.Tensor) and has_numbers(leaf)]
