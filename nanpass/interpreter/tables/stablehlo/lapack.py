"""The LAPACK custom calls that JAX emits for a CPU. Their layouts say nothing of values, and are ignored."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
from xdsl.ir import Operation

from nanpass.errors import UnsupportedError
from nanpass.interpreter.kernels.linear_algebra import TriangularSolve, for_each_matrix, lapack, triangle
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.rows import Routine
from nanpass.interpreter.tables.stablehlo.decoding import backend_config, integers, used_shape
from nanpass.interpreter.values import Tensor
from nanpass.ir.types import dtype_of, shape_of
from nanpass.scalars.elements import Array
from nanpass.semantics.problems import Diagnosis, Problem

Config = dict[str, Any]
Results = Sequence[Any]

# jaxlib's `info` for a matrix with a NaN or an inf, on which the iterative routines may never end.
_NOT_FINITE = -4


def _is(config: Config, name: str, letter: str) -> bool:
    return bool(config[name] == ord(letter))


def _either(real_name: str, complex_name: str, matrix: Array) -> Any:
    return lapack(complex_name if matrix.dtype.kind == "c" else real_name, matrix)


def _workspace(matrix: Array) -> int:
    """Enough for the blocked algorithms."""
    return 64 * max(matrix.shape) + 65 * 64


def _potrf(config: Config, a: Array) -> Results:
    return tuple(lapack("potrf", a)(a, lower=_is(config, "uplo", "L")))


def _getrf(config: Config, a: Array) -> Results:
    lu, pivots, info = lapack("getrf", a)(a)
    return lu, pivots + 1, info


def _geqrf(config: Config, a: Array) -> Results:
    return tuple(lapack("geqrf", a)(a, lwork=_workspace(a))[:2])


def _geqp3(config: Config, a: Array, fixed_columns: Array) -> Results:
    if fixed_columns.any():
        raise UnsupportedError("a pivoted QR with fixed columns is not supported")
    return tuple(lapack("geqp3", a)(a, lwork=_workspace(a))[:3])


def _orgqr(config: Config, a: Array, tau: Array) -> Results:
    if not tau.size:
        return [np.eye(*a.shape)]
    return tuple(_either("orgqr", "ungqr", a)(a, tau, lwork=_workspace(a))[:1])


def _ormqr(config: Config, a: Array, tau: Array, c: Array) -> Results:
    side = "L" if config["left"] else "R"
    transpose = "N" if not config["transpose"] else "C" if a.dtype.kind == "c" else "T"
    return tuple(_either("ormqr", "unmqr", a)(side, transpose, a[:, : len(tau)], tau, c, _workspace(c))[:1])


def _syevd(config: Config, a: Array) -> Results:
    options = {"compute_v": _is(config, "mode", "V"), "lower": _is(config, "uplo", "L")}
    values, vectors, info = _either("syevd", "heevd", a)(a, **options)
    return vectors, values, info


def _svd(name: str, config: Config, a: Array) -> Results:
    if not np.isfinite(a).all():
        return None, None, None, None, _NOT_FINITE
    vectors = not _is(config, "mode", "N")
    options = {"compute_uv": vectors, "full_matrices": _is(config, "mode", "A")}
    work, _ = lapack(f"{name}_lwork", a)(*a.shape, **options)
    u, s, vt, info = lapack(name, a)(a, lwork=int(work.real) + 1, **options)
    return None, s, u if vectors else None, vt if vectors else None, info


def _geev(config: Config, a: Array) -> Results:
    is_complex = a.dtype.kind == "c"
    if not np.isfinite(a).all():
        return [None] * (3 if is_complex else 4) + [_NOT_FINITE]
    wanted = _is(config, "compute_left", "V"), _is(config, "compute_right", "V")
    *values, left, right, info = lapack("geev", a)(a, *wanted, lwork=_workspace(a))
    sides = [
        None if not want else vectors if is_complex else _complex_vectors(values[1], vectors)
        for want, vectors in zip(wanted, (left, right))
    ]
    return *values, *sides, info


def _complex_vectors(imaginary_parts: Array, packed: Array) -> Array:
    """LAPACK keeps a conjugate pair of eigenvectors as two real columns."""
    vectors = packed.astype(np.result_type(packed, np.complex64))
    firsts = np.flatnonzero(imaginary_parts > 0)
    vectors.imag[:, firsts] = packed[:, firsts + 1]
    vectors[:, firsts + 1] = vectors[:, firsts].conj()
    return vectors


def _gees(config: Config, a: Array) -> Results:
    if not _is(config, "sort", "N"):
        raise UnsupportedError("a sorted Schur form is not supported")
    if not np.isfinite(a).all():
        return [None] * (4 if a.dtype.kind == "c" else 5) + [_NOT_FINITE]
    wanted = _is(config, "mode", "V")
    form, selected, *values, vectors, _, info = lapack("gees", a)(lambda *_: None, a, compute_v=wanted)
    return form, vectors if wanted else None, *values, selected, info


def _gehrd(config: Config, a: Array) -> Results:
    return tuple(lapack("gehrd", a)(a, config["low"] - 1, config["high"] - 1, lwork=_workspace(a)))


def _sytrd(config: Config, a: Array) -> Results:
    return tuple(_either("sytrd", "hetrd", a)(a, lower=_is(config, "uplo", "L"), lwork=_workspace(a)))


def _gtsv(config: Config, below: Array, diagonal: Array, above: Array, b: Array) -> Results:
    """JAX pads the two outer diagonals to the length of the main one, and reads only the solution."""
    if len(diagonal) == 1:
        return None, None, None, b / diagonal, int(diagonal[0] == 0)
    *_, solution, info = lapack("gtsv", b)(below[1:], diagonal, above[:-1], b)
    return None, None, None, solution, info


def _batched(function: Callable[..., Results], op: Operation, *, core_rank: int = 2) -> Routine:
    config, dtypes = backend_config(op), [dtype_of(type_) for type_ in op.result_types]
    static_shapes = [shape_of(type_) for type_ in op.result_types]
    shape_operands = integers(op, "indices_of_shape_operands", ())

    def routine(machine: Machine, *operands: Tensor) -> Sequence[Tensor]:
        shapes = [used_shape(machine, operands[at], 1) for at in shape_operands] or static_shapes
        data = [value for at, value in enumerate(operands) if at not in shape_operands]
        batch_shape = data[0].shape[: data[0].ndim - core_rank]
        layouts = [(shape[len(batch_shape) :], dtype) for shape, dtype in zip(shapes, dtypes, strict=True)]
        return for_each_matrix(machine, partial(function, config), data, batch_shape, layouts)

    return routine


def _on_triangle(function: Callable[..., Results], op: Operation, *, keeps_rest: bool = False) -> Routine:
    """For a routine that reads one triangle: a bad element in the other does not enter it."""
    run, lower = _batched(function, op), _is(backend_config(op), "uplo", "L")

    def routine(machine: Machine, a: Tensor, *shapes: Tensor) -> Sequence[Tensor]:
        first, *others = cast(Sequence[Tensor], run(machine, triangle(machine, a, lower), *shapes))
        return [triangle(machine, first, lower, rest=a) if keeps_rest else first, *others]

    return routine


def _trsm(op: Operation) -> Routine:
    config = backend_config(op)
    solve = TriangularSolve(
        left_side=_is(config, "side", "L"),
        lower=_is(config, "uplo", "L"),
        unit_diagonal=_is(config, "diag", "U"),
        transpose=not _is(config, "trans_x", "N"),
        conjugate=_is(config, "trans_x", "C"),
    )
    # Older exports pass a scale, which is always one. A dynamic one also passes the result's shape.
    return lambda machine, a, b, *rest: [solve(machine, a, b)]


_ROUTINES: dict[tuple[str, str], Callable[[Operation], Routine]] = {
    ("gees", "gees"): partial(_batched, _gees),
    ("geev", "geev"): partial(_batched, _geev),
    ("gehrd", "gehrd"): partial(_batched, _gehrd),
    ("geqp3", "geqp3"): partial(_batched, _geqp3),
    ("geqrf", "geqrf"): partial(_batched, _geqrf),
    ("gesdd", "gesdd"): partial(_batched, partial(_svd, "gesdd")),
    ("gesvd", "gesvd"): partial(_batched, partial(_svd, "gesvd")),
    ("getrf", "getrf"): partial(_batched, _getrf),
    ("gtsv", "gtsv"): partial(_batched, _gtsv, core_rank=1),
    ("orgqr", "ungqr"): partial(_batched, _orgqr),
    ("ormqr", "unmqr"): partial(_batched, _ormqr),
    ("potrf", "potrf"): partial(_on_triangle, _potrf, keeps_rest=True),
    ("syevd", "heevd"): partial(_on_triangle, _syevd),
    ("sytrd", "hetrd"): partial(_on_triangle, _sytrd, keeps_rest=True),
    ("trsm", "trsm"): _trsm,
}

TARGETS = {
    f"lapack_{prefix}{name}_ffi": prepare
    for names, prepare in _ROUTINES.items()
    for prefixes, name in zip(("sd", "cz"), names)
    for prefix in prefixes
}


_MEANINGS = {
    "potrf": Diagnosis("the matrix is not positive definite", Problem.NOT_DEFINITE),
    "gtsv": Diagnosis("the matrix is singular", Problem.SINGULAR),
    **dict.fromkeys(("gesdd", "gesvd"), Diagnosis("the singular values did not converge")),
    **dict.fromkeys(("syevd", "heevd", "geev", "gees"), Diagnosis("the eigenvalues did not converge")),
}


def routine_of(target: str) -> str | None:
    """LAPACK's name for it, without the letter of the type."""
    routine = re.fullmatch(r"lapack_[sdcz](\w+)_ffi", target)
    return routine[1] if routine else None


def meaning_of_status(target: str) -> Diagnosis | None:
    return _MEANINGS.get(routine_of(target) or "")
