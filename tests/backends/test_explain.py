"""`nanpass.jax.explain` and `nanpass.torch.explain`."""

import numpy as np
from support import need_module

import nanpass

X = np.array([[1.0, -2.0], [3.0, 4.0]], np.float32)


def test_jax_shows_the_source_line_from_any_working_directory(tmp_path, monkeypatch):
    jnp = need_module("jax.numpy")
    monkeypatch.chdir(tmp_path)

    def f(batch, axis, *, mode):
        roots = jnp.sqrt(batch["x"]) if mode == "root" else batch["x"]
        return {"total": roots.sum(axis)}

    report = nanpass.jax.explain(f, {"x": X, "name": "first"}, 1, mode="root")
    assert (report.findings[0].op, report.findings[0].index) == ("stablehlo.sqrt", (0, 1))
    assert 'roots = jnp.sqrt(batch["x"])' in str(report)
    healthy = nanpass.jax.explain(f, {"x": X}, 0, mode="plain")
    assert not healthy.findings
    np.testing.assert_array_equal(healthy.outputs[0], X.sum(0))


def test_jax_takes_jitted_and_checked_functions():
    jax = need_module("jax")
    for wrap in (jax.jit, nanpass.jax.checked):
        f = wrap(lambda x, n: jax.numpy.log(x).reshape(n), static_argnums=1)
        assert nanpass.jax.explain(f, X, 4).findings[0].op == "stablehlo.log"


def test_jax_names_the_argument_and_the_backward_pass():
    jax = need_module("jax")
    (finding,) = nanpass.jax.explain(lambda weights, rate: weights * rate, X, float("nan")).findings
    assert finding.op == "argument"
    assert "rate" in finding.message
    assert nanpass.jax.explain(jax.grad(jax.numpy.sqrt), 0.0).findings[0].value == "+inf"


def test_torch_module_with_weights_keywords_and_a_source_line():
    torch = need_module("torch")

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = torch.nn.Linear(2, 2)

        def forward(self, x, *, extra, take_log):
            positive = torch.log(x) if take_log else x
            return {"y": self.linear(positive) + extra["bias"].float(), "none": None}

    model, x = Net(), torch.from_numpy(X).requires_grad_()
    extra = {"bias": torch.tensor([0.5, 2.0], dtype=torch.bfloat16)}
    report = nanpass.torch.explain(model, x, extra=extra, take_log=True)
    assert (report.findings[0].severity, report.findings[0].op) == ("error", "math.log")
    assert "positive = torch.log(x)" in str(report)
    healthy = nanpass.torch.explain(model, x, extra=extra, take_log=False)
    assert not healthy.findings
    np.testing.assert_allclose(healthy.outputs[0], model(x, extra=extra, take_log=False)["y"].detach(), 1e-5)


def test_torch_function_with_one_tensor_twice():
    torch = need_module("torch")

    def ratio(a, b):
        return a / (a - b)

    x = torch.ones(2)
    report = nanpass.torch.explain(ratio, x, x)
    assert report.findings[0].op == "arith.divf"
    assert "return a / (a - b)" in str(report)
