"""`nanpass.torch.checked` in a training loop."""

import gc
import json
import pickle
import subprocess
import sys
import weakref

import pytest
from support import need_module, run_two_ranks

import nanpass

torch = need_module("torch")
nn = torch.nn
checked, checking = nanpass.torch.checked, need_module("nanpass.torch.loop.monitor")


@pytest.fixture
def no_replay(monkeypatch):
    monkeypatch.setattr(checking, "report_on", lambda *_: pytest.fail("a healthy step was replayed"))


def test_a_healthy_step_with_masks_is_not_replayed_and_nothing_is_kept(no_replay):
    weight, activations = torch.ones(2, 2, requires_grad=True), []

    @checked
    def step(x):
        hidden = x @ weight
        activations.append(weakref.ref(hidden.untyped_storage()))
        scores = hidden.masked_fill(torch.eye(2).bool(), -torch.inf).log_softmax(1)
        return scores.exp(), scores.argmax(1), (hidden * 100).to(torch.uint8)

    gc.disable()
    try:
        results = step(x := torch.ones(2, 2))
        assert activations[0]() is None
        given = weakref.ref(x.untyped_storage())
        del results, x
        assert given() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x.log(),
        lambda x: x.log().argmax(),
        lambda x: x.log().long(),
        lambda x: (x * 200).to(torch.uint8),
        lambda x: x.log_().shape,
        lambda x: print(x.log().sum().item()),
        lambda x: print(x.log().tolist()),
    ],
)
def test_a_bad_step_raises_and_is_called_once(f):
    calls = []
    with pytest.raises(nanpass.NanCheckError) as raised:
        checked(lambda x: calls.append(None) or f(x))(torch.tensor([1.0, -1.0]))
    assert len(calls) == 1 and pickle.loads(pickle.dumps(raised.value)).report.findings[0].index == (1,)


def test_a_checked_step_may_be_compiled():
    with pytest.raises(nanpass.NanCheckError):
        torch.compile(checked(lambda x: x.log()), backend="eager")(-torch.ones(1))


def test_the_options():
    x, reports = -torch.ones(1), []
    assert checked(torch.log, on_error=reports.append)(x).isnan() and reports[0].fails()
    assert checked(torch.log, allow="math.log")(x).isnan()
    assert not checked(lambda x: x.log() > 0)(x)
    with pytest.raises(nanpass.NanCheckError):
        checked(fail_on="warning")(lambda x: x.log() > 0)(x)
    with pytest.raises(nanpass.NanpassError, match="the step"):
        checked("warn")


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("logs_norm", [False, True])
def test_a_step_that_the_scaler_skips_is_healthy(fused, logs_norm, no_replay):
    net = nn.Linear(2, 2)
    optimizer, scaler = torch.optim.Adam(net.parameters(), fused=fused), torch.amp.GradScaler("cpu", 2.0**30)

    def step(x):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.float16):
            loss = net(x).float().sum()
        scaler.scale(loss).backward()
        if logs_norm:
            scaler.unscale_(optimizer)
        norm = nn.utils.clip_grad_norm_(net.parameters(), 1.0) if logs_norm else None
        scaler.step(optimizer)
        scaler.update()
        return loss.item(), norm

    checked(step)(torch.ones(2))
    assert not nanpass.torch.explain(step, torch.ones(2)).fails("warning")
    assert scaler.get_scale() == 2.0**28


def test_a_gradient_that_the_scaler_tested_is_still_a_fault_in_the_weights():
    weight = torch.zeros(1, requires_grad=True)
    optimizer, scaler = torch.optim.SGD([weight]), torch.amp.GradScaler("cpu")

    @checked
    def step():
        scaler.scale(weight.sqrt()).backward()
        scaler.unscale_(optimizer)
        optimizer.step()

    with pytest.raises(nanpass.NanCheckError, match="`weight`"):
        step()


def test_a_saved_step_gives_the_same_findings_in_a_new_process(tmp_path):
    torch.manual_seed(0)
    net, reports = nn.Sequential(nn.Dropout(), nn.Linear(2, 2), nn.LayerNorm(2, eps=0)).bfloat16(), []
    nn.init.zeros_(net[1].bias)
    step = checked(lambda x: net(x).sum().backward(), save=tmp_path, on_error=reports.append)
    step(torch.zeros(3, 2).bfloat16())
    command = "import sys; from nanpass.cli.run import main; sys.exit(main())"
    done = subprocess.run(
        [sys.executable, "-c", command, reports[0].saved_to, "--json", tmp_path / "again.json"],
        capture_output=True,
    )
    assert done.returncode == 1, done.stderr

    def essence(text):
        keys = ("severity", "op", "within", "message", "scope", "index", "backward")
        return [[*map(found.get, keys), found["locations"][0]] for found in json.loads(text)["findings"]]

    assert essence((tmp_path / "again.json").read_text()) == essence(reports[0].to_json())
    assert reports[0].findings[0].scope == "2"


@pytest.mark.parametrize("name", ["from_file", "save", "rand", "no_such_op"])
def test_a_file_cannot_run_an_operator_with_side_effects(name):
    call = json.dumps(json.dumps({"variant": "default", "arguments": {}, "fresh": [0]}))
    body = f'%0 = "aten.{name}"() {{call = {call}}} : () -> tensor<f32>\n return %0 : tensor<f32>'
    with pytest.raises(nanpass.UnsupportedError, match="side effects|no operator"):
        nanpass.run(nanpass.parse(f"func.func @main() -> tensor<f32> {{\n{body}\n}}"))


RANK = """
import datetime, sys, torch, nanpass
rank, store = int(sys.argv[1]), torch.distributed.FileStore(sys.argv[2], 2)
torch.distributed.init_process_group("gloo", store=store, rank=rank, world_size=2,
                                     timeout=datetime.timedelta(seconds=100))
net = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(torch.nn.Linear(2, 2)))
optimizer = torch.optim.SGD(net.parameters())

@nanpass.torch.checked(on_error=lambda report: print(report.to_json()))
def step(x):
    optimizer.zero_grad()
    net(x.log()).sum().backward()
    optimizer.step()

for value in (1.0, 2.0, -1.0 if rank == 1 else 3.0):
    step(torch.full((3, 2), value))
torch.distributed.destroy_process_group()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the loopback interface is named for Linux")
def test_under_ddp_one_rank_names_the_origin_and_the_other_the_collective(tmp_path):
    printed = run_two_ranks(lambda rank: [sys.executable, "-c", RANK, rank, tmp_path / "store"], 200)
    (other,), (own,) = (
        json.loads(text[text.index(b"{") :])["findings"] for text in printed
    )  # Gloo may greet
    assert (own["op"], own["device"]) == ("math.log", 1)
    assert (other["message"], other["device"]) == ("NaN arrived through a collective", 0)


def test_compiled_code_stays_compiled_or_is_refused():
    graphs = []
    f = torch.compile(lambda x: x.log() + 1, backend=lambda graph, _: graphs.append(graph) or graph.forward)
    if torch.__version__ < "2.10.0a0":
        with pytest.raises(nanpass.UnsupportedError, match="Upgrade"):
            checked(f)(torch.ones(1))
    else:
        assert nanpass.torch.explain(f, -torch.ones(1)).findings[0].op == "math.log"
    assert f(torch.ones(1)) == 1 and len(graphs) == 1
