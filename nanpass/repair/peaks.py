"""How large each op's results truly are, and so how far a value must stay wide before it fits again."""

from collections.abc import Iterable, Sequence

import ml_dtypes
import numpy as np
from xdsl.ir import Operation

from nanpass.interpreter.rows import role_of
from nanpass.interpreter.values import Value, bare
from nanpass.repair.op_graph import OpGraph, Ops, float_results
from nanpass.scalars.blocks import compact
from nanpass.scalars.elements import DType


class Peaks:
    """The greatest finite magnitude of each op's results, in a run in f64."""

    def __init__(self, graph: OpGraph) -> None:
        self._graph = graph
        self._peaks: dict[Operation, float] = {}

    def note(self, op: Operation, results: Sequence[Value]) -> None:
        if op in self._graph.nodes:
            for array in map(bare, results):
                if isinstance(array, np.ndarray) and array.dtype.kind in "fc":
                    sizes = np.abs(compact(array))
                    peak = float(np.max(sizes, where=np.isfinite(sizes), initial=0))
                    self._peaks[op] = max(peak, self._peaks.get(op, 0))

    def of(self, op: Operation) -> float:
        """A cast that the run in f64 had dropped gives what it is given."""
        if op not in self._peaks:
            self._peaks[op] = 0
            if role_of(op).keeps_value:
                self._peaks[op] = max(map(self.of, self._graph.producers(op)), default=0)
        return self._peaks[op]

    def overflows(self, op: Operation, dtype: DType | None = None) -> bool:
        """Whether a result is too large for `dtype`, or by default for its own type."""
        types = float_results(op) if dtype is None else [dtype]
        return any(self.of(op) > float(ml_dtypes.finfo(each).max) for each in types)

    def _misfits(self, op: Operation, types: Iterable[DType]) -> bool:
        """Too large, or so small throughout that digits are lost."""
        peak = self.of(op)
        limits = map(ml_dtypes.finfo, types)
        return any(peak > float(each.max) or 0 < peak < float(each.smallest_normal) for each in limits)

    def until_it_fits(self, ops: Ops) -> Ops:
        """`ops`, and those after them that give or take a value which its type cannot hold.

        The way may lead through ops that are wide already, as JAX's sum of f16 is.
        """
        found = set(ops)
        for dtype in {dtype for op in ops for dtype in float_results(op)}:
            pending = [op for op in ops if dtype in float_results(op)]
            seen = set(pending)
            while pending:
                op = pending.pop()
                consumers, is_misfit = self._graph.consumers(op), self._misfits(op, float_results(op))
                if is_misfit:
                    found |= {op, *consumers}
                if is_misfit or self._misfits(op, [dtype]):
                    pending += consumers - seen
                    seen |= consumers
        return found
