"""Why a fused operator gives a bad element, where it has no steps that would tell."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from nanpass.interpreter.kernels.linear_algebra import matrix_under, zero_pivot
from nanpass.interpreter.primitives import Diagnose
from nanpass.scalars.elements import Array
from nanpass.semantics.problems import Diagnosis, Problem
from nanpass.torch.arrays import to_array
from nanpass.torch.replay.kernels import AtenKernel

# The argument that holds the matrix.
_FACTORED = {
    "linalg_solve_triangular": "self",
    "triangular_solve": "A",
    "cholesky_solve": "input2",
    "linalg_lu_solve": "LU",
}
_UNFACTORED = dict.fromkeys(("_linalg_solve_ex", "linalg_inv_ex", "_linalg_slogdet"), "A")
_FAST_ATTENTION = ("_transformer_encoder_layer_fwd", "_native_multi_head_attention")
_SHARED_MASK = 0  # the `mask_type` of one that has no axis for the samples


def diagnosis_of(kernel: AtenKernel) -> Diagnose | None:
    if kernel.operator.base == "_ctc_loss":
        return partial(_cannot_align, kernel)
    if kernel.operator.base in _FAST_ATTENTION:
        return partial(_masked_row, kernel)
    name = (_FACTORED | _UNFACTORED).get(kernel.operator.base)
    if name is None or kernel.call.get("unitriangular"):
        return None
    return partial(_singular, kernel, name)


def _argument(kernel: AtenKernel, operands: Sequence[Array], name: str) -> Any:
    names = kernel.call.operand_names
    return operands[names.index(name)] if name in names else kernel.call.get(name)


def _singular(
    kernel: AtenKernel, name: str, operands: Sequence[Array], result: Array, at: Sequence[int]
) -> Diagnosis | None:
    matrix = matrix_under(_argument(kernel, operands, name), result, at)
    if matrix is not None and kernel.operator.base in _UNFACTORED:
        matrix = to_array(torch.linalg.lu_factor_ex(torch.from_numpy(np.array(matrix))).LU)
    return None if matrix is None else zero_pivot(matrix)


def _masked_row(
    kernel: AtenKernel, operands: Sequence[Array], result: Array, at: Sequence[int]
) -> Diagnosis | None:
    """These take any element of the mask that is not 0 to hide its key."""
    if (mask := _argument(kernel, operands, "mask")) is None or not at:
        return None
    own = mask if kernel.call.get("mask_type") == _SHARED_MASK else mask[at[0]]
    if not (own != 0).all(axis=-1).any():
        return None
    message = f"every key of a row of sample {at[0]} is masked, which gives NaN in PyTorch's fast path"
    return Diagnosis(message, Problem.ROW_MASKED)


def _cannot_align(
    kernel: AtenKernel, operands: Sequence[Array], result: Array, at: Sequence[int]
) -> Diagnosis | None:
    """Each label takes a frame, and so does the blank between two equal labels."""
    if len(at) != 1:
        return None
    (sample,), targets = at, _argument(kernel, operands, "targets")
    frames, lengths = (
        np.ravel(_argument(kernel, operands, it)) for it in ("input_lengths", "target_lengths")
    )
    start = int(lengths[:sample].sum())
    labels = (targets[sample] if targets.ndim == 2 else targets[start:])[: lengths[sample]]
    repeats = int(np.count_nonzero(labels[1:] == labels[:-1]))
    if len(labels) + repeats <= frames[sample]:
        return None
    needs = f", and needs {len(labels) + repeats} frames since labels repeat" if repeats else ""
    return Diagnosis(
        f"the CTC target of sample {sample} is too long for its input: it has length {len(labels)}{needs}, "
        f"but the input has length {frames[sample]}",
        Problem.CANNOT_ALIGN,
    )
