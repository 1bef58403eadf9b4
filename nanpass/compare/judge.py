"""Holds an array against a value of the reference, with the room that the way to that value calls for."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from xdsl.ir import Operation

from nanpass.compare.graph import Graph, Key, Node
from nanpass.compare.tolerance import EXACT, Tolerance, bad_on_one_side, default_rtol
from nanpass.errors import NanpassError
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import role_of
from nanpass.ir.functions import References
from nanpass.ir.ops import walk
from nanpass.ir.types import optional_dtype
from nanpass.scalars.closeness import epsilon
from nanpass.scalars.conversion import as_double, round_to
from nanpass.scalars.elements import FLOATS, Array, is_float
from nanpass.semantics.arithmetic import ADD
from nanpass.semantics.roles import Role

# One trial's random errors may happen to cancel, so its effect is taken several times over.
_NOISE_MARGIN = 4


class Judge:
    """The default tolerance is wider for a value that came through a coarser type, or a sum that cancels."""

    def __init__(self, graph: Graph, tolerance: Tolerance) -> None:
        self.graph, self.tolerance = graph, tolerance

    def differing(self, node: Node, other: Array) -> Array:
        found = self.tolerance.differing(node.array, other)
        if not found.any() or node.array.shape != other.shape or self.tolerance == EXACT:
            return found
        if np.array_equal(found, bad_on_one_side(node.array, other)):
            return found
        return self.tolerance.differing(
            node.array, other, least_rtol=self._least_rtols[node], noise=self._noise(node)
        )

    def differs(self, node: Node, other: Array) -> bool:
        return bool(self.differing(node, other).any())

    @cached_property
    def _least_rtols(self) -> dict[Node, float]:
        """For each node, the default of the coarsest type that anything was rounded to on the way."""
        references = References(walk(self.graph.program.entry.get_toplevel_object()))  # type: ignore[arg-type]
        found: dict[Node, float] = {}
        for node in self.graph.nodes.values():
            own = 0.0 if node.op is None else _coarsest(node.op, references, set())
            found[node] = max([own, *(found[source] for source in node.sources)])
        return found

    def _noise(self, node: Node) -> Array | float:
        """How far each element moves when the sums before it are rounded in another order."""
        trial = self._trial.get(node.key)
        if trial is None or trial.shape != node.array.shape or not trial.size:
            return 0.0
        with np.errstate(all="ignore"):
            moved = np.nan_to_num(np.abs(as_double(trial) - as_double(node.array)), nan=0.0, posinf=0.0)
            return np.asarray(_NOISE_MARGIN * np.maximum(moved, np.median(moved)))

    @cached_property
    def _trial(self) -> dict[Key, Array]:
        try:
            trial = _Reordered(self.graph.outline, self.graph.arguments, self.graph.settings)
        except NanpassError:
            return {}
        return {key: node.array for key, node in trial.nodes.items()}


def _coarsest(root: Operation, references: References, seen: set[Operation]) -> float:
    found = 0.0
    for op in walk(root):
        if role_of(op).may_compute_bad:
            dtypes = (optional_dtype(type_) for type_ in op.result_types)
            found = max([found, *(default_rtol(dtype) for dtype in dtypes if dtype is not None)])
        for callee in references.functions(op):
            if callee not in seen:
                seen.add(callee)
                found = max(found, _coarsest(callee, references, seen))
    return found


class _Reordered(Graph):
    """Moves each sum up or down by what another order can change: one rounding of its terms' total size."""

    @cached_property
    def _random(self) -> np.random.Generator:
        return np.random.default_rng(0)

    def compute(self, primitive: Primitive, arrays: Sequence[Array]) -> tuple[Array, ...]:
        results = super().compute(primitive, arrays)
        is_sum = primitive.role is Role.CONTRACT or (
            primitive.role is Role.REDUCE and primitive.function is ADD
        )
        if not is_sum or len(results) != 1 or not all(is_float(x.dtype) for x in (*arrays, *results)):
            return results
        (total,) = results
        (size,) = super().compute(primitive, [np.abs(array) for array in arrays])
        rounding = min(epsilon(total.dtype), epsilon(FLOATS["f32"])) / 2  # narrow types are summed in f32
        error = np.nan_to_num(as_double(size), nan=0.0, posinf=0.0) * rounding
        moved = as_double(total) + error * self._random.choice((-1, 1), total.shape)
        return (round_to(np.asarray(moved), total.dtype),)
