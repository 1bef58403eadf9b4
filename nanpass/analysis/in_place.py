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

from nanpass.analysis.accesses import captured, linalg_outputs
from nanpass.interpreter.redundancy import masked_op
from nanpass.interpreter.tables import role_of
from nanpass.ir.functions import References, is_function
from nanpass.ir.ops import op_name

# Only these say which buffer is to take a result. The ops of the others always get a new one.
_WITH_DESTINATIONS = ("linalg.", "scf.", "affine.", "cf.", "vector.", "bufferization.", "tensor.insert")
_WITHOUT_DESTINATIONS = ("stablehlo.", "chlo.", "mhlo.", "sdy.", "tosa.", "nanpass.", "tensor.pad")
_NO_HOME: frozenset[SSAValue] = frozenset()


def is_tensor(value: SSAValue) -> bool:
    return isinstance(value.type, builtin.TensorType | builtin.UnrankedTensorType)


def has_destinations(ops: Iterable[Operation]) -> bool:
    return any(op_name(op).startswith(_WITH_DESTINATIONS) for op in ops)


class InPlace:
    def __init__(self, ops: Sequence[Operation], references: References) -> None:
        """`ops` are in the order of the program."""
        self._homes: dict[SSAValue, frozenset[SSAValue]] = {}
        self._entry_arguments: set[SSAValue] = set()
        for op in ops if has_destinations(ops) else ():
            if op.regions and not op_name(op).startswith(_WITHOUT_DESTINATIONS):
                for block in (block for region in op.regions for block in region.blocks):
                    self._homes.update(
                        {value: frozenset([value]) for value in block.args if is_tensor(value)}
                    )
                    if is_function(op) and op not in references.users and not block.first_use:
                        self._entry_arguments.update(block.args)
            if op_name(op) == "bufferization.to_tensor":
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
        name = op_name(op)
        if name.startswith(_WITHOUT_DESTINATIONS) or not any(map(is_tensor, op.results)):
            return _NO_HOME
        if name.startswith("linalg.") and op.regions:
            destinations = list(linalg_outputs(op))
        elif role_of(op).only_moves and not op.regions and name != "func.call":
            destinations = list(op.operands)  # a view has another type than its source
        else:
            values = (*masked_op(op).operands, *captured(op))
            destinations = [value for value in values if value.type in op.result_types]
        return _NO_HOME.union(*(self._homes.get(value, _NO_HOME) for value in destinations))
