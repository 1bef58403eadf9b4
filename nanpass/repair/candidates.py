"""The set of ops to try next. It grows from the ops that a report names."""

from collections.abc import Sequence

from xdsl.ir import Attribute

from nanpass.repair.op_graph import OpGraph, Ops
from nanpass.repair.peaks import Peaks
from nanpass.repair.suspects import Suspect
from nanpass.transforms.widening.eligibility import Widths


def first_faults(suspects: Sequence[Suspect], graph: OpGraph, peaks: Peaks) -> list[Suspect]:
    """Without those that may only follow from an overflow, as 0/0 follows when 1/inf has given zeros."""
    overflows = {each.origin for each in suspects if each.origin is not None and peaks.overflows(each.origin)}
    later = graph.after(overflows) - overflows
    return [each for each in suspects if each.origin not in later]


class Candidates:
    def __init__(self, graph: OpGraph, peaks: Peaks, wide: Attribute, suspects: Sequence[Suspect]) -> None:
        self._graph, self._peaks, self._widths = graph, peaks, Widths(wide)
        self._seeds: Ops = {op for each in suspects for op in each.ops}
        # A subtraction that cancels is exact itself; the digits were lost in its operands.
        cancels = any(each.finding.cause and each.finding.cause.kind == "cancellation" for each in suspects)
        self._back, self._ahead = 2 * cancels, 0
        self._has_met_more = False

    def current(self) -> Ops:
        """The seeds, the ops a few steps around them, and those that follow until their values fit again."""
        graph, fitted = self._graph, self._peaks.until_it_fits
        behind = fitted(graph.within(self._seeds, self._back, graph.producers, self._widths))
        return fitted(graph.within(behind, self._ahead, graph.consumers, self._widths))

    def reach_back(self) -> None:
        self._back = 2 * self._back or 2

    def reach_ahead(self) -> None:
        self._ahead = 2 * self._ahead or 2

    def take(self, suspects: Sequence[Suspect]) -> bool:
        """Adds the faults that a trial has met. Whether any of their ops is new."""
        faults = first_faults(suspects, self._graph, self._peaks)
        new = {op for each in faults for op in each.ops} - self.current()
        if new and self._has_met_more:  # one fault hides the next; do not meet them a run at a time
            new.update(filter(self._peaks.overflows, self._graph.after(new)))
        self._seeds |= new
        self._has_met_more |= bool(new)
        return bool(new)
