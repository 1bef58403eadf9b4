"""The ATen operators that move, reduce, contract or sort elements."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from nanpass.interpreter.kernels.contraction import contraction
from nanpass.interpreter.kernels.sorting import reorder
from nanpass.interpreter.lanes import move
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive, Reach
from nanpass.interpreter.rows import Routine
from nanpass.interpreter.values import Tensor, peek
from nanpass.ir.types import shape_of
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import Array
from nanpass.semantics.arithmetic import ADD, MAXIMUM, MINIMUM, MULTIPLY
from nanpass.semantics.function import Function
from nanpass.semantics.ordering import select
from nanpass.semantics.roles import Role
from nanpass.torch.replay.expansions import definition_of
from nanpass.torch.replay.kernels import AtenKernel, Described

_MOVES = """
    cat stack _stack flip roll rot90 repeat constant_pad_nd pixel_shuffle pixel_unshuffle
    channel_shuffle reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d
    replication_pad3d slice_scatter select_scatter diagonal_scatter index _unsafe_index index_select gather
    take embedding masked_select masked_scatter index_copy index_fill index_put _index_put_impl
    _unsafe_index_put put scatter
"""
# They also put zeros between the elements.
_SPREADS = (
    "tril triu diag_embed block_diag select_backward slice_backward diagonal_backward im2col _chunk_cat"
)
_POSITIONS = ("index", "indices", "mask")

# What each folds, and the role of that step.
_REDUCTIONS: dict[str, tuple[Function | None, Role | None]] = {
    **dict.fromkeys(("sum", "mean"), (ADD, Role.KEEPING)),
    "prod": (MULTIPLY, Role.KEEPING),
    **dict.fromkeys(("amax", "max", "argmax"), (MAXIMUM, Role.PICK)),
    **dict.fromkeys(("amin", "min", "argmin"), (MINIMUM, Role.PICK)),
    # A logsumexp is bad where the maximum is.
    **dict.fromkeys(("aminmax", "median", "nanmedian", "mode", "kthvalue", "logsumexp"), (None, Role.PICK)),
    **dict.fromkeys(("any", "all", "_is_any_true", "_is_all_true"), (None, None)),
}
_WITH_POSITIONS = ("max", "min", "median", "nanmedian", "mode", "kthvalue")

_CONTRACTIONS = {
    "mm": ("ik", "kj", "ij"),
    "bmm": ("bik", "bkj", "bij"),
    "mv": ("ik", "k", "i"),
    "dot": ("k", "k", ""),
    "vdot": ("k", "k", ""),
}
# Sums whose terms a probe finds: of products, and of plain elements.
_CONVOLUTIONS = (
    "convolution",
    "_convolution",
    "convolution_backward",
    "conv_tbc",
    "_trilinear",
    "_scaled_mm",
)
_SUMS = """
    cumsum avg_pool2d avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d scatter_add index_add index_put
    _index_put_impl embedding_dense_backward
"""


def across(kernel: AtenKernel) -> Described | None:
    call, base = kernel.call, kernel.operator.base
    if kernel.operator.is_foreach:
        return None
    if (
        base in (*_MOVES.split(), *_SPREADS.split())
        and not call.get("accumulate")
        and call.get("reduce") is None
    ):
        return Role.MOVE, _move(kernel)
    if base in _REDUCTIONS and len(kernel.op.operands) == 1:
        function, combiner = _REDUCTIONS[base]
        role, primitive = kernel.primitive(
            Role.REDUCE,
            function,
            reach=_reduced(kernel),
            combiner=combiner,
            averages=base == "mean",
            axes=_reduced_axes(kernel),
            ranks=(0,) if base.startswith("arg") else (1,) * (base in _WITH_POSITIONS),
            sums_in_f32=True,
        )
        assert isinstance(primitive, Primitive)
        if function is None and combiner is not None:
            primitive = kernel.foreign(
                primitive, definition=definition_of(kernel) if base in ("logsumexp", "aminmax") else None
            )
        return role, _skipping_nans(primitive) if base == "nanmedian" else primitive
    if base in _CONTRACTIONS:
        product = contraction(*_CONTRACTIONS[base], kernel.dtypes[0])
        return Role.CONTRACT, replace(product, kernel=kernel.single, sums_in_f32=True)
    if base in _CONVOLUTIONS:
        like = Primitive(Role.CONTRACT, kernel, products=_products(kernel))
        return Role.CONTRACT, kernel.foreign(like, is_probed=True)
    if base in _SUMS.split():
        like = Primitive(Role.REDUCE, kernel, ADD, combiner=Role.KEEPING, products=_products(kernel))
        return Role.REDUCE, kernel.foreign(like, is_probed=True, attempt=kernel.attempt)
    if base in ("sort", "topk") and kernel.shapes[0]:
        return Role.SORT, _sort(kernel)
    return None


def _move(kernel: AtenKernel) -> Primitive | Routine:
    """The tracer also runs it on masks, in types that PyTorch lacks. Those travel as f64."""
    indices = tuple(at for at, name in enumerate(kernel.call.operand_names) if name in _POSITIONS)
    dtypes = kernel.operand_dtypes
    data = [at for at in range(len(dtypes)) if at not in indices]

    def moving(*arrays: Array) -> Array:
        arrays = arrays[: len(dtypes)]
        if all(arrays[at].dtype == dtypes[at] for at in data):
            return kernel.single(*arrays)
        wide = [array if at in indices else array.astype(np.float64) for at, array in enumerate(arrays)]
        return kernel.call(*wide, stand_in=torch.float64)[0].astype(arrays[data[0]].dtype)

    primitive = Primitive(Role.MOVE, moving, indices=indices, attempt=kernel.attempt)
    pads = kernel.operator.base == "constant_pad_nd" and len(dtypes) == 1
    if pads or kernel.operator.base in _SPREADS.split():
        zero = np.zeros((), dtypes[0])  # else the result would seem to hold only the operand's elements
        return lambda machine, *operands: [machine.apply(primitive, *operands, zero)]
    return primitive


def _products(kernel: AtenKernel) -> list[list[tuple[int, ...]]] | None:
    call, base = kernel.call, kernel.operator.base
    if base in ("convolution", "_convolution"):
        return [[(0, 1), (2,)][: len(kernel.op.operands) - 1]]
    if base == "convolution_backward":  # of the gradient, the input and the weight
        gradients: list[list[tuple[int, ...]]] = [[(0, 2)], [(0, 1)], [(0,)]]
        return [gradients[at] for at in call.fresh]
    if base in _CONVOLUTIONS or min(call.get("alpha") or 1, call.get("divisor_override") or 1) < 0:
        return None
    return [[(at,) for at, name in enumerate(call.operand_names) if name not in _POSITIONS]]


def _reduced_axes(kernel: AtenKernel) -> tuple[int, ...]:
    dim, rank = kernel.call.get("dim"), len(shape_of(kernel.op.operands[0].type))
    every = dim is None or dim == [] or not rank
    return tuple(range(rank)) if every else tuple((np.atleast_1d(dim) % rank).tolist())


def _reduced(kernel: AtenKernel) -> Reach:
    axes = _reduced_axes(kernel)
    keepdims = len(kernel.shapes[0]) == len(shape_of(kernel.op.operands[0].type))
    return lambda position, mask, arrays: np.asarray(mask.max(axes, keepdims=keepdims, initial=0))


def _skipping_nans(primitive: Primitive) -> Routine:
    """The NaNs are left out on purpose, so they reach the result only where there is nothing else."""

    def routine(machine: Machine, operand: Tensor) -> Sequence[Tensor]:
        array = peek(operand)
        if np.isnan(widen(machine.compute(primitive, [array])[0])).any():
            return machine.apply_many(primitive, operand)
        is_nan = np.asarray(np.isnan(widen(array)))
        rest = move(machine, lambda bare, marked: select(is_nan, bare, marked), array, operand)
        return machine.apply_many(primitive, rest)

    return routine


def _sort(kernel: AtenKernel) -> Routine:
    def routine(machine: Machine, operand: Tensor) -> Sequence[Tensor]:
        _, order = kernel(machine.sample(operand))
        axis = kernel.call.get("dim") % operand.ndim
        positions = np.broadcast_to(np.indices(operand.shape, np.int64, sparse=True)[axis], operand.shape)
        return reorder(machine, order, [operand, positions], [0], axis)

    return routine
