"""`stablehlo.custom_call`, by the name of its target."""

from collections.abc import Callable, Sequence

import numpy as np
from xdsl.dialects.builtin import TupleType
from xdsl.ir import Operation, Region

from nanpass.errors import UnsupportedError
from nanpass.interpreter.devices import refuse_other_devices
from nanpass.interpreter.kernels.comparators import Comparator
from nanpass.interpreter.kernels.pooling import reduce_window
from nanpass.interpreter.kernels.reduction import Fold
from nanpass.interpreter.kernels.sorting import reorder, top_k
from nanpass.interpreter.kernels.windows import Window
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.registry import rows_of
from nanpass.interpreter.rows import YIELD, Routine, Row, elementwise
from nanpass.interpreter.tables.stablehlo import expectations, host_callbacks, lapack
from nanpass.interpreter.tables.stablehlo.decoding import backend_config, static_shape, used_integers
from nanpass.interpreter.tables.stablehlo.random import dynamic_rng_bit_generator
from nanpass.interpreter.values import Tensor
from nanpass.ir.attributes import decoded
from nanpass.ir.ops import Symbols
from nanpass.ir.types import dtype_of, shape_of
from nanpass.semantics import special
from nanpass.semantics.roles import Role

Prepare = Callable[[Operation], Primitive | Routine]


def _marker(op: Operation) -> Primitive | Routine:
    """Says where or how a value is kept, and leaves it as it is."""
    if op.results and tuple(op.result_types) != tuple(op.operand_types):
        refuse_other_devices()
    return YIELD.prepare(op)


def _allocate_buffer(op: Operation) -> Primitive:
    zeros = np.broadcast_to(np.zeros((), dtype_of(op.results[0].type)), static_shape(op))
    return Primitive(Role.EMPTY, lambda: zeros)


def _as_chlo(op: Operation) -> Primitive | Routine:
    """Portable artifacts write some CHLO ops as calls to `mhlo.<name>`."""
    return rows_of("chlo")[decoded(op, "call_target_name").replace("mhlo.", "chlo.")].prepare(op)


def _top_k(op: Operation) -> Routine:
    config = backend_config(op)
    if not config.get("largest", True):
        raise UnsupportedError("a top-k of the least elements is not supported")
    return lambda machine, operand: top_k(machine, operand, config["k"])


def _xla_top_k(op: Operation) -> Routine:
    """XLA's own call gives the values and the indices as one tuple."""
    if not isinstance(pair := op.results[0].type, TupleType):
        raise UnsupportedError("only the form that gives a tuple is supported")
    k = shape_of(pair.types.data[0])[-1]
    return lambda machine, operand: [tuple(top_k(machine, operand, k))]


def _dynamic_top_k(op: Operation) -> Routine:
    return lambda machine, operand, k, *shapes: top_k(machine, operand, used_integers(machine, k))


def _called_region(op: Operation) -> Region:
    [name] = decoded(op, "called_computations")
    function = Symbols().lookup(op, name)
    if function is None:
        raise UnsupportedError(f"the function {name} is not in this module")
    return function.regions[0]


def _approx_top_k(op: Operation) -> Routine:
    """Exact, as on XLA's CPU. The operands are the inputs, their start values and, if it is dynamic, k."""
    comparator, config, count = Comparator(_called_region(op)), backend_config(op), len(op.results)
    axis = config["reduction_dim"]

    def routine(machine: Machine, *operands: Tensor) -> Sequence[Tensor]:
        inputs, k = operands[:count], shape_of(op.result_types[0])[axis]
        if k < 0:
            k = config["top_k"] if "top_k" in config else used_integers(machine, operands[2 * count])
        order = comparator.order(machine.untraced(), list(map(machine.sample, inputs)), axis)
        return reorder(machine, order.take(range(k), axis), inputs, comparator.keys, axis)

    return routine


def _dynamic_reduce_window(op: Operation) -> Routine:
    fold, count = Fold.of_region(_called_region(op)), len(op.results)

    def routine(machine: Machine, *operands: Tensor) -> Sequence[Tensor]:
        dimensions, strides, base_dilations, window_dilations, padding = (
            used_integers(machine, value) for value in operands[2 * count : 2 * count + 5]
        )
        window = Window(dimensions, strides, padding, base_dilations, window_dilations)
        return reduce_window(machine, window, operands[:count], operands[count : 2 * count], fold)

    return routine


_MARKERS = (
    "annotate_device_placement",
    "LayoutConstraint",
    "MoveToDevice",
    "MoveToHost",
    "Sharding",
    "SPMDFullToShardShape",
    "SPMDShardToFullShape",
    "xla.sdy.FuncResultSharding",
    "xla.sdy.GlobalToLocalShape",
    "xla.sdy.LocalToGlobalShape",
    "xla.sdy.PropagationBarrier",
    "xla.sdy.ShardingGroup",
)
_PLATFORMS = ("cpu", "cu", "hip")
_CHLO_OPS = ("acos", "acosh", "asin", "asinh", "atanh", "cosh", "erf", "sinh", "tan")

TARGETS: dict[str, Prepare] = {
    **expectations.TARGETS,
    **lapack.TARGETS,
    **host_callbacks.TARGETS,
    **dict.fromkeys(_MARKERS, _marker),
    **{f"mhlo.{name}": _as_chlo for name in _CHLO_OPS},
    **{f"{platform}_lgamma_ffi": elementwise(special.LGAMMA).prepare for platform in _PLATFORMS},
    **{f"{platform}_digamma_ffi": elementwise(special.PSI).prepare for platform in _PLATFORMS},
    "AllocateBuffer": _allocate_buffer,
    "ApproxTopK": _approx_top_k,
    "TopK": _xla_top_k,
    "mhlo.topk": _top_k,
    "stablehlo.dynamic_approx_top_k": _approx_top_k,
    "stablehlo.dynamic_reduce_window": _dynamic_reduce_window,
    "stablehlo.dynamic_rng_bit_generator": dynamic_rng_bit_generator,
    "stablehlo.dynamic_top_k": _dynamic_top_k,
}
# Targets that users register.
REGISTERED_TARGETS: dict[str, Prepare] = {}


def _custom_call(op: Operation) -> Primitive | Routine:
    target = decoded(op, "call_target_name")
    prepare = REGISTERED_TARGETS.get(target) or TARGETS.get(target)
    if prepare is None:
        raise UnsupportedError(
            f"the custom call `{target}` is not supported; `nanpass.register_custom_call` can supply it"
        )
    return prepare(op)


ROWS = {"custom_call": Row(Role.OPAQUE, _custom_call)}
