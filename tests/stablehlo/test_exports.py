"""`jax.export`: symbolic shapes, portable artifacts and sharding."""

import numpy as np
import pytest
from stablehlo.against_xla import assert_same, jax, normal, parse

import nanpass
from nanpass.errors import InputError, UnsupportedError

jnp, lax, P = jax.numpy, jax.lax, jax.sharding.PartitionSpec
X = normal(6, 4)


def export(function, shape="2*n, 4"):
    dimensions = jax.export.symbolic_shape(shape, constraints=["n >= 2"] if "n" in shape else [])
    return jax.export.export(jax.jit(function))(jax.ShapeDtypeStruct(dimensions, np.float32))


def rearranged(x):
    rows = jnp.arange(x.shape[0])
    return (
        x.reshape(2, -1) + x.mean(),
        jnp.pad(x, ((x.shape[0], 1), (0, 0))),
        x[1::2],
        x[::-1][:, rows % 4],
        x.at[rows // 2].add(x),
        lax.dynamic_slice(x, (x.argmax(), 0), (x.shape[0] - 1, 4)),
        jnp.concatenate([x, jnp.tril(x)]),
    )


def windowed(x):
    image = x[None, None]
    pooled = lax.reduce_window(x, -np.inf, lax.max, (3, 1), (2, 1), "SAME")
    return x.cumsum(0), pooled, lax.conv(image, jnp.ones((2, 1, 3, 2)), (2, 1), "SAME")


def ranked(x):
    return lax.top_k(x.T, x.shape[0] - 1), lax.approx_max_k(x.T, x.shape[0] - 2), jnp.argsort(x, 0)


def drawn(x):
    return [jax.random.uniform(jax.random.key(3, impl=impl), x.shape) + x for impl in ("threefry2x32", "rbg")]


def solved(x):
    gram = x @ x.T + jnp.eye(x.shape[0])
    return jnp.linalg.solve(gram, x), jnp.linalg.cholesky(gram), jnp.linalg.eigvalsh(gram)


@pytest.mark.parametrize("function", [rearranged, windowed, ranked, drawn, solved])
def test_symbolic_shapes(function):
    exported = export(function)
    assert_same(nanpass.run(parse(exported.mlir_module()), X), jax.tree.leaves(exported.call(X)))


def test_a_shape_that_breaks_the_exports_assumptions_is_refused():
    with pytest.raises(InputError, match="Division had remainder 1 when computing the value of 'n'"):
        nanpass.run(parse(export(rearranged).mlir_module()), normal(5, 4))


def test_chlo_ops_in_a_portable_artifact(tmp_path):
    def function(x):
        return lax.top_k(x, 2), lax.erf(x), jnp.sinh(x), jnp.arccos(x), lax.lgamma(x), jnp.tan(x)

    (tmp_path / "artifact").write_bytes(export(function, "6, 4").mlir_module_serialized)
    assert_same(nanpass.run(nanpass.load(tmp_path / "artifact"), X), jax.tree.leaves(jax.jit(function)(X)))


def mesh_of(devices):
    return jax.sharding.Mesh(np.array(jax.devices()[:devices]), ("d",))


def run_lowered(function):
    return nanpass.run(parse(jax.jit(function).lower(X).as_text()), X)


@pytest.mark.parametrize("shardy", [True, False])
def test_sharding_constraints_change_no_value(shardy):
    rows = jax.sharding.NamedSharding(mesh_of(2), P("d"))
    before = jax.config.jax_use_shardy_partitioner
    jax.config.update("jax_use_shardy_partitioner", shardy)
    try:
        assert_same(run_lowered(lambda x: lax.with_sharding_constraint(x + 1, rows)), [X + 1])
    finally:
        jax.config.update("jax_use_shardy_partitioner", before)


def test_a_debug_print_is_skipped_and_a_callback_with_results_is_refused():
    assert_same(run_lowered(lambda x: (jax.debug.print("{}", x), -x)[1]), [-X])
    with pytest.raises(UnsupportedError, match="Python callback"):
        run_lowered(lambda x: jax.pure_callback(np.sin, x, x))
