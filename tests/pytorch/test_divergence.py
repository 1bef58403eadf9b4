"""Runs that blow up over many steps, or over many rounds of one call.

Gradient descent on `w²/2` multiplies `w` by `1 − rate` in each step, so the pace and the onset are known.
"""

import json
import pickle
import re

import numpy as np
import pytest
from support import need_module

import nanpass
from nanpass.cli.run import main as nanpass_run

torch = need_module("torch")
nn, checked, watch = torch.nn, nanpass.torch.checked, nanpass.torch.watch


class Bowls(nn.Module):
    """`steep` has a curvature of 1, and `flat` one of 0.1."""

    def __init__(self):
        super().__init__()
        self.flat, self.steep = nn.Parameter(torch.ones(3)), nn.Parameter(torch.ones(3))

    def forward(self, x):
        return ((0.1 * self.flat.square() + self.steep.square()) * x).sum() / 2


def descent(rate, batch=lambda _: 1.0):
    net = Bowls()
    optimizer = torch.optim.SGD(net.parameters(), lr=rate(0))

    def step(x):
        optimizer.zero_grad()
        loss = net(x)
        loss.backward()
        optimizer.step()
        return loss.detach()

    def run(step):
        for at in range(200):
            optimizer.param_groups[0]["lr"] = rate(at)
            step(torch.full((3,), batch(at)))

    return step, run


def with_checked(step, run, **options):
    run(checked(step, **options))


def with_watch(step, run, **options):
    with watch(**options):
        run(step)


def failure(way, *args, **options):
    with pytest.raises(nanpass.NanCheckError) as raised:
        way(*args, **options)
    return raised.value.report


def raised_rate():
    return descent(lambda at: 0.01 if at < 40 else 4.0)


@pytest.mark.parametrize("way", [with_checked, with_watch])
def test_the_tensor_the_onset_the_pace_and_the_rate_are_named(way):
    report = failure(way, *raised_rate())
    cause = report.findings[0].cause
    assert report.step == 81  # 0.99⁴⁰ × 3⁴¹ is the first whose square overflows
    assert (cause.kind, cause.since, cause.leaders[0]) == ("divergence", 40, "net.steep")
    assert cause.message.startswith(
        "`net.steep` has grown 3× a step since step 40, when the learning rate rose from 0.01 to 4"
    )
    assert "learning rate of 4 is too high" in cause.hint and "wider" not in str(report)


def test_the_history_has_the_sizes_that_the_run_had():
    history = json.loads(failure(with_checked, *raised_rate()).to_json())["history"]
    series = {it["name"]: it for it in history["series"]}
    assert history["steps"] == [*range(82)]
    for name, kind, expected in [
        ("net.steep", "parameter", 0.99 ** np.arange(40)),
        ("net.flat.grad", "gradient", 0.1 * 0.999 ** np.arange(40)),
        ("the learning rate", "learning rate", np.full(40, 0.01)),
        ("x", "input", np.ones(40)),
    ]:
        assert series[name]["kind"] == kind
        assert series[name]["values"][:40] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("onset", "warm_up"), [(20, 1), (60, 1), (20, 300)])
def test_biases_that_learn_from_zero_are_no_part_of_the_growth(onset, warm_up):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 32), nn.LayerNorm(32), nn.Linear(32, 1))
    for layer in (net[0], net[2], net[4]):
        nn.init.zeros_(layer.bias)
    optimizer = torch.optim.SGD(net.parameters(), lr=0.003, momentum=0.9)

    def run(_):
        for at, x in enumerate(torch.randn(200, 16, 8)):
            optimizer.param_groups[0]["lr"] = 0.003 + min(max(at - onset + 1, 0) / warm_up, 1)
            optimizer.zero_grad()
            (net(x) - x.sin().sum(1, keepdim=True)).square().mean().backward()
            optimizer.step()

    cause = failure(with_watch, None, run).findings[0].cause
    assert "the learning rate rose" in cause.message
    assert cause.since == onset if warm_up == 1 else cause.since >= onset
    assert ("rate of 1 is too high" if warm_up == 1 else "risen too far") in cause.hint


def test_a_rate_that_was_always_too_high_is_named():
    cause = failure(with_checked, *descent(lambda _: 3.0)).findings[0].cause
    assert "`net.steep` has grown 2× a step since step 0, at a learning rate of 3" in cause.message


@pytest.mark.parametrize("way", [with_checked, with_watch])
def test_one_huge_batch_after_slow_growth_is_no_divergence(way):
    report = failure(way, *descent(lambda _: 2.03, lambda at: 3e38 if at == 100 else 1.0))
    assert report.step == 100 and report.findings[0].cause.kind == "exact"
    assert "steep" not in report.findings[0].cause.message


def test_a_fault_of_another_kind_during_a_growth_keeps_its_cause():
    step, run = descent(lambda _: 3.0, lambda at: 0.0 if at == 30 else 1.0)
    report = failure(with_checked, lambda x: step(x) + x.log(), run)
    assert (report.step, report.findings[0].cause.kind) == (30, "exact")


def test_a_buffer_that_grows_is_not_blamed_on_the_rate():
    class Tally(nn.Linear):
        def forward(self, x):
            self.total = self.total * 8
            return super().forward(x)

    net = Tally(2, 1)
    net.register_buffer("total", torch.ones(2))
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)

    def step():
        optimizer.zero_grad()
        net(torch.ones(2)).square().backward()
        optimizer.step()

    cause = failure(with_checked, step, lambda step: [step() for _ in range(99)]).findings[0].cause
    assert (
        cause.message.startswith("`net.total` has grown 8× a step")
        and "rate" not in cause.message + cause.hint
    )


def test_a_saved_step_and_a_pickle_hold_the_history(tmp_path, capsys):
    report = failure(with_checked, *raised_rate(), save=tmp_path)
    assert pickle.loads(pickle.dumps(report)).to_json() == report.to_json()
    assert nanpass_run([str(report.saved_to), "--json", str(tmp_path / "again.json")]) == 1
    first, again = json.loads(report.to_json()), json.loads((tmp_path / "again.json").read_text())
    assert again["history"] == first["history"]
    assert again["findings"][0]["cause"]["message"] == first["findings"][0]["cause"]["message"]
    for damage, words in [
        (lambda it: it.write_text("[1"), "is damaged"),
        (lambda it: it.unlink(), "is missing"),
    ]:
        damage(report.saved_to / "history.json")
        assert nanpass_run([str(report.saved_to)]) == 2
        assert f"history.json {words}" in capsys.readouterr().err


def test_a_long_healthy_run_is_quiet_and_gives_the_same_bits():
    def train(wrap):
        torch.manual_seed(0)
        net = nn.Linear(2, 2)
        optimizer = torch.optim.SGD(net.parameters(), lr=1.0)

        @wrap
        def step(x):  # the classes are separable, so the weights grow for ever
            optimizer.zero_grad()
            nn.functional.cross_entropy(net(x), x.argmax(1)).backward()
            optimizer.step()

        for x in torch.randn(600, 4, 2):
            step(x)
        return net.weight

    assert torch.equal(train(checked), train(lambda step: step))


def test_a_python_loop_that_blows_up_names_its_round():
    def cell(state, gates):
        for gate in gates:
            state = gate * state
        return state

    gates = torch.tensor([1.0] * 30 + [4.0] * 70)
    cause = nanpass.torch.explain(cell, torch.ones(2), gates).findings[0].cause
    assert (cause.kind, cause.since) == ("divergence", 30)
    assert "grown 4× an iteration since iteration 30" in cause.message and "wider" not in cause.hint


def test_a_gradient_that_explodes_on_its_way_back_says_so():
    def rnn(state):
        start = state.requires_grad_()
        for _ in range(50):
            state = (8 * state).tanh()
        return torch.autograd.grad(state.sum(), start)

    cause = nanpass.torch.explain(rnn, torch.zeros(2)).findings[0].cause
    assert re.search("grown 8× an iteration since iteration . of the backward pass", cause.message)


def test_a_running_sum_that_overflows_is_no_divergence():
    def total(rows):
        result = torch.zeros(2).half()
        for row in rows:
            result = result + row
        return result

    cause = nanpass.torch.explain(total, torch.full((100, 2), 1000.0).half()).findings[0].cause
    assert cause.kind == "exact"
