"""All that is known of one fault, from which its words and its hint are chosen."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import ml_dtypes

from nanpass.causes.calls import is_same_call, is_step_of_call, steps_behind
from nanpass.causes.decisions import Blame, CauseKind, CausePath, Continue, Symptom
from nanpass.causes.elements import Element
from nanpass.causes.trials import Trial, with_value
from nanpass.causes.walk import Walk
from nanpass.origins.findings import Finding
from nanpass.scalars.elements import is_float
from nanpass.semantics.problems import Problem

_NUDGE = 1e-3


class Culprit(NamedTuple):
    """The value that the user gave to the op or the call, and that it cannot take."""

    element: Element
    side: int
    """1 if a value just above would do, else -1 if one just below would, else 0."""


@dataclass(frozen=True)
class Case:
    finding: Finding
    origin: Element | None = None
    """None if the tape has not come to it. Of an inf that was given, it is where that did harm."""
    path: CausePath | None = None
    jitter: float | None = None
    """A multiple of the identity with which a factorisation has been seen to succeed."""

    @property
    def blame(self) -> Blame | None:
        return self.path and self.path.blame

    @cached_property
    def way(self) -> list[Element]:
        """The cause, and what was computed from there on, without the origin."""
        if self.path is None:
            return []
        return [self.path.blame.element, *(each for each in self.path.steps if not each.node.only_moves)]

    def is_of(self, *kinds: CauseKind) -> bool:
        return self.blame is not None and self.blame.kind in kinds

    def diagnosed(self, message: str, problem: Problem | None) -> "Case":
        return replace(self, finding=replace(self.finding, message=message, problem=problem))

    def blaming(self, element: Element, message: str, kind: CauseKind = CauseKind.EXACT) -> "Case":
        assert self.origin is not None
        return replace(
            self, path=CausePath(Blame(kind, element, Symptom.EDGE, message=message), [], self.origin)
        )

    def walked_from(self, element: Element, symptom: Symptom) -> CausePath | None:
        assert self.origin is not None
        end = Walk(self.origin, lambda: None).go_on(Continue(element, symptom))
        return end if isinstance(end, CausePath) else None

    def is_mended_by(self, element: Element, *values: float) -> bool:
        return self.origin is not None and Trial(element.node, self.origin).mends(
            with_value(element, *values)
        )

    @cached_property
    def is_inside_call(self) -> bool:
        return self.origin is not None and is_step_of_call(self.origin)

    @cached_property
    def culprit(self) -> Culprit | None:
        """Of an origin at a pole or outside a domain. It must enter element by element."""
        if (origin := self.origin) is None:
            return None
        given = [each.source for each in reversed(origin.operands) if not each.is_literal]
        if self.is_inside_call:
            steps = [
                it
                for it in steps_behind(origin)
                if not (origin.site.is_backward and _is_gradient(it, origin))
            ]
            own = [each for each in steps if is_same_call(each.site, origin.site)]
            if any(each.node.operands and not each.node.role.is_elementwise for each in own):
                return None
            given = [each for each in steps if each not in own]
        given = [each for each in given if is_float(each.node.dtype)]
        for element in given:
            value = float(element.computed)
            step = max(_NUDGE, 2 * float(ml_dtypes.finfo(element.node.dtype).eps)) * max(abs(value), 1)
            if side := next((it for it in (1, -1) if self.is_mended_by(element, value + it * step)), 0):
                return Culprit(element, side)
        return next((Culprit(each, 0) for each in given if self.is_mended_by(each, 0.37, 2.3)), None)


def _is_gradient(element: Element, origin: Element) -> bool:
    """Whether it is what the backward pass brings to the origin's call, or a sum of that."""
    is_own_step = element.node.role.is_elementwise and is_same_call(element.site, origin.site)
    return element.site.is_backward and not is_own_step
