"""Diagnoses of linear algebra: what it is about a matrix that a routine or its derivative cannot take."""

import math
from dataclasses import replace

import ml_dtypes
import numpy as np

from nanpass.causes.calls import is_inside, is_same_call, steps_behind
from nanpass.causes.cases import Case
from nanpass.causes.decisions import CauseKind
from nanpass.causes.elements import Element
from nanpass.causes.selects import compared
from nanpass.causes.shadows import as_type
from nanpass.causes.trials import Trial, stored_as
from nanpass.causes.wording import shown
from nanpass.ir.attributes import decoded
from nanpass.report.numbers import significant
from nanpass.scalars.elements import FLOATS, Array, DType, is_float, mlir_name
from nanpass.semantics.problems import Problem
from nanpass.semantics.roles import Role
from nanpass.semantics.transcendental import LOG

_EIGEN, _SINGULAR = "eigenvalue", "singular value"
_SPECTRA = {
    **dict.fromkeys(("syevd", "heevd", "geev", "aten._linalg_eigh", "aten.linalg_eig"), _EIGEN),
    **dict.fromkeys(("gesdd", "gesvd", "aten._linalg_svd"), _SINGULAR),
}
_CHOLESKY = ("potrf", "aten.linalg_cholesky_ex")
_DETERMINANTS = ("det", "linalg_det", "slogdet", "linalg_slogdet", "slogdet_lu")
_LARGEST = 4096


def _routine(element: Element) -> str | None:
    from nanpass.interpreter.tables.stablehlo.lapack import routine_of  # it loads the table

    if element.node.role is not Role.OPAQUE:
        return None
    return routine_of(decoded(element.site.op, "call_target_name", "")) or element.site.name


def equal_values(case: Case, origin: Element) -> Case | None:
    """The derivative of a decomposition divides by the gaps between its values."""
    operands = origin.elementwise_operands()
    if case.finding.problem is not Problem.POLE or not operands:
        return None
    divisor = operands[-1].source
    behind = [divisor, *steps_behind(divisor)] if is_same_call(divisor.site, origin.site) else []
    own = (each for each in behind if _routine(each) in _SPECTRA and is_same_call(each.site, origin.site))
    values = sorted({each.at: each for each in reversed(list(own))}.values(), key=lambda each: each.at)
    if not values:
        return None
    first, noun = values[0], _SPECTRA[_routine(values[0]) or ""]
    matrix = f"matrix {list(first.at[:-1])}" if first.at[:-1] else "the matrix"
    if len(values) == 1 and first.computed == 0 and noun == _SINGULAR:
        undefined = ", where its vectors have no derivative" if origin.site.is_backward else ""
        found = case.diagnosed(f"the matrix is singular: a singular value is 0{undefined}", Problem.SINGULAR)
        return found.blaming(first, f"singular value {first.at[-1]} of {matrix} is 0")
    if len(values) != 2 or not origin.site.is_backward:
        return None
    second = values[1]
    are = f"both {shown(first)}" if first.stored == second.stored else f"{shown(first)} and {shown(second)}"
    equal = "equal" if first.stored == second.stored else "too close to tell apart"
    found = case.diagnosed(
        f"two {noun}s are {equal}, so their vectors have no derivative", Problem.EQUAL_VALUES
    )
    return found.blaming(first, f"{noun}s {first.at[-1]} and {second.at[-1]} of {matrix} are {are}")


def bad_determinant(case: Case, origin: Element) -> Case | None:
    negative = case.diagnosed(
        "the determinant is negative, so it has no logarithm", Problem.NEGATIVE_DETERMINANT
    )
    if origin.node.role is Role.SELECT:
        signs = (it for it in compared(origin) if _routine(it) == "aten._linalg_slogdet" and it.computed < 0)
        return next((negative.blaming(sign, "the sign of the determinant is -1") for sign in signs), None)
    if not origin.computes(LOG) or origin.site.is_backward:
        return None
    operand = origin.operands[0].source
    if operand.computed == 0 and is_inside(origin.site, *_DETERMINANTS):
        return replace(
            case.diagnosed("the matrix is singular: its determinant is 0", Problem.SINGULAR), path=None
        )
    if operand.computed < 0 and operand.shadow < 0 and is_inside(operand.site, *_DETERMINANTS):
        return negative.blaming(operand, f"the determinant is {shown(operand)}")
    return None


def not_definite(case: Case, origin: Element) -> Case | None:
    """JAX fills the factor with NaN. PyTorch's `cholesky_ex` leaves the bad pivot for a log to meet."""
    given = compared(origin) if origin.node.role is Role.SELECT else [it.source for it in origin.operands]
    routine = next((each for each in given if _routine(each) in _CHOLESKY), None)
    if routine is None or (is_float(routine.node.dtype) and not _is_failed_pivot(routine)):
        return None
    found = case.diagnosed("the matrix is not positive definite", Problem.NOT_DEFINITE)
    matrices, cache = routine.node.operands[0], routine.machine.cache
    if not is_float(matrices.dtype) or matrices.shape[-1] > _LARGEST:
        return found
    batch, size = routine.at[: len(matrices.shape) - 2], matrices.shape[-1]
    computed = as_type(cache.computed(matrices), FLOATS["f64"])
    if not np.isfinite(computed[batch]).all():
        return found
    least, greatest = _extremes(computed[batch])
    true_least, _ = _extremes(as_type(cache.shadow(matrices), FLOATS["f64"])[batch])
    noise = size * float(ml_dtypes.finfo(matrices.dtype).eps) * abs(greatest)
    sizes = f"its eigenvalues run from {significant(least)} to {significant(greatest)}"
    has_lost_jitter = case.blame is not None and case.blame.lost is not None
    if (max(least, true_least) < -noise or not noise) and not has_lost_jitter:
        return found.blaming(
            routine,
            f"the matrix is at fault, and not rounding: {sizes}" if noise else "the matrix is all zeros",
        )
    found = replace(
        found, jitter=_jitter(Trial(matrices, origin), computed, matrices.dtype, max(noise, -least))
    )
    if has_lost_jitter:
        return found
    if found.jitter is None:
        return replace(found, path=None)
    dtype = mlir_name(matrices.dtype)
    fine_noise = size * float(np.finfo(np.float64).eps) * greatest
    if true_least > fine_noise:
        return found.blaming(
            routine, f"the matrix fails only by rounding in {dtype}: {sizes}", CauseKind.ROUNDING
        )
    if abs(least) <= fine_noise and matrices.dtype.itemsize < 8:
        return found.blaming(
            routine,
            f"the matrix is singular: its largest eigenvalue is {significant(greatest)}, and its smallest 0",
        )
    message = f"the matrix is singular or nearly so, and rounding in {dtype} decides: {sizes}"
    return found.blaming(routine, message, CauseKind.ROUNDING)


def _jitter(trial: Trial, matrices: Array, dtype: DType, least: float) -> float | None:
    """The first power of ten, from `least` on, that lets the factorisation succeed."""
    start = math.ceil(math.log10(least)) if least > 0 else 0
    sizes = (10.0**power for power in range(start, start + 3) if least > 0)
    identity = np.eye(matrices.shape[-1])
    return next((it for it in sizes if trial.mends([stored_as(matrices + it * identity, dtype)])), None)


def _is_failed_pivot(factor: Element) -> bool:
    return factor.at[-1] == factor.at[-2] and bool(factor.computed <= 0)


def _extremes(matrix: Array) -> tuple[float, float]:
    """The least and the greatest eigenvalue. One triangle may have been cleared."""
    values = np.linalg.eigvalsh(matrix, "L" if np.tril(matrix, -1).any() else "U")
    return float(values[0]), float(values[-1])
