"""Status mode in StableHLO: in the interpreter and on XLA."""

import numpy as np
import pytest
from lowering_tools import (
    assert_same_as_checks,
    checked,
    compile_on_xla,
    exported,
    lowered,
    on_iree,
    on_xla,
    sample,
)
from support import FAULTS, MODELS, need_module

import nanpass
from nanpass.reader import parse, to_text
from nanpass.status import decode_status

jax = need_module("jax")
jnp, lax = jax.numpy, jax.lax


def checks_in_a_condition(x):
    return lax.while_loop(lambda x: jnp.log(x).sum() > -5, lambda x: x - 1, x)


def later_op_fails_first(x):
    def step(x, _):
        root = jnp.sqrt(x)
        log = jnp.log(x)
        return x - 1, root + log

    return lax.scan(step, x, length=5)[1]


def only_the_branch_taken(x):
    branches = [lambda x: jnp.log(-x), lambda x: jnp.exp(x * 100), lambda x: x]
    return lax.switch((x[0] > 1).astype(np.int32) + (x[0] > 50), branches, x)


def one_callee_twice(x):
    root = jax.jit(lambda x: jnp.sqrt(x))
    harmless = jnp.where(x > 3, root(x - 3), 0)
    return harmless + root(x) / (x - 2)


def composite(x):
    return lax.composite(lambda x: jnp.log(x - 2), name="test.shifted_log")(x)


def nested_loops(x):
    return lax.fori_loop(0, 2, lambda _, x: checks_in_a_condition(x) + 2, x)


@pytest.mark.parametrize(
    "function",
    [
        checks_in_a_condition,
        later_op_fails_first,
        only_the_branch_taken,
        one_callee_twice,
        composite,
        nested_loops,
    ],
)
def test_the_status_passes_through_control_flow(function):
    x = np.float32([2, 4])
    assert assert_same_as_checks(checked(exported(function, x)), [x], nanpass.run, on_xla, tolerance=1e-5)


def test_a_condition_is_checked_when_the_body_never_runs():
    x = np.float32([0, 1])
    (failure,) = assert_same_as_checks(checked(exported(checks_in_a_condition, x)), [x], nanpass.run, on_xla)
    assert failure.kind == "-inf"


@pytest.mark.parametrize("shape", [(), (0, 3), (33,), (37, 41), (32, 64), (2, 3, 1000)])
def test_the_last_element_is_scanned(shape):
    x = np.ones(shape, np.float32)
    x.reshape(-1)[-1:] = -1
    assert len(assert_same_as_checks(checked(exported(jnp.log, x)), [x], nanpass.run, on_xla)) == 2 * (
        x.size > 0
    )


def test_xla_does_not_simplify_a_check_away():
    x = np.float32([np.inf, 1])
    failures = assert_same_as_checks(checked(exported(lambda x: (x - x)[1:], x)), [x], on_xla)
    assert [failure.kind for failure in failures] == ["nan"]


@pytest.mark.parametrize("report", ["new", "all"])
def test_constants_are_scanned_when_lowering(report):
    x = np.float32([1, 2])
    module = checked(exported(lambda x: jnp.exp(x + np.float32([0, -np.inf])), x), report=report)
    assert bool(assert_same_as_checks(module, [x], nanpass.run, on_xla, tolerance=1e-6)) == (report == "all")


@pytest.mark.parametrize(
    "folder",
    [
        FAULTS / "jax_streaming_softmax_loop",
        FAULTS / "jax_fp8_scale_overflow",
        MODELS / "jax_while_cond_solver",
    ],
    ids=lambda folder: folder.name,
)
def test_exported_programs(folder):
    assert_same_as_checks(*sample(folder), nanpass.run, on_xla, tolerance=1e-3)


def test_iree_compiles_the_same_status():
    x = np.linspace(2, 4, 100, dtype=np.float32)
    assert assert_same_as_checks(checked(exported(later_op_fails_first, x)), [x], on_iree, tolerance=1e-4)


def test_dynamic_shapes(request):
    from nanpass.backends.jobs import Job
    from nanpass.backends.xla import execute

    request.addfinalizer(lambda: jax.config.update("jax_enable_x64", False))  # `execute` turns it on

    def on_xla_once_refined(module, *arrays):
        return execute(Job(to_text(module), "main", arrays)).results

    argument = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 2"), np.float32)
    module = checked(jax.export.export(jax.jit(one_callee_twice))(argument).mlir_module())
    x = np.float32([[4, 5], [6, 2], [7, 8]])
    assert assert_same_as_checks(module, [x], nanpass.run, on_xla_once_refined, tolerance=1e-5)


@pytest.mark.parametrize("manual", [False, True])
def test_a_sharded_program_stays_sharded(manual):
    mesh = jax.make_mesh((2, 2), ("a", "b"), axis_types=(jax.sharding.AxisType.Auto,) * 2)
    spec = jax.P("a", "b")
    x = jax.device_put(np.arange(64, 0, -1, dtype=np.float32).reshape(8, 8), jax.NamedSharding(mesh, spec))

    def function(x):
        return lax.fori_loop(0, 2, lambda _, x: jnp.log(x), x)

    function = jax.shard_map(function, mesh=mesh, in_specs=spec, out_specs=spec) if manual else function
    module = lowered(checked(exported(function, x)))
    executable = compile_on_xla(module, devices=4)
    result, status = executable.execute_sharded([x]).disassemble_into_single_device_arrays()
    assert [shard.shape for shard in result] == [(4, 4)] * 4
    for shard in status:
        first = decode_status(module, shard).first
        assert first.kinds == ("-inf",) and first.label.startswith("stablehlo.log")


def test_shardings_of_results_count_the_status():
    module = lowered(
        checked(
            parse("""module { sdy.mesh @mesh = <["a"=2]>
      func.func private @f(%x: tensor<2xf32>) -> tensor<2xf32> {
        %y = stablehlo.log %x : tensor<2xf32>
        return %y : tensor<2xf32> }
      func.func @main(%x: tensor<2xf32>) -> (tensor<2xf32> {jax.result_info = "y"}) {
        %y = call @f(%x) {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{"a"}]>]>}
          : (tensor<2xf32>) -> tensor<2xf32>
        %z = call @f(%y) {mhlo.sharding = "{devices=[2]<=[2]}"} : (tensor<2xf32>) -> tensor<2xf32>
        return %z : tensor<2xf32> } }""")
        )
    )
    text = to_text(parse(to_text(module)))
    assert '<[<@mesh, [{"a"}]>, <@mesh, [{}]>]>' in text
    assert '"{{devices=[2]<=[2]}, {replicated}}"' in text
    assert 'res_attrs = [{jax.result_info = "y"}, {}]' in text
