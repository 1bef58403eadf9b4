"""The `linalg` dialect. A named op is its body and the indexing maps that its name stands for."""

from collections.abc import Callable, Sequence

import numpy as np
from xdsl.ir import Operation
from xdsl.ir.affine import AffineMap

from nanpass.errors import UnsupportedError
from nanpass.interpreter.kernels.buffers import contents, delivered
from nanpass.interpreter.kernels.indexing_maps import einsum_maps, window_maps
from nanpass.interpreter.kernels.loop_nest import LoopNest, loop_index
from nanpass.interpreter.kernels.packing import pack, unpack
from nanpass.interpreter.kernels.reduction import reduction
from nanpass.interpreter.lanes import move
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.rows import YIELD, Routine, Row, applying
from nanpass.interpreter.values import Shaped, Tensor
from nanpass.ir.attributes import decoded
from nanpass.ir.ops import op_name, operand_groups
from nanpass.ir.types import dtype_of, shape_of
from nanpass.semantics import arithmetic
from nanpass.semantics.function import Function
from nanpass.semantics.roles import Role
from nanpass.semantics.transcendental import EXP

Maps = Callable[[Operation], Sequence[AffineMap]]


def _structured(default_maps: Maps) -> Row:
    def prepare(op: Operation) -> Routine:
        maps = decoded(op, "indexing_maps", None) or default_maps(op)
        terminator = op.regions[0].block.last_op
        assert terminator is not None
        return LoopNest(op, maps, len(terminator.operands))

    return Row(Role.STRUCTURED, prepare)


def _axes(op: Operation, position: int) -> list[str]:
    return [str(axis) for axis in range(len(shape_of(op.operands[position].type)))]


def _elementwise(op: Operation) -> Sequence[AffineMap]:
    return einsum_maps(*(_axes(op, position) for position in range(len(op.operands))))


def _transpose(op: Operation) -> Sequence[AffineMap]:
    return einsum_maps(_axes(op, 0), [str(axis) for axis in decoded(op, "permutation")])


def _without_dimensions(op: Operation, position: int) -> list[str]:
    return [axis for axis in _axes(op, position) if int(axis) not in decoded(op, "dimensions")]


def _broadcast(op: Operation) -> Sequence[AffineMap]:
    return einsum_maps(_without_dimensions(op, 1), _axes(op, 1))


def _reduce(op: Operation) -> Sequence[AffineMap]:
    count = len(op.operands) // 2
    whole = AffineMap.identity(len(_axes(op, 0)))
    kept = tuple(whole.results[int(axis)] for axis in _without_dimensions(op, 0))
    return [whole] * count + [AffineMap(whole.num_dims, 0, kept)] * count


def _with_zero_points(op: Operation, maps: Sequence[AffineMap]) -> Sequence[AffineMap]:
    """A quantised op has scalars between its two inputs and its output."""
    return [*maps[:2], *[AffineMap(maps[0].num_dims, 0, ())] * (len(op.operands) - 3), maps[2]]


def _contraction(subscripts: str) -> Row:
    return _structured(lambda op: _with_zero_points(op, einsum_maps(*subscripts.split(","))))


def _windowed(op: Operation) -> Sequence[AffineMap]:
    name = op_name(op).removeprefix("linalg.")
    if "_max" in name and not any("max" in op_name(inner) for inner in op.regions[0].ops):
        raise UnsupportedError(
            "its body takes no maximum; read the file with nanpass.load, not xDSL's parser"
        )
    strides, dilations = (decoded(op, key, None) for key in ("strides", "dilations"))
    steps = (None if given is None else list(given) for given in (strides, dilations))
    return _with_zero_points(op, window_maps(name, *steps))


def _index(op: Operation) -> Routine:
    loop, nest = decoded(op, "dim"), op.parent_op()
    while nest is not None and not op_name(nest).startswith("linalg."):
        nest = nest.parent_op()
    if nest is None:
        raise UnsupportedError("it stands outside a linalg op")
    return lambda machine: [loop_index(machine, nest, loop)]


def _softmax(op: Operation) -> Routine:
    axis, dtype = decoded(op, "dimension"), dtype_of(op.operands[0].type)
    subtract, exp, divide = (applying(f, dtype) for f in (arithmetic.SUBTRACT, EXP, arithmetic.DIVIDE))

    def routine(machine: Machine, operand: Shaped, output: Shaped) -> Sequence[Tensor]:
        def fold(function: Function, value: Tensor, start: float) -> Tensor:
            folded = machine.apply(reduction(function, [axis]), value, np.asarray(start, dtype))
            return move(machine, lambda x: np.expand_dims(x, axis), folded)

        scores = contents(machine, operand)
        weights = machine.apply(
            exp, machine.apply(subtract, scores, fold(arithmetic.MAXIMUM_NUMBER, scores, np.nan))
        )
        return delivered(
            machine, [output], [machine.apply(divide, weights, fold(arithmetic.ADD, weights, 0))]
        )

    return routine


_ELEMENTWISE = """
    map elementwise fill copy fill_rng_2d select add sub mul div div_unsigned max min powf
    abs ceil floor round negf reciprocal sqrt rsqrt square exp log tanh erf
"""
_WINDOWED = """
    conv_1d conv_2d conv_3d conv_1d_nwc_wcf conv_1d_ncw_fcw
    conv_2d_nhwc_hwcf conv_2d_nhwc_fhwc conv_2d_nchw_fchw
    conv_2d_nhwc_hwcf_q conv_2d_nhwc_fhwc_q conv_2d_nchw_fchw_q
    conv_2d_ngchw_fgchw conv_2d_ngchw_gfchw conv_2d_nhwgc_gfhwc conv_2d_ngchw_gfchw_q conv_2d_nhwgc_gfhwc_q
    conv_3d_ndhwc_dhwcf conv_3d_ndhwc_dhwcf_q conv_3d_ncdhw_fcdhw
    depthwise_conv_1d_nwc_wc depthwise_conv_1d_ncw_cw depthwise_conv_1d_nwc_wcm
    depthwise_conv_2d_nhwc_hwc depthwise_conv_2d_nchw_chw depthwise_conv_2d_nhwc_hwcm
    depthwise_conv_2d_nhwc_hwc_q depthwise_conv_2d_nhwc_hwcm_q
    depthwise_conv_3d_ndhwc_dhwc depthwise_conv_3d_ncdhw_cdhw depthwise_conv_3d_ndhwc_dhwcm
    pooling_nwc_sum pooling_ncw_sum pooling_nhwc_sum pooling_nchw_sum pooling_ndhwc_sum
    pooling_nwc_max pooling_ncw_max pooling_nhwc_max pooling_nchw_max pooling_ndhwc_max
    pooling_nwc_min pooling_nhwc_min pooling_ndhwc_min
    pooling_nwc_max_unsigned pooling_nwc_min_unsigned pooling_nhwc_max_unsigned pooling_nhwc_min_unsigned
"""

ROWS = {
    "linalg.generic": _structured(lambda op: ()).having(has_any_maps=True),
    "linalg.contract": _structured(lambda op: ()),
    "linalg.yield": YIELD,
    "linalg.index": Row(Role.SHAPE, _index, lanewise=True),
    "linalg.transpose": _structured(_transpose).having(permutes=True),
    "linalg.broadcast": _structured(_broadcast),
    "linalg.reduce": _structured(_reduce),
    "linalg.softmax": Row(Role.OPAQUE, _softmax).having(overwrites=1),
    "linalg.pack": Row(Role.MOVE, pack).having(overwrites=1, pads=lambda op: bool(operand_groups(op)[2])),
    "linalg.unpack": Row(Role.MOVE, unpack).having(overwrites=1, moves_lanes=True, slices=True),
    "linalg.dot": _contraction("k,k,"),
    "linalg.matvec": _contraction("mk,k,m"),
    "linalg.vecmat": _contraction("k,kn,n"),
    "linalg.matmul": _contraction("mk,kn,mn"),
    "linalg.quantized_matmul": _contraction("mk,kn,mn"),
    "linalg.batch_matvec": _contraction("bmk,bk,bm"),
    "linalg.batch_vecmat": _contraction("bk,bkn,bn"),
    "linalg.batch_matmul": _contraction("bmk,bkn,bmn"),
    "linalg.quantized_batch_matmul": _contraction("bmk,bkn,bmn"),
    "linalg.batch_reduce_matmul": _contraction("bmk,bkn,mn"),
    "linalg.mmt4d": _contraction("MKmk,NKnk,MNmn"),
    "linalg.batch_mmt4d": _contraction("bMKmk,bNKnk,bMNmn"),
    **{f"linalg.{name}": _structured(_elementwise) for name in _ELEMENTWISE.split()},
    **{f"linalg.{name}": _structured(_windowed) for name in _WINDOWED.split()},
}
