"""Folds that only compare and choose, such as argmax. They are known by what they do, not by their form."""

import math
from collections.abc import Callable, Sequence
from itertools import product

import numpy as np
from xdsl.ir import SSAValue

from nanpass.interpreter.body import Body
from nanpass.interpreter.primitives import Primitive
from nanpass.ir.types import dtype_of
from nanpass.scalars.elements import BOOL, Array, DType, can_be_bad, is_float

Combiner = Callable[[Sequence[Array], Sequence[Array]], Sequence[Array]]

_MOST_CASES = 1 << 17


def only_selects(
    body: Body, accumulators: Sequence[SSAValue], elements: Sequence[SSAValue]
) -> list[int] | None:
    """If the body only compares and chooses among its arguments: the element of each accumulator's type."""
    known = set(body.inputs)
    for step in body.steps:
        chooses = isinstance(step.action, Primitive) and step.action.role.only_chooses
        on_truths = all(dtype_of(value.type) == BOOL for value in (*step.op.operands, *step.op.results))
        if not (step.lanewise and known.issuperset(step.operands) and (chooses or on_truths)):
            return None
        known.update(step.results)
    if not set(body.inputs).isdisjoint(body.outputs or ()):
        return None  # handing an argument on is no choice
    pairing: list[int] = []
    for accumulator in accumulators:
        free = [
            i for i, element in enumerate(elements) if element.type == accumulator.type and i not in pairing
        ]
        pairing += free[:1]
    return pairing if len(pairing) == len(accumulators) == len(elements) else None


def is_associative(combine: Combiner, dtypes: Sequence[DType], with_nan: bool) -> bool:
    """Such a body sees only how its operands are ordered, so trying every order of three is a proof."""
    domains = []
    for dtype in dtypes:
        values: list[float] = [0, 1] if dtype == BOOL else [-1, 0, 1, 2]
        if is_float(dtype):
            values = [-0.0, 0.0, 1, 2] + [np.nan] * (with_nan and can_be_bad(dtype))
        domains.append(np.array(values).astype(dtype))
    if math.prod(map(len, domains)) ** 3 > _MOST_CASES:
        return False
    cases = np.array(list(product(*(range(len(domain)) for domain in domains * 3)))).T
    columns = [domain[case] for domain, case in zip(domains * 3, cases)]
    a, b, c = (columns[start : start + len(dtypes)] for start in range(0, len(columns), len(dtypes)))
    results = zip(combine(combine(a, b), c), combine(a, combine(b, c)))
    return all(left.tobytes() == right.tobytes() for left, right in results)


def select_in_pairs(combine: Combiner, rows: Sequence[Array], starts: Sequence[Array]) -> list[Array]:
    """Folds the first axis in a logarithmic number of steps, keeping the elements in order."""
    shape = rows[0].shape[1:]
    leftovers = []
    while len(rows[0]):
        if len(rows[0]) % 2:
            leftovers.append([row[-1, ...] for row in rows])
        if len(rows[0]) == 1:
            break
        rows = combine([row[:-1:2] for row in rows], [row[1::2] for row in rows])
    for leftover in reversed(leftovers):
        starts = combine(starts, leftover)
    return [np.broadcast_to(start, shape) for start in starts]
