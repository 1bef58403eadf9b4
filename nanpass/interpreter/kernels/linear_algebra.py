"""Factoring and solving batches of matrices, on SciPy's LAPACK. A bad element stays within its own matrix."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from nanpass.interpreter.lanes import move
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.values import Tensor
from nanpass.scalars.conversion import round_to, widen
from nanpass.scalars.elements import Array, DType
from nanpass.semantics.ordering import select
from nanpass.semantics.problems import Diagnosis, Problem
from nanpass.semantics.roles import Role
from nanpass.semantics.scipy_modules import scipy_module

# The shape, without the batch axes, and the dtype of a result.
MatrixLayout = tuple[Sequence[int], DType]


def lapack(name: str, matrix: Array) -> Any:
    """The LAPACK routine for the matrix's type: `potrf` gives `spotrf` for f32."""
    return scipy_module("linalg").get_lapack_funcs(name, (matrix,))


def for_each_matrix(
    machine: Machine,
    function: Callable[..., Sequence[Any]],
    operands: Sequence[Tensor],
    batch_shape: Sequence[int],
    layouts: Sequence[MatrixLayout],
) -> list[Tensor]:
    """The results of `function` on each batch element. One that is None, or of empty operands, is zero."""
    batch_shape, rank = tuple(batch_shape), len(batch_shape)

    def kernel(*arrays: Array) -> tuple[Array, ...]:
        results = tuple(np.zeros((*batch_shape, *shape), dtype) for shape, dtype in layouts)
        for index in np.ndindex(batch_shape) if arrays[0].size else ():
            parts = function(*(widen(array[index]) for array in arrays))
            for result, part in zip(results, parts, strict=True):
                if part is not None and result.size:
                    result[index] = part
        return results

    def reach(position: int, mask: Array, arrays: Sequence[Array]) -> Array:
        return np.asarray(mask.max(tuple(range(rank, mask.ndim)), initial=0))

    return list(machine.apply_many(Primitive(Role.OPAQUE, kernel, reach=reach), *operands))


def triangle(
    machine: Machine, matrices: Tensor, lower: bool, *, diagonal: bool = True, rest: Tensor | None = None
) -> Tensor:
    """One triangle of each matrix, and elsewhere `rest`, or zero."""
    inside = np.tri(matrices.shape[-1], k=0 if diagonal else -1, dtype=bool)
    rest = np.zeros((), matrices.dtype) if rest is None else rest
    return move(machine, partial(select, inside if lower else inside.T), matrices, rest)


def cholesky(machine: Machine, matrices: Tensor, lower: bool) -> Tensor:
    """As in XLA, a matrix that is not positive definite gives NaN throughout."""

    def factor(matrix: Array) -> Sequence[Array]:
        result, info = lapack("potrf", matrix)(matrix, lower=lower)
        return [np.full_like(result, np.nan) if info else result]

    half, layout = triangle(machine, matrices, lower), (matrices.shape[-2:], matrices.dtype)
    return for_each_matrix(machine, factor, [half], matrices.shape[:-2], [layout])[0]


def matrix_under(matrices: Array, result: Array, at: Sequence[int]) -> Array | None:
    """The matrix of a batch that an element of the result was computed from; None if that is not clear."""
    batch = matrices.shape[:-2]
    if math.prod(batch) == 1:
        return matrices.reshape(matrices.shape[-2:])
    is_aligned = result.shape[: len(batch)] == batch and result.ndim <= matrices.ndim
    return np.asarray(matrices[tuple(at[: len(batch)])]) if is_aligned else None


def zero_pivot(factor: Array) -> Diagnosis | None:
    """For a triangular matrix, or the two factors of an LU decomposition in one."""
    zeros = np.flatnonzero(widen(factor.diagonal()) == 0)
    if not zeros.size:
        return None
    return Diagnosis(f"the matrix is singular: pivot {zeros[0]} is 0", Problem.SINGULAR)


@dataclass(frozen=True, kw_only=True)
class TriangularSolve:
    """Solves `op(a) @ x = b`, or `x @ op(a) = b`. Only one triangle of `a` is read."""

    left_side: bool
    lower: bool
    unit_diagonal: bool
    transpose: bool
    conjugate: bool

    def __call__(self, machine: Machine, a: Tensor, b: Tensor) -> Tensor:
        a = triangle(machine, a, self.lower, diagonal=not self.unit_diagonal)
        solve = Primitive(Role.OPAQUE, self._solve, reach=self._reach, diagnose=self._singular)
        return machine.apply(solve, a, b)

    def _singular(self, operands: Sequence[Array], result: Array, at: Sequence[int]) -> Diagnosis | None:
        matrix = matrix_under(operands[0], result, at)
        return None if matrix is None or self.unit_diagonal else zero_pivot(matrix)

    def _solve(self, a: Array, b: Array) -> Array:
        wide_a, wide_b = widen(a), widen(b)
        trsm = scipy_module("linalg").get_blas_funcs("trsm", (wide_a, wide_b))
        options = {
            "side": not self.left_side,
            "lower": self.lower,
            "trans_a": self.transpose + self.conjugate,
            "diag": self.unit_diagonal,
        }
        result = np.empty(b.shape, wide_b.dtype)
        for index in np.ndindex(b.shape[:-2]) if b.size else ():
            result[index] = trsm(1, wide_a[index], wide_b[index], **options)
        return round_to(result, b.dtype)

    def _reach(self, position: int, mask: Array, operands: Sequence[Array]) -> Array:
        """Substitution carries an element on to the unknowns that are solved after its own equation."""
        equations, terms = (-2, -1) if self.left_side else (-1, -2)
        if position == 0:
            mask = (mask.mT if self.transpose else mask).max(terms, keepdims=True)
        if (self.lower != self.transpose) == self.left_side:
            return np.maximum.accumulate(mask, equations)
        return np.flip(np.maximum.accumulate(np.flip(mask, equations), equations), equations)
