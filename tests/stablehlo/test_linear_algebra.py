"""JAX's LAPACK calls."""

import itertools

import numpy as np
import pytest
from stablehlo.against_xla import assert_function_agrees, jax, normal

jnp, linalg = jax.numpy, jax.lax.linalg


def gram(a):
    return a @ a.mT.conj() + jnp.eye(a.shape[-2], dtype=a.dtype)


def triangular_solves(a):
    names = ("left_side", "lower", "transpose_a", "conjugate_a", "unit_diagonal")
    return [
        linalg.triangular_solve(gram(a), a, **dict(zip(names, options)))
        for options in itertools.product((False, True), repeat=len(names))
    ]


def factorisations(a):
    wide, tall = a[..., :3, :], a[..., :3]
    form, basis = linalg.schur(a)
    return {
        "cholesky": jnp.linalg.cholesky(gram(a)),
        "lu": (linalg.lu(a), linalg.lu(wide)),
        "qr": [jnp.linalg.qr(m, mode) for m in (wide, tall) for mode in ("reduced", "complete")],
        "pivoted qr": linalg.qr(a, pivoting=True),
        "qr multiply": jax.scipy.linalg.qr_multiply(tall, a, "right"),
        "eigh": (jnp.linalg.eigh(gram(a)), jnp.linalg.eigvalsh(a, "U")),
        "svd": (jnp.linalg.svd(wide), jnp.linalg.svd(tall, full_matrices=False), jnp.linalg.svdvals(a)),
        "qr svd": linalg.svd(tall, algorithm=linalg.SvdAlgorithm.QR),
        "eig": (linalg.eig(a), jnp.linalg.eigvals(a)),
        "schur": (abs(form), abs(basis), basis @ form @ basis.mT.conj()),  # the phases are LAPACK's choice
        "hessenberg": linalg.hessenberg(a),
        "tridiagonal": (linalg.tridiagonal(gram(a)), linalg.tridiagonal(gram(a), lower=False)),
        "tridiagonal solve": linalg.tridiagonal_solve(a[..., 0], a[..., 1] + 5, a[..., 2], a),
    }


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_factorisations(dtype):
    assert_function_agrees(factorisations, normal(2, 4, 4, dtype=dtype))


def test_every_kind_of_triangular_solve():
    assert_function_agrees(triangular_solves, normal(2, 3, 3, dtype=np.complex64))


@pytest.mark.parametrize("fault", [0.0, np.nan])
def test_a_matrix_that_fails_leaves_the_rest_of_its_batch_alone(fault):
    def factor(a):
        return jnp.linalg.cholesky(a), jnp.linalg.inv(a), jnp.linalg.svdvals(a), jnp.linalg.eigvals(a)

    assert_function_agrees(factor, np.stack([np.full((3, 3), fault), np.diag([3, 2, 1])]).astype(np.float32))
