"""`jax.Ref`s, the user's transfer guard, and the results that a step spoils."""

import numpy as np
import pytest
from support import need_module

import nanpass

jax = need_module("jax")
jnp = jax.numpy
checked, explain = nanpass.jax.checked, nanpass.jax.explain


def in_a_loop(ref):
    return jax.lax.fori_loop(0, 2, lambda at, total: total + jnp.log(ref[at]), 0.0)


@pytest.mark.parametrize("closed_over", [False, True])
@pytest.mark.parametrize("reads", [lambda ref: jnp.log(ref[:2]).sum(), in_a_loop])
def test_a_ref_that_is_only_read(reads, closed_over):
    ref = jax.new_ref(jnp.array([1, np.e, np.nan]))  # the NaN is never read, and so is no result
    f, args = (
        ((lambda x: x * reads(ref)), [2.0]) if closed_over else ((lambda r, x: x * reads(r)), [ref, 2.0])
    )
    step = checked(f)
    assert step(*args) == pytest.approx(2) and not explain(f, *args).fails("warning")
    ref[1] = -3.0
    with pytest.raises(nanpass.NanCheckError, match=r"log\(-3\) is NaN"):
        step(*args)
    assert explain(f, *args).findings[0].message == "log(-3) is NaN"
    np.testing.assert_array_equal(ref[...], [1, -3, np.nan])


def test_a_late_report_is_of_what_the_ref_held_then():
    ref, step = jax.new_ref(-jnp.ones(1)), checked(lambda ref: jnp.log(ref[...]), wait=False)
    step(ref)
    ref[0] = 1.0
    with pytest.raises(nanpass.NanCheckError, match=r"log\(-1\) is NaN"):
        step.wait()


def test_a_ref_of_the_functions_own_may_be_written():
    def f(x):
        ref = jax.new_ref(x[...])
        ref[0] = jnp.log(ref[0])
        return ref[...]

    with pytest.raises(nanpass.NanCheckError, match=r"log\(-1\) is NaN"):
        checked(f)(jax.new_ref(-jnp.ones(1)))


@pytest.mark.parametrize(
    "write", [lambda ref: ref.__setitem__(0, 2.0), lambda ref: jax.ref.addupdate(ref, 0, 1.0)]
)
def test_a_write_to_the_callers_ref_is_refused(write):
    ref = jax.new_ref(jnp.ones(1))
    for call in (lambda: checked(write)(ref), lambda: explain(write, ref), checked(lambda: write(ref))):
        with pytest.raises(nanpass.UnsupportedError, match="writes to a `jax.Ref`"):
            call()
    assert ref[0] == 1


@pytest.mark.parametrize("wait", [True, False])
@pytest.mark.parametrize("guard", ["disallow", "disallow_explicit"])
def test_a_transfer_guard_holds_for_the_step_and_not_for_the_report(guard, wait):
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:2]), ("rows",))
    sharded, whole = (jax.NamedSharding(mesh, jax.P(*axes)) for axes in (["rows"], []))
    x = jax.device_put(np.float32([100, -np.inf]), sharded)
    key = jax.device_put(jax.random.key(0), whole)

    def f(x, key):
        return jnp.exp(x) + jax.random.normal(key)

    step = checked(f, wait=wait)
    with jax.transfer_guard(guard):
        with pytest.raises(nanpass.NanCheckError, match=r"exp\(100\) overflows"):
            step(x, key), step.wait()
        assert explain(f, x, key).fails()
        with pytest.raises(jax.errors.JaxRuntimeError, match="Disallowed host-to-device"):
            step(np.ones(2, np.float32), key)


def test_all_that_a_step_spoilt_is_named():
    reports = []
    step = checked(
        lambda x: {"a": jnp.log(x), "b": x, "c": jnp.log(x).sum(), "mask": x - jnp.inf},
        on_error=reports.append,
    )
    step(-jnp.ones(2))
    assert reports[0].spoilt.others == ("result['a']", "result['c']")
