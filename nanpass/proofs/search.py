"""Looks for an input that fails."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count, cycle, islice
from typing import Any, NamedTuple

import numpy as np

from nanpass.errors import NanpassError
from nanpass.interpreter.run import Run
from nanpass.interpreter.values import peek
from nanpass.proofs.bounds import Bound
from nanpass.proofs.candidates import Point, corners, random_points
from nanpass.proofs.gradients import GradientTape, Taped
from nanpass.proofs.hazards import Hazard, Kind
from nanpass.proofs.ranges import MINUS_INF, NAN, PLUS_INF
from nanpass.scalars.conversion import as_double
from nanpass.semantics.arithmetic import DIVIDE, REMAINDER

_RANDOM_IN_A_ROUND, _DESCENTS_IN_A_ROUND = 24, 4
_MOST_STEPS, _MOST_HALVINGS, _MOST_BISECTIONS = 12, 6, 96


class Aim(NamedTuple):
    """To take an element of an operand, or of the result, to a value."""

    hazard: Hazard
    operand: int | None
    target: float


class _Probe(NamedTuple):
    point: Point
    value: float
    element: tuple[int, int]
    """Which run of the primitive, and which of its elements."""
    tape: GradientTape


def aims_at(hazard: Hazard) -> Iterator[Aim]:
    primitive = hazard.primitive
    if primitive is None or hazard.kind is not Kind.MAKES:
        return
    if primitive.holds is not None:
        yield from (Aim(hazard, 0, end) for end in (np.inf, -np.inf))
        return
    function, at = primitive.function, 0
    if function is not None and primitive.role.is_elementwise and hazard.operands:
        at = len(hazard.operands) - 1 if function.is_one_of(DIVIDE, REMAINDER) else 0
        own = hazard.operands[at].range

        def holds(condition: Any, value: float) -> bool:
            values = [np.asarray(it.range.low, np.float64) for it in hazard.operands]
            return bool(condition(*values[:at], np.asarray(value), *values[at + 1 :]))

        for end, reach in ((-np.inf, own.low), (np.inf, own.high)) if function.domain else ():
            if hazard.flags & NAN and not holds(function.domain, reach):
                yield Aim(hazard, at, end)
        for pole in (0.0, 1.0, -1.0) if function.poles else ():
            if own.low <= pole <= own.high and holds(function.poles, pole):
                yield Aim(hazard, at, pole)
    has_no_inf = hazard.flags == NAN and (function is None or function.domain is None)
    for flag, end in ((PLUS_INF, np.inf), (MINUS_INF, -np.inf)):
        if hazard.flags & flag or has_no_inf:
            yield Aim(hazard, None, end)


class Search:
    def __init__(self, run: Run, bounds: Mapping[int, Bound], tick: Callable[[], None]) -> None:
        self._run, self._bounds, self._tick = run, bounds, tick
        self._example = {at: bound.clip(run.arrays[at]) for at, bound in bounds.items()}
        self._generator = np.random.default_rng(0)

    def rounds(self, hazards: Sequence[Hazard]) -> Iterator[Iterator[Point]]:
        """Each gives some inputs to try. They never run out."""
        aims = cycle([aim for hazard in hazards for aim in aims_at(hazard)])
        points = random_points(self._bounds, self._example, self._generator)

        def round_(number: int) -> Iterator[Point]:
            if not number:
                yield from corners(self._bounds, self._example)
            yield from islice(points, _RANDOM_IN_A_ROUND)
            for aim in islice(aims, _DESCENTS_IN_A_ROUND):
                yield from self._descend(aim, next(points) if number else self._example, is_first=not number)

        return (_quietly(round_(number)) for number in count())

    def likely_points(self) -> Iterator[Point]:
        """The first few corners, and then inputs at random."""
        yield from islice(corners(self._bounds, self._example), _RANDOM_IN_A_ROUND // 2)
        yield from random_points(self._bounds, self._example, self._generator)

    def _descend(self, aim: Aim, start: Point, *, is_first: bool) -> Iterator[Point]:
        """Steps along the gradient while that brings an element nearer to the aim."""
        here = self._probe(aim, start, None, at_random=not is_first and self._generator.random() < 0.5)
        for _ in range(_MOST_STEPS):
            if here is None:
                return
            better = None
            for point in self._steps(aim, here):
                yield point
                if (there := self._probe(aim, point, here.element)) is None:
                    continue
                if np.isfinite(aim.target) and (there.value - aim.target) * (here.value - aim.target) < 0:
                    yield from self._bisect(aim, here, there)
                    return
                if _distance(aim, there.value) < _distance(aim, here.value):
                    better = there
                    break
            here = better

    def _steps(self, aim: Aim, here: _Probe) -> Iterator[Point]:
        visit, element = here.element
        gradient = here.tape.gradient(_aimed(aim, here.tape, visit), element)
        direction = np.sign(aim.target - here.value)
        current = {at: as_double(array) for at, array in here.point.items()}
        corner = {
            at: np.select([it * direction > 0, it * direction < 0], [*map(as_double, ends)], current[at])
            for at, it in gradient.items()
            for ends in [(self._bounds[at].high, self._bounds[at].low)]
        }
        if all(np.array_equal(corner[at], current[at]) for at in corner):
            return
        for share in 0.5 ** np.arange(_MOST_HALVINGS):
            yield {at: self._bounds[at].clip(current[at] * (1 - share) + corner[at] * share) for at in corner}
            if share == 1 and np.isfinite(aim.target):  # Newton's step, and the one for a double root
                size = (aim.target - here.value) / sum(np.square(it).sum() for it in gradient.values())
                for factor in (2, 1):
                    yield {
                        at: self._bounds[at].clip(current[at] + factor * size * it)
                        for at, it in gradient.items()
                    }

    def _bisect(self, aim: Aim, near: _Probe, far: _Probe) -> Iterator[Point]:
        """The aim lies between the two. Halving the bits between them ends at neighbouring inputs."""
        for _ in range(_MOST_BISECTIONS):
            point = {
                at: self._bounds[at].clip(self._halfway(it, far.point[at])) for at, it in near.point.items()
            }
            yield point
            if (middle := self._probe(aim, point, near.element)) is None or middle.value == aim.target:
                return
            is_near = (middle.value - aim.target) * (near.value - aim.target) > 0
            near, far = (middle, far) if is_near else (near, middle)

    def _halfway(self, first: Any, second: Any) -> Any:
        a, b = as_double(first), as_double(second)
        is_near = (np.abs(a) < 4 * np.abs(b)) & (np.abs(b) < 4 * np.abs(a))
        geometric = (
            np.sign(a + b) * np.sqrt(np.maximum(np.abs(a), 1e-50)) * np.sqrt(np.maximum(np.abs(b), 1e-50))
        )
        middle = np.where(a * b < 0, 0, np.where(is_near, a / 2 + b / 2, geometric))
        rounded = as_double(np.asarray(middle).astype(first.dtype))
        either = np.where(self._generator.random(a.shape) < 0.5, a, b)
        return np.where((rounded == a) | (rounded == b), either, rounded)

    def _probe(
        self, aim: Aim, point: Point, element: tuple[int, int] | None, *, at_random: bool = False
    ) -> _Probe | None:
        """Without an element, the one that is nearest to the aim."""
        tape = GradientTape(run_at(self._run, point), self._bounds, aim.hazard, self._tick)
        try:
            tape.execute()
        except NanpassError:
            return None
        if element is None:
            element = self._choose(aim, tape, at_random)
        if element is None or element[0] >= len(tape.visits):
            return None
        value = float(as_double(peek(_aimed(aim, tape, element[0]))).flat[element[1]])
        return None if np.isnan(value) else _Probe(point, value, element, tape)

    def _choose(self, aim: Aim, tape: GradientTape, at_random: bool) -> tuple[int, int] | None:
        best: tuple[float, int, int] | None = None
        for visit in range(len(tape.visits)):
            if not isinstance(value := _aimed(aim, tape, visit), Taped) or not value.size:
                continue
            values = as_double(value.array)
            distances = self._generator.random(values.shape) if at_random else _distance(aim, values)
            is_open, elements = np.isfinite(values), aim.hazard.elements
            if elements.ndim <= values.ndim and all(
                a in (1, b) for a, b in zip(elements.shape[::-1], values.shape[::-1])
            ):
                is_open = is_open & elements
            distances = np.where(is_open, distances, np.inf)
            found = float(distances.min()), visit, int(distances.argmin())
            best = found if found[0] < (best[0] if best else np.inf) else best
        return best and best[1:]


def _quietly(points: Iterator[Point]) -> Iterator[Point]:
    """NumPy's warnings are off while a point is computed, but not while the user's function runs on it."""
    return iter(np.errstate(all="ignore")(lambda: next(points, None)), None)


def _aimed(aim: Aim, tape: GradientTape, visit: int) -> Any:
    entry = tape.visits[visit]
    return entry.results[0] if aim.operand is None else entry.operands[aim.operand]


def _distance(aim: Aim, value: Any) -> Any:
    return np.abs(value - aim.target) if np.isfinite(aim.target) else -np.sign(aim.target) * value


def run_at(run: Run, point: Point) -> Run:
    return run.again(arrays=[point.get(position, array) for position, array in enumerate(run.arrays)])
