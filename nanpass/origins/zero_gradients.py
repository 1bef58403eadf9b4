"""Notes where a NaN meets a gradient of 0, which is how a `where` fails to shield its unused branch.

Marks go forward from a bad element, and a 0 is none. So the chain only gets a note of that factor, and
`causes/selects.py` walks back from it.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.values import Tensor, peek
from nanpass.origins.backward import before_broadcast, unravelled
from nanpass.origins.kinds import EventKind
from nanpass.origins.lineage import Lineage
from nanpass.origins.marks import Event, Mark, State, Tracked, in_state, marks_of
from nanpass.origins.sites import Occurrence
from nanpass.scalars.elements import Array
from nanpass.semantics.arithmetic import DIVIDE, MULTIPLY

PRODUCTS = (MULTIPLY, DIVIDE)
_MOST_IN_CHAIN = 8


def with_zero_factors(
    machine: Lineage, product: Primitive, operands: Sequence[Tensor], result: Tracked
) -> Tracked:
    """For a product in the backward pass."""
    site, arrays = machine.running_site(), list(map(peek, operands))

    def noted(mark: Mark, mask: Array) -> Mark:
        earlier = [event.site for event in mark.chain if event.zero]
        if mark.state is not State.NAN or site in earlier or len(earlier) >= _MOST_IN_CHAIN:
            return mark
        at = (0,) * (result.ndim - mask.ndim) + unravelled(int(mask.argmax()), mask.shape)
        elements = [np.asarray(array[before_broadcast(array.shape, at)]) for array in arrays]
        for position in range(1 if product.function is DIVIDE else 2):
            if elements[position] != 0:
                continue
            # A select that a bad element has steered, as in the derivative of relu(NaN), was no guard.
            tainted = in_state(marks_of(operands[position]), State.TAINTED)
            if not tainted[before_broadcast(tainted.shape, at)]:
                run = site, machine.running_iterations(), machine.device
                taken = tuple(element.tobytes() for element in elements)
                zero = Occurrence(*run, product.role, result.shape, result.dtype, at, taken, position)
                return replace(mark, chain=(*mark.chain, Event(EventKind.UNSELECTED, site, zero=zero)))
        return mark

    marks = {noted(mark, mask): mask for mark, mask in result.marks.items()}
    return Tracked(result.array, marks, result.saturated)
