"""`nanpass.jax.checked` against `jax.jit`."""

import functools

import numpy as np
import pytest
from support import need_module

import nanpass
from nanpass import NanCheckError
from nanpass.errors import UnsupportedError

jax = need_module("jax")
jnp, P = jax.numpy, jax.sharding.PartitionSpec
checked = nanpass.jax.checked
X = np.array([1.0, 2.0, 3.0, 4.0], np.float32)
KEEP = np.array([True, False, True, True])


@pytest.fixture
def mesh():
    if jax.device_count() < 4:
        return jax.sharding.Mesh(jax.devices("cpu")[:4], ("x",))
    return jax.sharding.Mesh(jax.devices()[:4], ("x",))


def first_finding(function, *args):
    with pytest.raises(NanCheckError) as caught:
        function(*args)
    return caught.value.report.findings[0]


def test_pytrees_and_keywords_give_what_jit_gives():
    def f(params, *, scale, unused=None):
        return {"y": params["w"] * scale + params["b"][0], "n": (params["b"][1] + 1, None)}

    params = {"w": X, "b": [jnp.float16(2), 3]}
    ours, theirs = (g(f)(params, scale=0.5, unused=X) for g in (checked, jax.jit))
    assert jax.tree.structure(ours) == jax.tree.structure(theirs)
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs)):
        assert jax.typeof(a) == jax.typeof(b)
        np.testing.assert_array_equal(a, b)


def test_the_error_names_the_origin_and_shows_its_line():
    def softplus(x):
        grown = jnp.exp(x)
        return jnp.log(1 + grown)

    with pytest.raises(NanCheckError, match=r"\+inf at index 2 of `stablehlo.exponential at ") as caught:
        checked(softplus)(np.array([0, 1, 100], np.float32))
    assert (caught.value.kind, caught.value.index) == ("+inf", 2)
    assert "grown = jnp.exp(x)" in str(caught.value.report)
    assert np.isinf(caught.value.report.outputs[0][2])
    assert not any("nanpass/jax" in place for place in caught.value.report.findings[0].locations)


def test_one_trace_and_one_compilation_a_shape(compilations):
    traces = []
    f = checked(lambda x: (traces.append(x.shape), jnp.log(x))[1])
    on_device = jax.device_put(X)
    for x in (X, X + 1, on_device, X[:2], X):
        f(x)
    first_finding(f, -X)
    assert traces == [(4,), (2,)]
    assert len(compilations) == 2


def test_static_arguments_by_position_or_name_as_a_decorator():
    @checked(static_argnames="how")
    def f(x, how, scale=1):
        """Its own words."""
        return {"log": jnp.log, "abs": jnp.abs}[how](x) * scale

    assert (f.__name__, f.__doc__) == ("f", "Its own words.")
    np.testing.assert_array_equal(f(-X, "abs"), X)
    np.testing.assert_array_equal(f(-X, how="abs", scale=2), 2 * X)
    assert first_finding(f, -X, "log").op == "stablehlo.log"
    with pytest.raises(ValueError, match="hashable"):
        f(X, ["log"])
    by_type = checked(lambda x, flag: x + isinstance(flag, bool), static_argnums=-1)
    assert (by_type(0.0, 1), by_type(0.0, True)) == (0, 1)


def test_a_method():
    class Model:
        @functools.partial(checked, static_argnums=0)
        def apply(self, x):
            return jnp.sqrt(x)

    assert first_finding(Model().apply, -X).op == "stablehlo.sqrt"


@pytest.mark.parametrize(
    ("function", "op"),
    [
        (lambda x: jnp.log(x - 2).astype(jnp.int32), "stablehlo.log"),
        (lambda x: jnp.argmax(jnp.sqrt(x - 2)), "stablehlo.sqrt"),
        (lambda x: jnp.argsort(jnp.sqrt(x - 2)), "stablehlo.sqrt"),
        (lambda x: jax.lax.top_k(jnp.sqrt(x - 2), 2)[1], "stablehlo.sqrt"),
        (lambda x: jax.lax.fori_loop(0, 9, lambda i, y: y * y, x), "stablehlo.multiply"),
        (lambda x: jax.lax.scan(lambda c, y: (c + (1 / (y - 3)).astype(int), y), 0, x), "stablehlo.divide"),
        (lambda x: jnp.where(KEEP, x * 1e38, -jnp.inf), "stablehlo.multiply"),
        (lambda x: jnp.where(KEEP, x, -jnp.inf) * 1e38, "stablehlo.multiply"),
    ],
)
def test_errors_that_never_show_in_a_float_result_or_hide_behind_a_mask(function, op):
    assert first_finding(checked(function), X).op == op


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jax.nn.softmax(jnp.where(KEEP, x, -jnp.inf)),
        lambda x: jax.nn.log_softmax(jnp.where(KEEP, x, -jnp.inf) / 0.7),
        lambda x: x.at[1].set(-jnp.inf),
        lambda x: jnp.argmax(jnp.where(KEEP, x, -jnp.inf)),
        lambda x: jax.lax.fori_loop(0, 3, lambda i, y: y + 1, jnp.where(KEEP, x, jnp.inf)),
        lambda x: jnp.where(x > 2, jnp.sqrt(x - 2), 0),
        lambda x: 1 / jnp.exp(100 * x),
    ],
)
def test_no_replay_without_an_error(function, replays, compilations):
    result = checked(function)(X)
    assert (replays, len(compilations)) == ([], 1)
    np.testing.assert_allclose(result, jax.jit(function)(X), rtol=1e-6)


def test_a_mask_passed_as_an_argument_is_intended_but_hides_no_overflow(replays):
    f, mask = checked(lambda x, mask: x * x + mask), np.where(KEEP, 0, -np.inf).astype(np.float32)
    np.testing.assert_array_equal(f(X, mask), X * X + mask)
    assert not replays
    assert first_finding(f, X * 1e19 * KEEP, mask).op == "stablehlo.multiply"


def test_an_intended_inf_that_was_not_foreseen_is_replayed_once(replays):
    f = checked(lambda x: jnp.exp(jnp.where(KEEP, x, jnp.inf)).max())
    assert f(X) == f(X + 1) == np.inf
    assert len(replays) == 1


def test_a_nan_in_an_argument_with_keys_and_callbacks_around(capfd):
    def f(key, unused, x):
        jax.debug.print("x is {}", x[0], ordered=True)
        return x + jax.random.uniform(key, x.shape), key

    f, key = checked(f), jax.random.key(0)
    assert f(key, 0, X)[1] == key
    assert first_finding(f, key, 0, X * np.nan).op == "argument"
    jax.effects_barrier()
    assert capfd.readouterr().out == "x is 1.0\nx is nan\n"


def test_what_cannot_be_replayed_still_raises(monkeypatch):
    monkeypatch.setattr("nanpass.interpreter.tables.stablehlo.custom_calls.TARGETS", {})
    finding = first_finding(checked(jnp.linalg.cholesky), -np.eye(2, dtype=np.float32))
    assert (finding.severity, finding.value) == ("error", "nan")
    assert "cannot replay" in finding.message


def test_subnormals_are_flushed_as_on_the_device():
    with jax.default_device(jax.devices("cpu")[0]):
        finding = first_finding(checked(lambda x: x / jnp.linalg.norm(x)), X * 1e-20)
    assert (finding.op, finding.value) == ("stablehlo.divide", "+inf")


@pytest.mark.parametrize("shape", [(300, 128), (32771,)])
def test_one_bad_element_of_a_large_result(shape, replays):
    f, x = checked(lambda x: x * 2), np.full(shape, 1e38, np.float32)
    f(x)  # whose sum overflows
    assert not replays
    for value, kind in ((np.nan, "nan"), (3e38, "+inf"), (-3e38, "-inf")):
        x = np.zeros(shape, np.float32)
        x.flat[-1] = value
        assert first_finding(f, x).value == kind


def test_options_in_force_at_the_call_are_followed():
    f = checked(lambda x: x * jnp.ones(1))
    assert f(X).dtype == np.float32
    with jax.enable_x64():
        assert f(X).dtype == np.float64


def test_more_checks_than_the_status_usually_holds(monkeypatch):
    monkeypatch.setattr("nanpass.jax.executables._USUAL_CAPACITY", 2)
    assert first_finding(checked(lambda x: (x + 1, x + 2, jnp.log(-x))), X).op == "stablehlo.log"


def test_no_arguments_or_no_float_results():
    assert checked(lambda: None)() is None
    assert checked(lambda n: n + 1)(1) == 2
    assert first_finding(checked(lambda: jnp.zeros(2) / 0)).op == "stablehlo.divide"


@pytest.mark.parametrize("outer", [jax.jit, jax.grad, jax.vmap])
def test_an_outer_transformation_is_refused(outer):
    with pytest.raises(UnsupportedError, match="Apply it last"):
        outer(checked(jnp.sum))(X)


def test_sharded_arguments_stay_sharded(mesh):
    def f(x):
        return jnp.log(x), jnp.argmax(x, axis=1)

    rows = jax.sharding.NamedSharding(mesh, P("x"))
    x = np.arange(1, 33, dtype=np.float32).reshape(8, 4)
    logs, _ = checked(f)(jax.device_put(x, rows))
    assert logs.sharding.is_equivalent_to(rows, 2)
    assert [shard.data.shape for shard in logs.addressable_shards] == [(2, 4)] * 4
    x[7, 1] = -1  # on the last device only
    assert first_finding(checked(f), jax.device_put(x, rows)).index == (7, 1)


def test_shardings_as_options(mesh):
    rows, columns = (jax.sharding.NamedSharding(mesh, spec) for spec in (P("x"), P(None, "x")))
    f = checked(jnp.sqrt, in_shardings=rows, out_shardings=columns)
    assert f(np.ones((4, 4), np.float32)).sharding == columns
    assert first_finding(f, -np.ones((4, 4), np.float32)).op == "stablehlo.sqrt"


def test_a_cast_inside_shard_map_is_checked_on_every_device(mesh):
    f = checked(jax.shard_map(lambda x: x.astype(jnp.int32), mesh=mesh, in_specs=P("x"), out_specs=P("x")))
    np.testing.assert_array_equal(f(X), X)
    assert first_finding(f, np.array([1, 2, 3, np.nan], np.float32)).value == "nan"


def test_an_explicit_mesh():
    devices = jax.devices("cpu")[:4]
    with jax.set_mesh(jax.make_mesh((4,), ("x",), (jax.sharding.AxisType.Explicit,), devices=devices)):
        f = checked(jnp.log)
        assert f(jax.device_put(X, P("x"))).sharding.spec == P("x")
        assert first_finding(f, jax.device_put(-X, P("x"))).op == "stablehlo.log"
