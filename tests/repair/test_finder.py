"""Repairs are small, take few runs, and agree with NumPy in f64."""

import runpy

import numpy as np
import pytest
from support import FAULTS, ROOT, need_module

import nanpass
from nanpass.compiled.running import explain_compiled
from nanpass.reader import from_mlir
from nanpass.repair.agreement import distance
from nanpass.repair.finder import NoRepair, Repair, find_repair
from nanpass.repair.repair_text import accuracy_words

HALF = np.float16


def repaired(module, *arrays):
    report = nanpass.explain(module, *arrays)
    assert report.fails("warning")
    before = nanpass.to_text(module)
    outcome = find_repair(report.run, report)
    assert nanpass.to_text(module) == before
    return outcome


def repaired_jax(function, *arguments):
    jax = need_module("jax")
    module = from_mlir(jax.jit(function).lower(*arguments).compiler_ir())
    return repaired(module, *jax.tree.leaves(arguments))


def normal(*shape, scale=1.0):
    return (np.random.default_rng(len(shape)).standard_normal(shape) * scale).astype(HALF)


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


@pytest.mark.parametrize(
    "folder, backend, exact",
    [
        (
            ROOT / "examples" / "attention",
            "xla",
            lambda q, k, v: softmax(np.where(np.tri(6, dtype=bool), q @ k.T / 4, -np.inf)) @ v,
        ),
        (FAULTS / "jax_attention_f16_overflow", "xla", lambda keys, query: softmax(keys @ query / 2)),
        (FAULTS / "jax_rms_norm_all_zeros", "xla", lambda x: x / np.sqrt((x * x).mean() + 1e-5)),
        (FAULTS / "torch_negative_variance", "iree", lambda x: (x - x.mean()) / np.sqrt(x.var() + 1e-5)),
    ],
    ids=["attention", "scores", "rms_norm", "variance"],
)
def test_a_repair_is_quiet_and_right_on_a_compiler(folder, backend, exact):
    need_module("jax"), need_module("iree.compiler")
    arrays = list(np.load(folder / "inputs.npz").values())
    repair = repaired(nanpass.load(folder / "model.mlir"), *arrays)
    report = explain_compiled(nanpass.parse(nanpass.to_text(repair.trial.module)), arrays, backend=backend)
    assert not report.fails("warning") and repair.runs <= 5
    expected = exact(*(array.astype(np.float64) for array in arrays))
    np.testing.assert_allclose(report.outputs[0], expected, rtol=5e-3, atol=5e-3)


def test_one_layer_of_the_transformer():
    need_module("jax")
    transformer = runpy.run_path(str(ROOT / "benchmarks" / "transformer.py"))
    layers, x, _ = transformer["arguments"](HALF)
    layers[2]["query"] *= 60
    layers[2]["key"] *= 60
    repair = repaired_jax(transformer["forward"], layers, x)
    assert len(repair.sites) < repair.float_ops / 10 and repair.runs <= 5


def normalised_layers(weights, x):
    jax = need_module("jax")
    for number, weight in enumerate(weights):
        with jax.named_scope(f"block_{number}"):
            x = jax.nn.relu(x @ weight)
            x = x / jax.numpy.linalg.norm(x, axis=-1, keepdims=True)
    return x


def test_only_the_faulty_layer_is_widened_though_layers_share_functions():
    weights = [normal(16, 16, scale=300 if number == 2 else 1) for number in range(4)]
    repair = repaired_jax(normalised_layers, weights, normal(4, 16))
    assert {site.scope for site in repair.sites} == {"block_2"} and repair.runs == 2


def test_faults_that_hide_each_other_do_not_take_a_run_each():
    repair = repaired_jax(normalised_layers, [normal(16, 16, scale=400)] * 8, normal(4, 16))
    assert len({site.scope for site in repair.sites}) == 8 and repair.runs <= 4


def test_an_underflow_in_a_loop():
    jax = need_module("jax")
    odds = np.full(40, 0.25, HALF)
    repair = repaired_jax(
        lambda p: jax.numpy.log(jax.lax.fori_loop(0, 40, lambda i, c: c * p[i], HALF(1))), odds
    )
    assert str(repair.trial.wide) == "f32"
    np.testing.assert_allclose(repair.trial.report.outputs[0], 40 * np.log(0.25), rtol=1e-3)


def test_a_variance_that_is_positive_but_noise_is_no_repair():
    jnp = need_module("jax.numpy")

    def standardised(y, np):
        mean = y.mean(-1, keepdims=True)
        return (y - mean) / np.sqrt((y * y).mean(-1, keepdims=True) - mean * mean)

    y = normal(8, 16) + HALF(200)
    repair = repaired_jax(lambda y: standardised(y, jnp), y)
    np.testing.assert_allclose(repair.trial.report.outputs[0], standardised(y.astype(float), np), atol=0.1)


def test_a_value_that_would_be_lost_after_the_repair_stays_wide():
    """10 / x² fits f16 in one element, and is 0 there in the other."""
    x = np.array([1, 60000], HALF)
    repair = repaired_jax(lambda x: 10 / (x * x) * x * x, x)
    np.testing.assert_allclose(repair.trial.report.outputs[0], [10, 10], rtol=1e-2)


def test_f64_is_taken_where_f32_will_not_do():
    jnp = need_module("jax.numpy")
    repair = repaired_jax(lambda x: jnp.log(jnp.exp(x)), HALF(200))
    assert isinstance(repair, Repair) and str(repair.trial.wide) == "f64"
    assert repair.trial.report.outputs[0] == 200


@pytest.mark.parametrize("name", ["jax_fully_masked_row", "jax_nan_in_input", "torch_zero_scale_int8"])
def test_no_wider_type_helps(name):
    need_module("jax"), need_module("torch_mlir")
    outcome = repaired(
        nanpass.load(FAULTS / name / "model.mlir"), *np.load(FAULTS / name / "inputs.npz").values()
    )
    assert isinstance(outcome, NoRepair) and not outcome.obstacles


def test_noise_in_a_result_that_is_truly_zero_is_no_difference():
    weights, zero = np.array([2.0, 1.0]), np.zeros(2)
    assert distance([weights, zero + 1e-5], [weights, zero]) == 0
    assert distance([weights, zero + 0.5], [weights, zero]) == np.inf
    assert distance([weights * [1, 0]], [weights]) == 0.5


def test_a_distance_without_a_scale_is_put_into_words():
    away = distance([np.float32([1, 0])], [np.float64([0, 0])])
    assert "0 or finite where these are not" in accuracy_words(away)
    assert accuracy_words(0.0125).startswith("its results differ by 1.2% from")
