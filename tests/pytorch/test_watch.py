"""`nanpass.torch.watch` and `python -m nanpass`, on runs that have no step function."""

import gc
import json
import pickle
import sys
import weakref

import numpy as np
import pytest
from support import need_module

import nanpass
from nanpass.cli.script import main

torch = need_module("torch")
nn, watch = torch.nn, nanpass.torch.watch
cuts, active_recorder = (
    need_module("nanpass.torch.loop.cuts"),
    need_module("nanpass.torch.record.recorder").active_recorder,
)


@pytest.fixture
def small_budget(monkeypatch):
    monkeypatch.setattr(cuts, "_BUDGET", 40_000)


@pytest.fixture(params=["whole", "cut"])
def any_budget(request):
    if request.param == "cut":
        request.getfixturevalue("small_budget")


def setup():
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(2, 2), nn.Dropout(0.1), nn.Linear(2, 1))
    return net, torch.optim.Adam(net.parameters())


def failure(run, **options):
    with pytest.raises(nanpass.NanCheckError) as raised, watch(**options):
        run()
    return raised.value.report


def test_a_bad_micro_batch_is_named_in_its_own_step(any_budget):
    net, optimizer = setup()

    def run():
        for number in range(40):
            net(torch.full((3, 2), float(number != 17)).log()).sum().backward()
            if number % 8 == 7:
                optimizer.step()
                optimizer.zero_grad()

    report = failure(run)
    assert (report.step, report.findings[0].op) == (2, "math.log")
    assert json.loads(report.to_json())["step"] == pickle.loads(pickle.dumps(report)).step == 2
    assert optimizer.state[net[0].weight]["step"] == 2 and net[0].weight.grad is None


def test_so_is_one_whose_loss_is_nan_and_whose_gradients_are_not(any_budget):
    net, optimizer = setup()

    def run():
        for number in range(8):
            labels = torch.tensor([-100 if number == 1 else 0])
            nn.functional.cross_entropy(net(torch.ones(1, 2)), labels).backward()
        assert net[0].weight.grad.isfinite().all()
        optimizer.step()

    assert "every target is ignored" in failure(run).findings[0].hint


@pytest.mark.parametrize("fused", [False, True])
def test_a_scaler_that_is_finding_its_scale_is_quiet_and_its_skips_are_steps(fused, small_budget):
    net, _ = setup()
    optimizer, scaler = torch.optim.Adam(net.parameters(), fused=fused), torch.amp.GradScaler("cpu", 2.0**20)

    def run():
        for number in range(12):
            for _ in range(3):
                with torch.autocast("cpu", torch.float16):
                    loss = net(torch.ones(3, 2)).float().mean()
                scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            norm = nn.utils.clip_grad_norm_(net.parameters(), 1)
            torch.tensor(9.0 - number).sqrt().item()
            scaler.step(optimizer), scaler.update(), optimizer.zero_grad(), norm.item()

    report = failure(run)
    assert (report.step, report.findings[0].op) == (10, "math.sqrt") and 1 < scaler.get_scale() < 2**20


@pytest.mark.parametrize("set_to_none", [True, False])
def test_what_is_replaced_by_design_or_marks_missing_data_is_quiet(set_to_none, small_budget):
    net, optimizer = setup()
    with watch():
        labels = torch.tensor([1.0, torch.nan, 2.0]) * 2
        labels.numpy(), repr(labels)
        for number in range(6):
            logs = torch.arange(3.0).log()
            y, known = labels.clone(), ~labels.isnan()
            loss = ((net(torch.ones(3, 2))[:, 0] + logs.nan_to_num(0, 0, 0))[known] - y[known]).square().sum()
            (loss * (torch.nan if number == 3 else 1)).backward()
            if all(parameter.grad.isfinite().all() for parameter in net.parameters()):
                optimizer.step()
            optimizer.zero_grad(set_to_none)
    assert optimizer.state[net[0].weight]["step"] == 5


@pytest.mark.parametrize("trains", [False, True])
def test_a_mask_that_the_script_computes_as_it_sets_up_is_meant(trains, small_budget):
    with watch():
        net, optimizer = setup()
        net.register_buffer("mask", torch.ones(2, 2).tril().log())
        unset = torch.empty(1000).fill_(1) * torch.empty(1000)  # noqa: F841
        for _ in range(60):
            torch.randn(2)
        for _ in range(20):
            loss = (net(torch.ones(2, 2)) + net.mask).softmax(1)[1, 0]
            if trains:
                loss.backward(), optimizer.step()
    assert bool(optimizer.state) == trains


@pytest.mark.parametrize("rounds", [0, 100])
def test_where_there_is_no_model_any_variable_counts(rounds, small_budget):
    kept = []

    def run():
        kept.append(torch.zeros(1) / 0)
        for _ in range(rounds):
            torch.ones(1) + 1

    assert failure(run).findings[0].message == "0 / 0 is NaN"


def test_an_update_that_is_written_by_hand_is_checked(small_budget):
    weight, rounds = torch.ones(1, requires_grad=True), []

    def run():
        for number in range(200):
            rounds.append((weight * (number != 50)).sqrt().backward())
            weight.data -= weight.grad / 1000
            weight.grad = None

    assert failure(run).findings[0].backward and len(rounds) < 70 and 0.9 < weight < 1


def test_explain_does_not_fail_the_run_around_it():
    with watch():
        assert nanpass.torch.explain(lambda x: x.log().item(), -torch.ones(1)).fails()


def test_a_value_from_before_the_update_that_is_read_out_after_it_has_its_origin():
    net, optimizer = setup()

    def run():
        for count in (2.0, 1.0, 0.0, 1.0):
            net(torch.ones(2)).backward()
            accuracy = torch.zeros(()) / count
            optimizer.step()
            accuracy.item()

    report = failure(run)
    assert (report.step, report.findings[0].message) == (2, "0 / 0 is NaN") and "had finished" in str(report)


@pytest.mark.parametrize("use", [repr, lambda y: y.argmax().item(), lambda y: y.tolist(), "keep"])
@pytest.mark.parametrize("rounds", [3, 200])
def test_a_run_without_an_optimizer_is_checked(use, rounds, small_budget):
    (net, _), kept = setup(), []

    @torch.no_grad()
    def run():
        for number in range(rounds):
            (kept.append if use == "keep" else use)(net(torch.full((2, 2), 1.0 - 2 * (number == 1)).sqrt()))

    assert failure(run).findings[0].op == "math.sqrt" and len(kept) < 100


def inference(net, optimizer):
    with torch.no_grad():
        net(torch.randn(2, 2)).argmax().item()


def by_hand(net, optimizer):
    net(torch.ones(2)).backward()
    with torch.no_grad():
        for parameter in net.parameters():
            parameter -= parameter.grad / 100
    net.zero_grad()


def with_a_harmless_variable(net, optimizer):
    logs = torch.zeros(2).log()
    net(logs.exp()).backward()
    optimizer.step()


@pytest.mark.parametrize(
    "step",
    [
        inference,
        by_hand,
        with_a_harmless_variable,
        lambda net, _: net(torch.from_numpy(np.ones(2, np.float32))),
        lambda net, _: net(torch.ones(2)).backward(),
    ],
)
def test_the_recording_does_not_grow_with_the_run(step, small_budget):
    (net, optimizer), sizes = setup(), []
    with watch():
        for _ in range(150):
            step(net, optimizer)
            sizes.append(len(active_recorder().calls))
    assert 0 < max(sizes) < 150


def test_the_scripts_own_cycles_are_still_collected():
    (net, optimizer), cycles = setup(), weakref.WeakSet()
    with watch():
        for _ in range(60):
            cycle = torch.nn.Identity()
            cycle.itself = [cycle, *([] for _ in range(200))]
            cycles.add(cycle)
            net(torch.ones(2)).backward(), optimizer.step()
        assert len(cycles) < 40


def test_a_checkpoint_that_was_loaded_in_the_failed_step_stays_loaded():
    net, optimizer = setup()
    loaded = {name: torch.full_like(value, 7) for name, value in net.state_dict().items()}

    def run():
        net.load_state_dict(loaded)
        net(torch.zeros(2).log()).backward()
        optimizer.step()

    failure(run)
    torch.testing.assert_close(dict(net.state_dict()), loaded)


def test_a_model_that_was_cast_in_the_failed_step_stays_cast():
    net = nn.BatchNorm1d(2)

    def run():
        net(torch.eye(2))
        net.double()(torch.zeros(2, 2).double().log()).sum().backward()

    failure(run)
    assert net(torch.eye(2).double()).isfinite().all() and net.running_mean.isfinite().all()


def test_a_teacher_that_runs_after_an_open_update_is_part_of_the_next_step():
    (net, optimizer), teacher = setup(), nn.BatchNorm1d(2)

    def run():
        for value in (1.0, -1.0):
            with torch.no_grad():
                target = teacher(torch.full((2, 2), value).sqrt())
            (net(torch.ones(2, 2)) - target).sum().backward()
            harmless = torch.zeros(1).log()  # noqa: F841
            optimizer.step()

    assert failure(run).step == 1 and teacher.running_mean.isfinite().all()
    assert optimizer.state[net[0].weight]["step"] == teacher.num_batches_tracked == 1


def test_it_trains_to_the_same_bits_and_leaves_nothing_behind(small_budget):
    def run():
        net, optimizer = setup()
        data = torch.utils.data.DataLoader(torch.randn(24, 2), 2, shuffle=True)
        for number, x in enumerate(data):
            net(x).square().sum().backward()
            if number % 3 == 2:
                optimizer.step(), optimizer.zero_grad()
        return net.state_dict(), torch.get_rng_state()

    thresholds = gc.get_threshold()
    with watch(), watch():
        got = nanpass.torch.checked(run)()
        assert active_recorder() is not None
    torch.testing.assert_close(got, run(), rtol=0, atol=0)
    assert (
        active_recorder() is None and "tolist" not in vars(torch.Tensor) and gc.get_threshold() == thresholds
    )


def test_a_loaders_workers_are_outside_the_watch():
    class Data(torch.utils.data.Dataset):
        def __len__(self):
            return 1

        def __getitem__(self, _):
            return active_recorder() is None

    with watch():
        assert list(torch.utils.data.DataLoader(Data(), num_workers=1, multiprocessing_context="fork")) == [
            True
        ]


SCRIPT = """
import sys, torch
from beside import RATE
weight = torch.ones(1, requires_grad=True)
optimizer = torch.optim.SGD([weight], RATE)
for word in sys.argv[2:]:
    optimizer.zero_grad()
    (weight * torch.tensor(float(word)).log()).backward()
    optimizer.step()
print(__name__, weight.isfinite().item())
if sys.argv[1] != "--":
    sys.exit(int(sys.argv[1]))
"""


@pytest.fixture
def script(tmp_path, monkeypatch):
    (tmp_path / "beside.py").write_text("RATE = 0.1")
    (tmp_path / "train.py").write_text(SCRIPT)
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.setattr(sys, "path", [*sys.path])
    return str(tmp_path / "train.py")


def test_the_command_stops_a_script_at_its_bad_step(script, tmp_path, capsys):
    page, saved = tmp_path / "page.html", tmp_path / "saved"
    assert main(["--html", str(page), "--save", str(saved), script, "0", "2", "-1", "2"]) == 1
    printed = capsys.readouterr()
    assert not printed.out and "train.py:8" in printed.err and "step 1: 1 error" in printed.err
    assert "log(-1) is NaN" in page.read_text() and "log(-1)" in (saved / "failure-1/report.txt").read_text()


def test_else_the_status_is_the_scripts(script, capsys):
    with pytest.raises(SystemExit) as stop:
        main([script, "7", "2"])
    with pytest.warns(RuntimeWarning, match="skipped"), pytest.raises(SystemExit, match="0"):
        main(["--on-error", "skip", script, "0", "-1", "2"])
    assert stop.value.code == 7 and capsys.readouterr().out == "__main__ True\n" * 2


@pytest.mark.parametrize(
    "words", [[], ["missing.py"], ["--on-eror", "skip", __file__], ["--html", "/no/p", __file__]]
)
def test_bad_use_is_status_2(words, capsys):
    assert main(words) == 2 and "error" in capsys.readouterr().err


def test_a_script_that_runs_no_model_is_not_passed_in_silence(script, capsys):
    assert main([script.replace("train.py", "beside.py")]) == 0
    assert "no PyTorch model ran" in capsys.readouterr().err
