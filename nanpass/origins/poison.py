"""Runs a program and refuses to compute on with an undefined value."""

from collections.abc import Iterator, Sequence

import numpy as np

from nanpass.errors import PoisonError
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.values import Tensor, peek
from nanpass.ir.locations import describe
from nanpass.origins.kinds import EventKind, Fault, Severity
from nanpass.origins.lineage import Lineage
from nanpass.origins.marks import Event, Mark, State, Tracked, add, numbered, tracked
from nanpass.origins.reach import all_carried, reached
from nanpass.origins.samples import sample
from nanpass.scalars.elements import Array, can_be_bad, mlir_name

_FLAGS = {Fault.BROKEN_NNAN: ("a NaN", np.isnan), Fault.BROKEN_NINF: ("an inf", np.isinf)}


def broken_promises(
    assumes: frozenset[str], primitive: Primitive, arrays: Sequence[Array], result: Array
) -> Iterator[tuple[Fault, Array]]:
    """Each fast-math flag of the op with the result elements that it makes poison."""
    for flag in map(Fault, sorted(assumes)):
        test = _FLAGS[flag][1]
        met = np.broadcast_to(test(result) if can_be_bad(result.dtype) else False, result.shape)
        for position, array in enumerate(arrays):
            if can_be_bad(array.dtype):
                met = met | reached(primitive, position, np.asarray(test(array)), arrays, result)
        if met.any():
            yield flag, np.asarray(met)


class PoisonMachine(Lineage):
    """Marks only poison, so a program without any runs as on a plain machine."""

    def propagate(
        self, primitive: Primitive, operands: Sequence[Tensor], results: tuple[Array, ...]
    ) -> Sequence[Tensor]:
        if not (primitive.poisons or self.step.assumes or Tracked in map(type, operands)):
            return results
        return [self._propagate(primitive, operands, result) for result in results]

    def _propagate(self, primitive: Primitive, operands: Sequence[Tensor], result: Array) -> Tensor:
        marks = all_carried(primitive, operands, result)
        arrays = [peek(operand) for operand in operands]
        faults = list(broken_promises(self.step.assumes, primitive, arrays, result))
        if primitive.poisons and primitive.holds is not None:
            faults.append((Fault.OUT_OF_RANGE, ~np.broadcast_to(primitive.holds(arrays[0]), result.shape)))
        for fault, mask in faults:
            if mask.any():
                numbers = numbered(np.asarray(mask))
                origin = self.new_origin(self.running_site(), fault, primitive, operands, result, numbers)
                add(marks, Mark(origin, State.TAINTED, Severity.ERROR, poison=True), numbers)
        return tracked(result, marks)

    def on_use(self, value: Tracked, end: Event) -> None:
        mark, mask = min(value.marks.items(), key=lambda item: item[0].origin.order)
        origin, element = mark.origin, sample(mark.origin, int(mask.max()))
        if origin.fault is Fault.OUT_OF_RANGE:
            cause = f"{mlir_name(origin.result.dtype)} cannot hold {float(element.operands[0]):g}"
        else:
            cause = f"it is flagged `{origin.fault}` and met {_FLAGS[origin.fault][0]}"
        where = f" at index {list(element.index)}" if element.index else ""
        use = {
            EventKind.RESULT: f"is returned as result {end.detail}",
            EventKind.ARGUMENT: f"is left in argument {end.detail}",
        }
        fate = use.get(end.kind, "is used")
        raise PoisonError(f"poison {fate}: {describe(origin.site.op)} is undefined{where}, as {cause}")
