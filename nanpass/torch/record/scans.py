"""Looks for NaN and inf in tensors. Summaries stay on their device until they are asked for."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch

from nanpass.torch import internals
from nanpass.torch.arrays import NUMPY_TYPES
from nanpass.torch.record.memory import View


class Summaries:
    def __init__(self) -> None:
        self._summaries: defaultdict[Any, list[Any]] = defaultdict(list)

    def scan(self, tensor: Any) -> None:
        """A sum that overflows only costs a closer look."""
        if has_numbers(tensor):
            values = real(tensor)
            self.add(*(values.aminmax() if values.dtype == torch.float16 else [values.sum()]))

    def add(self, *summaries: Any) -> None:
        for summary in summaries:
            self._summaries[summary.device, summary.dtype].append(summary)

    def doubt(self) -> None:
        """Counts as a bad value, for what cannot be scanned."""
        self.add(torch.tensor(torch.nan, device="cpu"))

    def largest(self) -> float:
        """The greatest magnitude among them, with inf for NaN."""
        peaks = (float(torch.stack(summaries).abs().amax()) for summaries in self._summaries.values())
        return max((math.inf if math.isnan(peak) else peak for peak in peaks), default=0.0)

    def any_bad(self) -> bool:
        return math.isinf(self.largest())


def any_bad(views: Iterable[View | None]) -> bool:
    """Whether their memory may now hold a NaN or an inf."""
    summaries = Summaries()
    for view in views:
        if view is not None and (tensor := view.now()) is not None:
            summaries.scan(tensor)
    return summaries.any_bad()


def largest(tensors: Iterable[Any]) -> float:
    """The greatest magnitude of any of their elements on this rank, with inf for NaN."""
    summaries = Summaries()
    for part in (part for tensor in tensors for part in internals.inner_tensors(tensor)):
        values = internals.stored_values(part)
        if has_numbers(values := part if values is None else values):
            summaries.add(*real(values).aminmax())
    return summaries.largest()


def is_finite(tensor: Any) -> bool:
    return tensor is None or largest([tensor]) < math.inf


def has_numbers(tensor: Any) -> bool:
    is_number = tensor.dtype in NUMPY_TYPES and (tensor.is_floating_point() or tensor.is_complex())
    is_plain = tensor.layout == torch.strided and not tensor.is_nested and internals.holds_data(tensor)
    return bool(is_number and is_plain and tensor.numel())


def real(tensor: Any) -> Any:
    """In a type that has reductions."""
    if tensor.is_complex():
        return torch.view_as_real(tensor.resolve_conj())
    return tensor.float() if tensor.dtype.itemsize == 1 else tensor
