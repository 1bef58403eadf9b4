"""The custom calls through which JAX calls back into Python."""

from collections.abc import Sequence

from xdsl.ir import Operation

from nanpass.interpreter.machine import Machine
from nanpass.interpreter.parameters import is_token
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import Routine
from nanpass.interpreter.tables.stablehlo.decoding import backend_config
from nanpass.interpreter.values import Tensor, Value, as_stored
from nanpass.ir.types import dtype_of, shape_of
from nanpass.scalars.elements import Array
from nanpass.semantics.roles import Role


def index_of(op: Operation) -> int:
    """The callback's place in the list that JAX keeps beside the module."""
    return int(backend_config(op).get("index", 0))


def _callback(op: Operation) -> Routine:
    """A token, if there is one, comes first."""
    index = index_of(op)
    types = [(shape_of(type_), dtype_of(type_)) for type_ in op.result_types if not is_token(type_)]
    tokens = [None] * (len(op.results) - len(types))

    def routine(machine: Machine, *operands: Tensor | None) -> Sequence[Value]:
        def kernel(*arrays: Array) -> tuple[Array, ...]:
            results = machine.callbacks.call(index, arrays, gives_data=bool(types))
            return tuple(as_stored(result, *type_) for result, type_ in zip(results, types, strict=True))

        data = (operand for operand in operands if operand is not None)
        return [*tokens, *machine.apply_many(Primitive(Role.OPAQUE, kernel), *data)]

    return routine


TARGETS = {
    f"xla_ffi{kind}_python_{platform}_callback": _callback
    for kind in ("", "_partitioned")
    for platform in ("cpu", "gpu")
}
