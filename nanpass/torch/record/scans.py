"""Looks for NaN and inf in tensors. Summaries stay on their device until they are asked for."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from nanpass.scalars.elements import Array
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


class Magnitudes:
    """The largest of each of some tensors on this rank. They stay on their device until they are read."""

    def __init__(self) -> None:
        self._count = 0
        self._ends: defaultdict[Any, tuple[list[int], list[Any]]] = defaultdict(lambda: ([], []))

    def add(self, tensor: Any) -> bool:
        """False if it has no floats. It then counts for nothing."""
        is_added = False
        for part in internals.inner_tensors(tensor):
            values = _stored(part)
            if has_numbers(values):
                ends = real(values).aminmax()
                places, all_ends = self._ends[ends[0].device, ends[0].dtype]
                places.append(self._count)
                all_ends += ends
                is_added = True
        self._count += is_added
        return is_added

    def read(self) -> Array:
        """With inf for NaN."""
        sizes = np.zeros(self._count)
        for places, ends in self._ends.values():
            pairs = np.abs(torch.stack(ends).tolist()).reshape(-1, 2)
            np.maximum.at(sizes, places, np.where(np.isnan(pairs), np.inf, pairs).max(1))
        return sizes


def _stored(tensor: Any) -> Any:
    values = internals.stored_values(tensor)
    return tensor if values is None else values


def largest(tensors: Iterable[Any]) -> float:
    """The greatest magnitude of any of their elements on this rank, with inf for NaN."""
    magnitudes = Magnitudes()
    for tensor in tensors:
        magnitudes.add(tensor)
    return float(magnitudes.read().max(initial=0))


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
