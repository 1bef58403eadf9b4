"""A history, as plain data."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np

from nanpass.scalars.blocks import compact
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import Array


class Kind(StrEnum):
    """What a series is of. The values are the words of the JSON."""

    PARAMETER = "parameter"
    BUFFER = "buffer"
    STATE = "state"
    """Any other tensor that one step leaves for the next."""
    SHARD = "shard"
    """This rank's part of a parameter."""
    GRADIENT = "gradient"
    RESULT = "result"
    INPUT = "input"
    RATE = "learning rate"
    SCALE = "loss scale"

    @property
    def is_carried(self) -> bool:
        return self in (Kind.PARAMETER, Kind.BUFFER, Kind.STATE, Kind.SHARD)

    @property
    def is_setting(self) -> bool:
        return self in (Kind.RATE, Kind.SCALE)


@dataclass(frozen=True, eq=False)
class Series:
    name: str
    kind: Kind
    shape: tuple[int, ...]
    values: Array
    """The largest magnitude at each step: inf if an element was NaN or inf, and NaN if it is not known."""
    lag: int = field(default=0, repr=False)
    """Not public. 1 where a value is taken for what the next step is given."""


@dataclass(frozen=True, eq=False, repr=False)
class History:
    steps: Array
    """In rising order. Older ones lie further apart."""
    series: tuple[Series, ...]
    unit: str = "step"
    """Or "iteration", within one call."""

    def __repr__(self) -> str:
        return f"<History of {len(self.series)} series at {len(self.steps)} {self.unit}s>"

    def of_kind(self, kind: Kind) -> list[Series]:
        return [series for series in self.series if series.kind is kind]

    def known(self, series: Series) -> tuple[Array, Array]:
        """The steps at which it has a finite value, and those values."""
        is_known = np.isfinite(series.values)
        return self.steps[is_known] + series.lag, series.values[is_known]


def history_of(points: Iterable[tuple[int, float]], name: str, unit: str) -> History:
    """With one series."""
    by_step = dict(sorted(points))
    values = np.array([*by_step.values()], float)
    return History(np.array([*by_step], int), (Series(name, Kind.STATE, (), values),), unit)


def magnitude(array: Array) -> float:
    """As a series holds it. Of a complex array, that of its largest part."""
    values = widen(compact(array))
    parts = (values.real, values.imag) if values.dtype.kind == "c" else (values,)
    ends = np.array([end for part in parts for end in (part.min(initial=0), part.max(initial=0))], float)
    return float(np.abs(ends).max()) if np.isfinite(ends).all() else np.inf


def is_same_size(first: float, second: float) -> bool:
    """A history may keep only the first 20 bits of an f64."""
    return math.isfinite(first) and math.isclose(first, second, rel_tol=2e-6)
