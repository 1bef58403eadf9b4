"""`shard_map`, `pmap` and the collectives on the interpreter, against XLA on four host devices."""

import threading

import numpy as np
import pytest
from support import need_module

import nanpass
from nanpass.errors import LimitError
from nanpass.reader import from_mlir

jax = need_module("jax")
jnp, lax, P = jax.numpy, jax.lax, jax.sharding.PartitionSpec
X = np.random.default_rng(0).uniform(1, 2, (8, 4)).astype(np.float32)


def sharded(body, given, returned=None, **options):
    mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")[:4]).reshape(2, 2), ("a", "b"))
    returned = given if returned is None else returned
    return jax.shard_map(body, mesh=mesh, in_specs=given, out_specs=returned, **options)


def ring(x):
    return lax.fori_loop(0, 3, lambda i, y: y + i * lax.ppermute(y, "b", [(0, 1), (1, 0)]), x)


def nested(x):
    inner = jax.shard_map(
        lambda y: y * lax.psum(y, ("a", "b")), in_specs=P(None, "b"), out_specs=P(None, "b"), axis_names={"b"}
    )
    return inner(x)


ALL = P(("a", "b"))
PROGRAMS = {
    "other axes out": lambda: sharded(lambda x: x + lax.axis_index("b"), P(("b", "a")), P("a", "b")),
    "psum": lambda: sharded(lambda x: lax.psum(x, "a"), P("a", "b"), P(None, "b")),
    "pmax of all": lambda: sharded(lambda x: lax.pmax(x, ("a", "b")), ALL, P()),
    "psum of integers": lambda: sharded(lambda x: lax.psum((9 * x).astype(int), "b"), ALL),
    "all_gather": lambda: sharded(lambda x: lax.all_gather(x, ("b", "a"), axis=1), ALL),
    "psum_scatter": lambda: sharded(lambda x: lax.psum_scatter(x, "a", scatter_dimension=1, tiled=True), ALL),
    "all_to_all": lambda: sharded(lambda x: lax.all_to_all(x, ("a", "b"), 1, 0, tiled=True), ALL),
    "ppermute with a gap": lambda: sharded(lambda x: lax.ppermute(x, "a", [(0, 1)]), ALL),
    "in a loop": lambda: sharded(ring, ALL),
    "devices branch apart": lambda: sharded(
        lambda x: lax.psum(lax.cond(lax.axis_index("a") == 1, jnp.sin, jnp.cos, x), "a"), ALL
    ),
    "one axis manual": lambda: sharded(lambda x: lax.psum(x, "b") + x, P("b"), axis_names={"b"}),
    "nested": lambda: sharded(nested, P("a"), axis_names={"a"}),
    "gradient": lambda: jax.grad(
        lambda x: sharded(lambda y: lax.pmean((y * lax.psum(y, "a")).sum(), ("a", "b")), ALL, P())(x)
    ),
    "pmap": lambda: lambda x: jax.pmap(lambda y: y / lax.psum(y, "i"), "i")(x.reshape(4, 8)),
    "pmap in groups": lambda: (
        lambda x: jax.pmap(lambda y: lax.psum(y, "i", axis_index_groups=[[0, 3], [1, 2]]), "i")(x[:4])
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_values_are_xlas(name):
    function = PROGRAMS[name]()
    report = nanpass.jax.explain(function, X)
    assert not report.findings
    np.testing.assert_allclose(report.outputs[0], jax.jit(function)(X), rtol=1e-5)


def with_one(value, row):
    x = X.copy()
    x[row, 1] = value
    return x


def test_the_device_is_named_and_the_element_followed_to_the_others():
    def softmax(x):
        grown = jnp.exp(x)
        return (grown / lax.psum(grown.sum(), ("a", "b")))[0]

    with pytest.raises(nanpass.NanCheckError, match="on device 2") as raised:
        nanpass.jax.checked(sharded(softmax, ALL))(with_one(100, 4))
    (finding,) = raised.value.report.findings
    assert (finding.op, finding.device, finding.index) == ("stablehlo.exponential", 2, (0, 1))


def test_a_nan_that_no_device_receives_is_dropped():
    send = sharded(lambda x: lax.ppermute(jnp.log(x), "a", [(0, 1)]), ALL)
    assert not nanpass.jax.explain(send, with_one(-1, 7)).fails("warning")
    (finding,) = nanpass.jax.explain(send, with_one(-1, 3)).findings
    assert (finding.device, finding.chain[-1].message) == (1, "NaN reaches the result at [7, 1]")


@pytest.mark.parametrize("row", [0, 7])
def test_an_inf_that_is_summed_across_devices_is_no_mask(row):
    total = nanpass.jax.checked(sharded(lambda x: lax.psum(x, "a"), P("a"), P()))
    with pytest.raises(nanpass.NanCheckError, match="argument 0"):
        total(with_one(-np.inf, row))


def test_checked_takes_a_pmap():
    step = jax.pmap(lambda x: lax.pmean(jnp.log(x), "i"), "i")
    np.testing.assert_allclose(nanpass.jax.checked(step)(X[:4]), step(X[:4]), rtol=1e-6)
    with pytest.raises(nanpass.NanCheckError, match="on device 3"):
        nanpass.jax.checked(step)(with_one(-1, 3)[:4])


def test_a_device_that_fails_leaves_no_other_waiting():
    def endless_on_one(x):
        x = lax.while_loop(lambda y: y.min() < 0, lambda y: y, x)
        return lax.psum(x, ("a", "b"))

    module = from_mlir(jax.jit(sharded(endless_on_one, ALL)).lower(X).compiler_ir())
    threads = threading.active_count()
    with pytest.raises(LimitError):
        nanpass.explain(module, with_one(-1, 5), limits=nanpass.Limits(max_loop_steps=5))
    assert threading.active_count() == threads
