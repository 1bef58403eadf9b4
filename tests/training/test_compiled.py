"""Code under `torch.compile` stays compiled, and a fault in it is named at its line."""

import inspect
import runpy
import subprocess
import sys
import threading
from contextlib import nullcontext

import pytest
from support import need_module

import nanpass

torch = need_module("torch")
nn = torch.nn
checked, explain, watch = nanpass.torch.checked, nanpass.torch.explain, nanpass.torch.watch


def line_of(thing, text):
    lines, first = inspect.getsourcelines(thing)
    return first + next(at for at, line in enumerate(lines) if text in line)


def first_finding(report):
    finding = report.findings[0]
    return finding.op, finding.source_places[0].line, finding.backward


class Root(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x, floor):
        y = self.linear(x)
        return (y.abs() * floor).sqrt()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.drop = nn.BatchNorm1d(4), nn.Dropout(0.3)
        self.blocks = nn.ModuleList([Root(), Root()])

    def forward(self, x, floors):
        x = self.drop(self.norm((x - torch.tensor([1.0, 2, 3, 4])) / torch.tensor([4.0, 3, 2, 1])))
        for block, floor in zip(self.blocks, floors):
            x = block(x, floor)
        return x


def train(floors, wrap=lambda step: step, around=nullcontext):
    torch.manual_seed(0)
    net = Net()
    compiled, optimizer, reports = torch.compile(net, dynamic=True), torch.optim.AdamW(net.parameters()), []

    @wrap
    def step(x, floor):
        optimizer.zero_grad()
        compiled(x, torch.tensor([1.0, floor])).sum().backward()
        optimizer.step()

    with around():
        for number, floor in enumerate(floors):
            try:
                step(torch.randn(5 + number, 4), floor)
            except nanpass.NanCheckError as error:
                reports.append(error.report)
    return net.state_dict(), reports


def test_the_bits_are_the_same_and_nothing_is_compiled_again():
    watched, _ = train([1.0] * 3, around=watch)
    with torch.compiler.set_stance("fail_on_recompile"):
        torch.testing.assert_close(train([1.0] * 3)[0], watched, rtol=0, atol=0)
        torch.testing.assert_close(train([1.0] * 3, checked)[0], watched, rtol=0, atol=0)


@pytest.mark.parametrize(("floor", "op", "backward"), [(-1.0, "math.sqrt", False), (0.0, "arith.divf", True)])
def test_a_fault_has_its_line_and_layer_and_is_undone(floor, op, backward, tmp_path):
    state, (report,) = train([1.0, floor], checked(save=tmp_path))
    assert first_finding(report) == (op, line_of(Root, "sqrt"), backward), report
    assert report.findings[0].scope.endswith("blocks.1") and len(report.remarks) == 1
    assert "torch.compile" not in str(report)
    torch.testing.assert_close(state, train([1.0])[0], rtol=0, atol=0)
    if backward:
        command = [sys.executable, "-c", "from nanpass.cli.run import main; exit(main())", report.saved_to]
        assert report.findings[0].message in subprocess.run(command, capture_output=True, text=True).stdout


def test_the_ops_have_the_compiled_codes_random_numbers():
    f = torch.compile(lambda x: (x + torch.randn_like(x)).log())
    torch.manual_seed(0)
    real = f(torch.zeros(5, 7))
    torch.manual_seed(0)
    (finding,) = explain(f, torch.zeros(5, 7)).findings
    assert (finding.op, finding.count) == ("math.log", real.isnan().sum())
    assert finding.index == tuple(real.isnan().nonzero()[0].tolist())


def test_a_fault_that_only_the_compiled_form_has_is_narrowed_to_its_op():
    def f(x, y):
        product = (x * y).float()
        return (1 - product).sqrt() * 2

    x = torch.full((8,), 3.0).bfloat16()
    state = torch.get_rng_state()
    report = explain(torch.compile(f), x, 1 / x)
    assert torch.equal(state, torch.get_rng_state())
    assert f(x, 1 / x).isfinite().all() and len(report.findings) == 1
    assert first_finding(report) == ("math.sqrt", line_of(f, "sqrt"), False)
    assert (
        "under torch.compile, and 0 in eager PyTorch: its operand is -0.00195" in report.findings[0].message
    )


def test_an_eager_op_that_fails_on_the_compiled_value_is_named():
    f, x = torch.compile(lambda x, y: (x * y).float()), torch.full((8,), 3.0).bfloat16()
    report = explain(lambda x, y: f(x, y).acos(), x, 1 / x)
    assert report.findings[0].op == "math.acos" and "torch.compile" in str(report)


def test_a_fault_that_only_the_eager_form_has_is_none():
    def f(x):
        return (x * x) / x

    x = torch.full((2,), 300.0).half()
    assert f(x).isinf().all() and not explain(torch.compile(f), x).fails("warning")


@pytest.mark.parametrize(
    "f",
    [lambda x: x.log().argmax(), lambda x: torch.where(x == 0, 0, x.log().long() + 1)],
    ids=["ranking", "cast"],
)
def test_a_nan_that_hides_in_an_integer_is_found(f, monkeypatch):
    monitor = need_module("nanpass.torch.loop.monitor")
    step = checked(torch.compile(f))
    step(torch.tensor([0.0, 2.0]))
    with monkeypatch.context() as patch:
        patch.setattr(monitor, "report_on", lambda *_: pytest.fail("a healthy step was replayed again"))
        step(torch.tensor([0.0, 2.0]))
    with pytest.raises(nanpass.NanCheckError, match=r"log\(-1\)"):
        step(torch.tensor([-1.0, 2.0]))


def test_a_custom_operator_runs_once():
    calls = []

    @torch.library.custom_op("nanpass_test::negated", mutates_args=())
    def negated(x: torch.Tensor) -> torch.Tensor:
        calls.append(None)
        return -x

    negated.register_fake(torch.empty_like)
    report = explain(torch.compile(lambda x: negated(x * 2).log()), torch.ones(2))
    assert report.findings[0].message == "log(-2) is NaN" and len(calls) == 1


@pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])
def test_graph_breaks_branches_and_checkpoints(backend):
    def f(x):
        x = torch.utils.checkpoint.checkpoint(torch.sin, x, use_reentrant=False)
        torch._dynamo.graph_break()
        x = x * len(x.detach().tolist())
        return torch.cond(x.sum() < 9, lambda x: x.sqrt(), lambda x: -x, (x,)).sum()

    torch._dynamo.reset()
    compiled, x = torch.compile(f, backend=backend), torch.ones(2, requires_grad=True)
    checked(lambda: compiled(x).backward())()
    assert torch.equal(x.grad, torch.autograd.grad(compiled(x), x)[0])
    assert first_finding(explain(compiled, (-x).detach().requires_grad_())) == (
        "math.sqrt",
        line_of(f, "sqrt"),
        False,
    )


def test_a_layer_under_an_eager_cond_gets_its_gradient():
    layer = nn.Linear(2, 2)
    checked(lambda x: torch.cond(x.sum() > 0, layer, lambda x: -layer(x), (x,)).sum().backward())(
        torch.ones(3, 2)
    )
    assert (layer.weight.grad == 3).all()


def test_a_step_that_is_compiled_whole_with_its_optimizer():
    def run(values, wrap):
        torch._dynamo.reset()
        weight = nn.Parameter(torch.ones(3))
        optimizer, failures = torch.optim.Adam([weight], 0.1), []

        @wrap
        @torch.compile
        def step(x):
            optimizer.zero_grad()
            (weight * x.log()).square().sum().backward()
            optimizer.step()

        for value in values:
            try:
                step(torch.full((3,), value))
            except nanpass.NanCheckError as error:
                failures.append(error.report.findings[0].op)
        return weight.tolist(), failures

    assert run([2.0, -1.0, 3.0], checked) == (run([2.0, 3.0], lambda step: step)[0], ["math.log"])


def test_a_whole_step_that_was_compiled_before_keeps_its_bits_and_settles():
    def run(wrap):
        torch._dynamo.reset()
        torch.manual_seed(0)
        net = nn.Sequential(nn.Linear(3, 8), nn.Dropout(), nn.Linear(8, 1))
        optimizer, scaler = torch.optim.AdamW(net.parameters()), torch.amp.GradScaler("cpu")

        @torch.compile
        def step(x):
            scaler.scale(loss := net(x).square().mean()).backward()
            scaler.step(optimizer), scaler.update(), optimizer.zero_grad()
            return loss.detach().numpy()

        for number, each in enumerate([step] * 2 + [wrap(step)] * 5):
            with torch.compiler.set_stance("fail_on_recompile" if number > 3 else "default"):
                each(torch.randn(4, 3))
        return net.state_dict()

    torch.testing.assert_close(run(checked), run(lambda step: step), rtol=0, atol=0)


def test_a_watched_step_begins_at_a_compiled_loss():
    weight = nn.Parameter(torch.ones(2))
    loss, optimizer = torch.compile(lambda x: (weight * x.sqrt()).sum()), torch.optim.SGD([weight], 0.25)
    with pytest.raises(nanpass.NanCheckError) as raised, watch():
        for value in (1.0, 1.0, -1.0):
            loss(torch.full((2,), value)).backward()
            harmless = torch.zeros(1).log()  # noqa: F841
            optimizer.step(), optimizer.zero_grad()
    assert raised.value.report.step == 2 and weight.tolist() == [0.5, 0.5]


def test_a_backward_pass_in_a_later_call_than_its_forward_pass():
    weight = nn.Parameter(torch.zeros(3, 3))
    loss = checked(torch.compile(lambda x: (x @ weight).square().sum(1).sqrt().sum()))(torch.ones(3, 3))
    with pytest.raises(nanpass.NanCheckError) as raised:
        checked(loss.backward)()
    assert raised.value.report.findings[0].message == "1 / 0 is +inf" and weight.grad is None


SOURCE = """
import torch
def loss(w, x):
    squares = (x @ w - torch.tensor([0.0, 2.0])).square().sum(-1)
    roots = squares.sqrt()
    return roots.mean()
"""


def test_a_graph_from_the_cache_has_the_lines_of_the_present_source(tmp_path):
    edits = [
        str,
        "\n\n{}".format,
        lambda text: "\n" + text.replace("roots", "r").replace("sqrt()", "sqrt()  # root"),
    ]
    for number, edit in enumerate(edits):
        path = tmp_path / f"version{number}.py"
        path.write_text(text := edit(SOURCE))
        loss, w = torch.compile(runpy.run_path(str(path))["loss"]), torch.eye(2, requires_grad=True)
        report = explain(lambda loss, w, x: loss(w, x).backward(), loss, w, torch.tensor([[0.0, 2.0]]))
        place = report.findings[0].source_places[0]
        assert (place.file, place.line) == (str(path), text.partition("sqrt")[0].count("\n") + 1)
        assert "has no finite derivative" in report.findings[0].message and not report.remarks


def test_another_thread_still_compiles_during_a_step():
    graphs = []
    f = torch.compile(lambda x: x + 1, backend=lambda graph, _: graphs.append(graph) or graph)
    other = threading.Thread(target=f, args=[torch.ones(1)])
    checked(lambda: (other.start(), other.join()))()
    assert len(graphs) == 1
