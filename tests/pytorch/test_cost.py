"""What keeps a step cheap hides no fault: excuses for masks and allowed lines, and small reports."""

import gc
import os
import random

import pytest
from support import need_module

import nanpass

torch = need_module("torch")
nn, inf = torch.nn, torch.inf
monitor, room = need_module("nanpass.torch.loop.monitor"), need_module("nanpass.torch.free_memory")


@pytest.fixture
def replays(monkeypatch):
    calls, report_on = [], monitor.report_on
    monkeypatch.setattr(monitor, "report_on", lambda *args: calls.append(None) or report_on(*args))
    return calls


def buckets(x):
    """As T5 has it: log(0) is cast, and then dropped."""
    return torch.where(x < 1, x.long(), (x.log() * 2).long().clamp(max=5) + 1)


MASK, FIRST = torch.tensor([0, -inf, 0]), torch.tensor([True, False, False])


@pytest.mark.parametrize(
    ("f", "allow", "bad"),
    [
        (lambda x: (x.exp().masked_fill(FIRST, -inf) / 2).log_softmax(0), (), [0, 1, 99]),
        (lambda x: (x.exp() + MASK).topk(3).values.tolist(), (), [0, 1, 99]),
        (lambda x: x.exp().index_put_((FIRST,), torch.tensor(-inf)), (), [0, 1, 99]),
        (lambda x: MASK * x, (), [1, 0, 1]),
        (buckets, (), [0, 1, inf]),
        (lambda x: x.log() + (3 - x).sqrt(), "math.log", [0, 1, 4]),
        (lambda x: (x - 1).sqrt() * x.exp(), "math.sqrt", [0, 1, 99]),
        (lambda x: (x - 1).sqrt()[None] @ (3 - x).log()[:, None].expand(3, 2), "math.sqrt", [0, 1, 4]),
        (lambda x: ((x - 1).sqrt().argmax(), (3 - x).log()), "math.sqrt", [0, 1, 4]),
    ],
)
def test_a_healthy_step_is_replayed_once_and_a_later_fault_is_still_found(f, allow, bad, replays):
    step = nanpass.torch.checked(f, allow=allow)
    for _ in range(3):
        step(torch.tensor([0.0, 1.0, 2.0]))
    assert len(replays) == 1
    with pytest.raises(nanpass.NanCheckError):
        step(torch.tensor(bad, dtype=torch.float32))


OPS = [
    lambda a, b: a.masked_fill(FIRST, -inf),
    lambda a, b: a + MASK,
    lambda a, b: a + b,
    lambda a, b: a * b,
    lambda a, b: -a,
    lambda a, b: a.exp(),
    lambda a, b: a.log(),
    lambda a, b: a.sqrt(),
    lambda a, b: a.log_softmax(0),
    lambda a, b: a.flip(0),
    lambda a, b: a.cumsum(0),
    lambda a, b: torch.where(FIRST, a, b),
    lambda a, b: torch.where(FIRST, 0, a.long() + 1).float(),
    lambda a, b: a.argmax() + b,
    lambda a, b: (a[:1].copy_(b[1:2].clone()), a)[1],
]


@pytest.mark.parametrize("seed", range(int(os.environ.get("NANPASS_RANDOM_PROGRAMS", 150)) // 3))
def test_excuses_never_pass_what_explain_fails(seed):
    allow = ["math.sqrt"] * (seed % 2)

    def f(x):
        choose, values = random.Random(seed), [x.clone()]
        for _ in range(5):
            values.append(choose.choice(OPS)(choose.choice(values[-2:]), choose.choice(values)))
        return values[-1], x + MASK

    reports = []
    step = nanpass.torch.checked(f, allow=allow, on_error=reports.append)
    for numbers in ([1, 2, 3], [1, -1, 2], [2, 0, 1], [0.5, 99, -1], [0, 1, 1]):
        x = torch.tensor(numbers, dtype=torch.float32)
        reports.clear()
        step(x)
        assert bool(reports) == nanpass.torch.explain(f, x).allowing(allow).fails(), numbers


def test_a_mask_that_is_alive_at_the_update_does_not_have_it_recorded(monkeypatch):
    weight = nn.Parameter(torch.ones(3))
    optimizer, unrecorded = torch.optim.Adam([weight]), []
    monkeypatch.setattr(monitor, "pause_for_optimizer", unrecorded.append)

    @nanpass.torch.checked
    def step():
        scores = weight + MASK
        scores.softmax(0)[0].backward()
        optimizer.step()

    step(), step(), step()
    assert len(unrecorded) == 2


def failing_step():
    torch.manual_seed(0)
    net, reports = nn.Sequential(*(nn.Linear(64, 64) for _ in range(30))), []
    net[3].register_forward_hook(lambda module, args, y: y.sqrt())
    nanpass.torch.checked(lambda x: net(x + MASK[1].exp()).sum().backward(), on_error=reports.append)(
        torch.ones(2, 64)
    )
    return reports[0]


@pytest.mark.parametrize(
    ("free", "op", "words"), [(300_000, "math.sqrt", "too large"), (0, "result", "no origin")]
)
def test_a_step_too_large_to_trace_gets_the_report_that_fits(free, op, words, monkeypatch):
    whole = failing_step()
    monkeypatch.setattr(room, "_own_room", lambda: [4 * free])
    report = failing_step()
    assert (
        report.findings[0].op == op
        and words in str(report)
        and set(report.spoilt.others) == set(whole.spoilt.others)
    )
    if free:
        assert report.findings[0].message == whole.findings[0].message and report.findings[0].scope == "3"


def test_a_recording_that_would_not_fit_is_given_up_and_the_step_is_still_checked(monkeypatch):
    recorder, held = need_module("nanpass.torch.record.recorder"), []
    monkeypatch.setattr(recorder, "_BYTES_BETWEEN_LOOKS", 1000)
    monkeypatch.setattr(recorder, "free_bytes_on", lambda device: 10_000)

    @nanpass.torch.checked
    def step(x):
        total = sum(torch.rand(1000) for _ in range(10))
        held.append(sum(kept.nbytes for call in recorder.active_recorder().calls for kept in call.kept))
        return total * x.sqrt()

    step(torch.ones(1))
    with pytest.raises(nanpass.NanCheckError, match="too large to keep"):
        step(-torch.ones(1))
    assert max(held) < 10_000


def test_a_report_leaves_no_tensor_to_the_collector():
    x = torch.zeros(8, 30, requires_grad=True)

    def explain():
        nanpass.torch.explain(lambda x: sum(x[:, at].sqrt().sum() for at in range(30)).backward(), x)

    explain()
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        explain()
        gc.collect()
        held = [it for each in gc.garbage for it in gc.get_referents(each)]
        assert len({id(it) for it in held if type(it).__name__ == "ndarray" and it.size == x.numel()}) < 10
    finally:
        gc.set_debug(0)
        gc.garbage.clear()


def test_a_read_looks_only_at_the_exposed_rows_near_it(monkeypatch):
    layout, looks = need_module("nanpass.torch.record.memory").Layout, []
    span = layout.span.fget
    monkeypatch.setattr(layout, "span", property(lambda self: looks.append(None) or span(self)))
    nanpass.torch.checked(lambda x: [row.numpy().sum() for row in x])(torch.ones(200, 4))
    assert len(looks) < 200 * 20
