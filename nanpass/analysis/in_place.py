"""The tensors that bufferisation has to update in place.

A tensor is a value, so a check may read it after the op that consumes it. But that keeps the old elements
alive, and the op must then write to a copy:

    %r = scf.for ... iter_args(%sum = %zeros) {
      %next = linalg.matmul ins(%a, %b) outs(%sum)
      nanpass.check %next reads(%sum)               // now %next cannot take the buffer of %sum
      scf.yield %next                               // and MLIR refuses a loop that changes buffers
    }

A copy of a tensor that the function allocates itself does no such harm. So each tensor is given its *homes*:
the buffers from outside (those of block arguments and of `to_tensor`) in which it may live.
"""

from collections.abc import Iterable, Sequence

from xdsl.dialects import builtin
from xdsl.ir import Operation, SSAValue

from nanpass.analysis.accesses import is_memref, linalg_outputs, read_in_regions
from nanpass.analysis.conventions import (
    always_allocates,
    is_linalg,
    takes_destinations,
)
from nanpass.analysis.library_calls import is_plain_call
from nanpass.interpreter.redundancy import masked_op
from nanpass.interpreter.rows import facts_of, role_of
from nanpass.ir.functions import References, is_function

_NO_HOME: frozenset[SSAValue] = frozenset()


def is_tensor(value: SSAValue) -> bool:
    return isinstance(value.type, builtin.TensorType | builtin.UnrankedTensorType)


def has_destinations(ops: Iterable[Operation]) -> bool:
    return any(takes_destinations(op) or facts_of(op).writes_part is not None for op in ops)


def _has_new_results(op: Operation) -> bool:
    return always_allocates(op) or (facts_of(op).pads is not None and not is_linalg(op))


class InPlace:
    def __init__(self, ops: Sequence[Operation], references: References) -> None:
        """`ops` are in the order of the program."""
        self._homes: dict[SSAValue, frozenset[SSAValue]] = {}
        self._entry_arguments: set[SSAValue] = set()
        for op in ops if has_destinations(ops) else ():
            if op.regions and not _has_new_results(op):
                for block in (block for region in op.regions for block in region.blocks):
                    self._homes.update(
                        {value: frozenset([value]) for value in block.args if is_tensor(value)}
                    )
                    if is_function(op) and op not in references.users and not block.first_use:
                        self._entry_arguments.update(block.args)
            if facts_of(op).is_view and is_memref(op.operands[0]):
                self._homes[op.results[0]] = frozenset(op.results)
            elif self._homes and (homes := self._result_homes(op)):
                self._homes.update(dict.fromkeys(filter(is_tensor, op.results), homes))

    def has_home(self, value: SSAValue) -> bool:
        return value in self._homes

    def overwritten(self, op: Operation, values: Iterable[SSAValue]) -> list[SSAValue]:
        """Those of the values whose buffer the op must be free to write to."""
        homes = _NO_HOME.union(*(self._homes.get(result, _NO_HOME) for result in op.results))
        if not homes:
            return []
        if role_of(op).is_elementwise:
            # `arith` on tensors takes an operand's buffer if it can, but no caller counts on that.
            homes -= self._entry_arguments
        return [value for value in values if homes & self._homes.get(value, _NO_HOME)]

    def _result_homes(self, op: Operation) -> frozenset[SSAValue]:
        if _has_new_results(op) or not any(map(is_tensor, op.results)):
            return _NO_HOME
        if is_linalg(op) and op.regions:
            destinations = list(linalg_outputs(op))
        elif role_of(op).only_moves and not op.regions and not is_plain_call(op):
            destinations = list(op.operands)  # a view has another type than its source
        else:
            values = (*masked_op(op).operands, *read_in_regions(op))
            destinations = [value for value in values if value.type in op.result_types]
        return _NO_HOME.union(*(self._homes.get(value, _NO_HOME) for value in destinations))
