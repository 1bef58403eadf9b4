"""Runs a program and refuses to compute on with an undefined value."""

from collections.abc import Iterator, Sequence

import numpy as np

from nanpass.errors import PoisonError
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.values import Value, peek
from nanpass.ir.locations import describe
from nanpass.origins.flow import carried, reached
from nanpass.origins.lineage import Lineage
from nanpass.origins.marks import Event, Mark, Marks, State, Tracked, add, numbered, tracked
from nanpass.origins.samples import sample
from nanpass.origins.sites import Site
from nanpass.scalars.elements import Array, can_be_bad, mlir_name

_FLAGS = {"nnan": ("a NaN", np.isnan), "ninf": ("an inf", np.isinf)}


def broken_promises(
    assumes: frozenset[str], primitive: Primitive, arrays: Sequence[Array], result: Array
) -> Iterator[tuple[str, Array]]:
    """Each fast-math flag of the op with the result elements that it makes poison."""
    for flag in sorted(assumes):
        test = _FLAGS[flag][1]
        met = np.broadcast_to(test(result) if can_be_bad(result.dtype) else False, result.shape)
        for position, array in enumerate(arrays):
            if can_be_bad(array.dtype):
                met = met | reached(primitive, position, np.asarray(test(array)), arrays, result)
        if met.any():
            yield flag, np.asarray(met)


class PoisonMachine(Lineage):
    """Marks only poison, so a program without any runs as on a plain machine."""

    def settle(
        self, primitive: Primitive, operands: Sequence[Value], results: tuple[Array, ...]
    ) -> list[Value]:
        if not (primitive.poisons or self.step.assumes or Tracked in map(type, operands)):
            return list(results)
        return [self._settle(primitive, operands, result) for result in results]

    def _settle(self, primitive: Primitive, operands: Sequence[Value], result: Array) -> Value:
        marks: Marks = {}
        for position in range(len(operands)):
            for mark, mask in carried(primitive, operands, result, position).items():
                add(marks, mark, mask)
        arrays = [peek(operand) for operand in operands]
        causes = list(broken_promises(self.step.assumes, primitive, arrays, result))
        if primitive.poisons and primitive.holds is not None:
            causes.append(("cast", ~np.broadcast_to(primitive.holds(arrays[0]), result.shape)))
        for cause, mask in causes:
            if mask.any():
                numbers = numbered(np.asarray(mask))
                birth = self.new_birth(Site.running(self), cause, primitive.role, operands, result, numbers)
                add(marks, Mark(birth, State.TAINTED, "error", poison=True), numbers)
        return tracked(result, marks)

    def arrive(self, value: Tracked, end: Event) -> None:
        mark, mask = min(value.marks.items(), key=lambda item: item[0].birth.order)
        birth, element = mark.birth, sample(mark.birth, int(mask.max()))
        if birth.value == "cast":
            cause = f"{mlir_name(birth.result.dtype)} cannot hold {float(element.operands[0]):g}"
        else:
            cause = f"it is flagged `{birth.value}` and met {_FLAGS[birth.value][0]}"
        where = f" at index {list(element.index)}" if element.index else ""
        use = {
            "result": f"is returned as result {end.detail}",
            "argument": f"is left in argument {end.detail}",
        }
        fate = use.get(end.kind, "is used")
        raise PoisonError(f"poison {fate}: {describe(birth.site.op)} is undefined{where}, as {cause}")
