"""The custom calls through which JAX calls back into Python."""

from collections.abc import Sequence

import numpy as np
from xdsl.ir import Operation

from nanpass.errors import UnsupportedError
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.parameters import is_token
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import Routine
from nanpass.interpreter.tables.stablehlo.decoding import backend_config
from nanpass.interpreter.values import Tensor, Value
from nanpass.ir.types import dtype_of, shape_of
from nanpass.scalars.elements import Array, DType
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
            return tuple(_fitted(result, *type_) for result, type_ in zip(results, types, strict=True))

        data = (operand for operand in operands if operand is not None)
        return [*tokens, *machine.apply_many(Primitive(Role.OPAQUE, kernel), *data)]

    return routine


def _fitted(array: Array, shape: tuple[int, ...], dtype: DType) -> Array:
    if array.dtype.type is np.void and array.itemsize == dtype.itemsize:  # how a saved step holds bf16
        array = array.view(dtype)
    if (array.shape, array.dtype) != (shape, dtype):
        raise UnsupportedError(
            f"the callback gave {array.dtype}{list(array.shape)}, not {dtype}{list(shape)}"
        )
    return array


TARGETS = {
    f"xla_ffi{kind}_python_{platform}_callback": _callback
    for kind in ("", "_partitioned")
    for platform in ("cpu", "gpu")
}
