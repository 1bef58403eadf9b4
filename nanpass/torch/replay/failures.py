"""Why a fused operator gives a bad element, where its steps would not tell the user."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch

from nanpass.interpreter.kernels.linear_algebra import matrix_under, zero_pivot
from nanpass.interpreter.primitives import Diagnosis, Words
from nanpass.scalars.elements import Array
from nanpass.torch.arrays import to_array
from nanpass.torch.replay.kernels import Kernel

# The argument that holds the matrix.
_FACTORED = {
    "linalg_solve_triangular": "self",
    "triangular_solve": "A",
    "cholesky_solve": "input2",
    "linalg_lu_solve": "LU",
}
_UNFACTORED = dict.fromkeys(("_linalg_solve_ex", "linalg_inv_ex", "_linalg_slogdet"), "A")

# These divide by a count, to which the user cannot add an epsilon.
DIVISION_HINTS = {
    **dict.fromkeys(
        ("var", "std", "var_mean", "std_mean"),
        "a variance needs more elements than its correction; pass correction=0, or check the batch's size",
    ),
    **dict.fromkeys(
        ("nll_loss_forward", "nll_loss2d_forward"),
        "every target is ignored or weighs 0; skip such a batch, or sum the loss and divide it yourself",
    ),
}


def diagnosis(kernel: Kernel) -> Diagnosis | None:
    name = (_FACTORED | _UNFACTORED).get(kernel.operator.base)
    if name is None or kernel.call.get("unitriangular"):
        return None
    return partial(_singular, kernel, name)


def _singular(
    kernel: Kernel, name: str, operands: Sequence[Array], result: Array, at: Sequence[int]
) -> Words | None:
    matrix = matrix_under(operands[list(kernel.call.operand_names).index(name)], result, at)
    if matrix is not None and kernel.operator.base in _UNFACTORED:
        matrix = to_array(torch.linalg.lu_factor_ex(torch.from_numpy(np.array(matrix))).LU)
    return None if matrix is None else zero_pivot(matrix)
