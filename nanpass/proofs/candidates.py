"""Inputs that often fail: corners, zeros, equal rows and equal arguments, and then such inputs at random."""

import math
from collections.abc import Callable, Iterator, Mapping
from itertools import combinations, count, islice, product
from typing import Any

import numpy as np

from nanpass.proofs.bounds import Bound
from nanpass.scalars.conversion import as_double
from nanpass.scalars.elements import Array

Point = dict[int, Array]
"""An array for each bound."""

_MOST_CORNERS = 96
_Family = Callable[[np.random.Generator, tuple[int, ...], Any, Any], Any]


def corners(bounds: Mapping[int, Bound], example: Point) -> Iterator[Point]:
    """Each array is all at one end or 0, or like another."""
    choices = {
        at: [bound.clip(0.0), bound.clip(bound.low), bound.clip(bound.high)] for at, bound in bounds.items()
    }
    alike = ({at: own[which] for at, own in choices.items()} for which in range(3))
    alone = (example | {at: each} for at, own in choices.items() for each in own)
    equal = (example | pair for two in combinations(bounds, 2) for pair in _equal(bounds, example, *two))
    mixed = (dict(zip(choices, each)) for each in product(*choices.values()))
    seen = set()
    for points in (alike, equal, alone, mixed):
        for point in islice(points, _MOST_CORNERS // 4):
            if (key := hash(tuple(array.tobytes() for array in point.values()))) not in seen:
                seen.add(key)
                yield point


def _equal(bounds: Mapping[int, Bound], point: Point, first: int, second: int) -> Iterator[Point]:
    """The two arrays equal or opposite, as far as their bounds allow."""
    a, b = bounds[first], bounds[second]
    if a.low.dtype != b.low.dtype or a.shape[-1:] != b.shape[-1:] or not point[first].size:
        return
    for sign in (1, -1):
        other = b.clip(sign * np.resize(as_double(point[first]), b.shape))
        yield {first: a.clip(sign * np.resize(as_double(other), a.shape)), second: other}


def random_points(
    bounds: Mapping[int, Bound], example: Point, generator: np.random.Generator
) -> Iterator[Point]:
    for turn in count():
        shared, point = _FAMILIES[turn % len(_FAMILIES)], {}
        is_mixed = turn // len(_FAMILIES) % 2 and len(bounds) > 1
        for at, bound in bounds.items():
            family = _FAMILIES[generator.integers(len(_FAMILIES))] if is_mixed else shared
            values = family(generator, bound.shape, as_double(bound.low), as_double(bound.high))
            point[at] = example[at] if is_mixed and generator.random() < 0.15 else bound.clip(values)
        yield point
        if len(bounds) > 1 and generator.random() < 0.5:
            first, second = generator.choice(list(bounds), 2, replace=False)
            yield from (point | pair for pair in _equal(bounds, point, first, second))


def _between(low: Any, high: Any, share: Any) -> Any:
    return low * (1 - share) + high * share


def _some_axes(generator: np.random.Generator, shape: tuple[int, ...]) -> list[int]:
    """The shape, with size 1 on the axes along which nothing is to change."""
    kept = generator.random(len(shape)) < 0.5
    return [size if keeps else 1 for size, keeps in zip(shape, kept)]


def _uniform(generator: np.random.Generator, shape: tuple[int, ...], low: Any, high: Any) -> Any:
    return _between(low, high, generator.random(shape))


def _flat_rows(generator: np.random.Generator, shape: tuple[int, ...], low: Any, high: Any) -> Any:
    return _between(low, high, generator.random((*shape[:-1], 1) if shape else ()))


def _equal_rows(generator: np.random.Generator, shape: tuple[int, ...], low: Any, high: Any) -> Any:
    return _between(low, high, generator.random(_some_axes(generator, shape)))


def _nearly_equal(generator: np.random.Generator, shape: tuple[int, ...], low: Any, high: Any) -> Any:
    noise = generator.standard_normal(shape) * 10 ** generator.uniform(-7, -2)
    return (_flat_rows, _equal_rows)[generator.integers(2)](generator, shape, low, high) * (1 + noise)


def _ends(generator: np.random.Generator, shape: tuple[int, ...], low: Any, high: Any) -> Any:
    return np.where(generator.random(shape) < 0.5, low, high)


def _striped(generator: np.random.Generator, shape: tuple[int, ...], low: Any, high: Any) -> Any:
    return np.where(generator.random(_some_axes(generator, shape)) < 0.5, low, high)


def _one_apart(generator: np.random.Generator, shape: tuple[int, ...], low: Any, high: Any) -> Any:
    """One element, row or column differs from all the others."""
    is_apart = np.zeros(_some_axes(generator, shape), bool)
    if is_apart.size:
        is_apart.flat[generator.integers(is_apart.size)] = True
    values = [low, high, 0.0, _uniform(generator, shape, low, high)]
    apart, rest = generator.choice(len(values), 2, replace=False)
    return np.where(is_apart, values[apart], values[rest])


def _any_size(generator: np.random.Generator, shape: tuple[int, ...], low: Any, high: Any) -> Any:
    """Small values, where squares and products underflow."""
    largest = math.log2(max(float(np.abs(low).max(initial=0)), float(np.abs(high).max(initial=0)), 1e-30))
    scale = 2 ** generator.uniform(largest - generator.choice([30, 160]), largest)
    return scale * generator.uniform(-1, 1, shape if generator.random() < 0.5 else ())


def _round_numbers(generator: np.random.Generator, shape: tuple[int, ...], low: Any, high: Any) -> Any:
    if generator.random() < 0.5:
        return np.rint(_uniform(generator, shape, low, high))
    return generator.choice([0, 1, -1, 0.5, 2], shape)


_FAMILIES: list[_Family] = [
    _ends,
    _flat_rows,
    _uniform,
    _one_apart,
    _striped,
    _nearly_equal,
    _any_size,
    _equal_rows,
    _round_numbers,
]
