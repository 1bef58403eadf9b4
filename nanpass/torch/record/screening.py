"""Tells cheaply whether a run may have gone wrong, so that a healthy one is never replayed.

A fault that matters either leaves a bad element in a result or hides in an integer: a cast, or the index of a
maximum. Summaries stay on their device until the run is over, so that no op waits for an accelerator.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch

from nanpass.torch import internals
from nanpass.torch.arrays import INTEGER_TYPES, NUMPY_TYPES
from nanpass.torch.operators import Operator, leaves
from nanpass.torch.record.memory import View

_CASTS = ("_to_copy", "copy", "fill")


class Screening:
    def __init__(self, *, every_operand: bool = False) -> None:
        self.every_operand = every_operand
        """Also to find bad elements that turn finite, which are warnings."""
        self._summaries: defaultdict[Any, list[Any]] = defaultdict(list)

    def operands(self, operator: Operator, arguments: Mapping[str, Any]) -> None:
        for operand in _numbers_read(operator, arguments):
            self.tensor(operand)

    def after(self, operator: Operator, arguments: Mapping[str, Any], results: Sequence[View]) -> None:
        for result in results:
            if result.layout.dtype in INTEGER_TYPES:
                for operand in _numbers_read(operator, arguments):
                    if operator.base in _CASTS:
                        self._cast(operand, result.layout.dtype)
                    elif operator.quantizes:
                        self.tensor(operand)
                    else:  # a -inf from a mask is ranked as it should be
                        self._add(_real(operand).amax())
                return

    def tensor(self, tensor: Any) -> None:
        """Looks for a NaN or an inf. A sum that overflows only costs a closer look."""
        if _has_numbers(tensor):
            real = _real(tensor)
            self._add(*(real.aminmax() if real.dtype == torch.float16 else [real.sum()]))

    def _cast(self, operand: Any, dtype: Any) -> None:
        bounds = torch.iinfo(dtype)
        least, greatest = (bound.trunc() for bound in _real(operand).aminmax())
        if least.dtype.itemsize < 4:
            least, greatest = least.float(), greatest.float()
        fits = (least >= float(bounds.min)) & (greatest < float(bounds.max + 1))
        self._add(torch.where(fits, 0.0, torch.nan))

    def _add(self, *summaries: Any) -> None:
        for summary in summaries:
            self._summaries[summary.device, summary.dtype].append(summary)

    def fired(self) -> bool:
        return not all(torch.stack(summaries).isfinite().all() for summaries in self._summaries.values())


def any_bad(views: Iterable[View | None]) -> bool:
    """Whether their memory may now hold a NaN or an inf."""
    screening = Screening()
    for view in views:
        if view is not None and (tensor := view.now()) is not None:
            screening.tensor(tensor)
    return screening.fired()


def _has_numbers(tensor: Any) -> bool:
    is_number = tensor.dtype in NUMPY_TYPES and (tensor.is_floating_point() or tensor.is_complex())
    is_plain = tensor.layout == torch.strided and not tensor.is_nested and internals.holds_data(tensor)
    return bool(is_number and is_plain and tensor.numel())


def _numbers_read(operator: Operator, arguments: Mapping[str, Any]) -> list[Any]:
    read = leaves([value for name, value in arguments.items() if name not in operator.unread])
    return [leaf for leaf in read if isinstance(leaf, torch.Tensor) and _has_numbers(leaf)]


def _real(tensor: Any) -> Any:
    """In a type that has reductions."""
    if tensor.is_complex():
        return torch.view_as_real(tensor.resolve_conj())
    return tensor.float() if tensor.dtype.itemsize == 1 else tensor
