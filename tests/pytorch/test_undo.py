"""A step that raises, or is skipped, leaves nothing spoilt. The oracle is a run that never saw the batch."""

import copy
import warnings
from contextlib import nullcontext, suppress

import pytest
from support import need_module

import nanpass

torch = need_module("torch")
nn, optim = torch.nn, torch.optim
checked, watch = nanpass.torch.checked, nanpass.torch.watch


class Sign(optim.Optimizer):
    """One that nanpass does not know, with a Python counter, which binds `data` anew."""

    def __init__(self, parameters):
        super().__init__(parameters, {"count": 0})

    def step(self):
        for group in self.param_groups:
            for parameter in (each for each in group["params"] if each.grad is not None):
                state = self.state[parameter]
                state["mean"] = state.get("mean", 0) * 0.5 + parameter.grad
                state["count"] = state.get("count", 0) + 1
                parameter.data = parameter.data - state["mean"] / (100 * state["count"])


class Subclass(optim.Adam):
    def step(self, closure=None):
        return super().step(closure)


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(()))

    def forward(self, x):
        self.total = self.total + x.detach().mean()
        return x


OPTIMIZERS = {
    "adamw": lambda net: [optim.AdamW(net.parameters())],
    "fused": lambda net: [optim.Adam(net.parameters(), fused=True)],
    "foreach": lambda net: [optim.SGD(net.parameters(), 0.1, momentum=0.9, foreach=True)],
    "nadam": lambda net: [optim.NAdam(net.parameters())],
    "own": lambda net: [Sign(net.parameters())],
    "subclass": lambda net: [optim.Adam(net[0].parameters()), Subclass(net[1:].parameters())],
}


def model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), Counter(), nn.Linear(4, 1))


def batches(pattern):
    generator = torch.Generator().manual_seed(1)
    bad = torch.tensor([[1, 2, 3], [4, torch.nan, 6.0]])
    return [bad if letter == "x" else torch.randn(6, 3, generator=generator) for letter in pattern]


def state(net, optimizers=()):
    gradients = {name: parameter.grad for name, parameter in net.named_parameters()}
    return copy.deepcopy([net.state_dict(), gradients, [each.state_dict()["state"] for each in optimizers]])


def assert_same(got, wanted):
    torch.testing.assert_close(got, wanted, rtol=0, atol=0)


def train(kind, pattern, wrap=lambda step: step, around=nullcontext, zero="last"):
    failures = []
    with around():
        net = model()
        optimizers = OPTIMIZERS[kind](net)

        @wrap
        def step(x):
            if zero != "last":
                net.zero_grad(set_to_none=zero == "first")
            net(x).square().mean().backward()
            nn.utils.clip_grad_norm_(net.parameters(), 1.0)
            for optimizer in optimizers:
                optimizer.step()
            if zero == "last":
                net.zero_grad()

        for x in batches(pattern):
            try:
                step(x)
            except nanpass.NanCheckError as error:
                failures.append(error.report.step)
    return failures, state(net, optimizers)


@pytest.mark.parametrize("zero", ["first", "last", "in place"])
@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_a_run_ends_as_one_that_never_saw_the_bad_batches(kind, zero):
    failures, got = train(kind, "x..x.x", checked, zero=zero)
    assert failures == [0, 3, 5]
    assert_same(got, train(kind, "...", zero=zero)[1])


@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_so_does_a_watched_run_that_makes_its_model_too(kind, on_error):
    with warnings.catch_warnings(action="ignore"):
        failures, got = train(kind, "x..x.", around=lambda: watch(on_error=on_error))
    assert len(failures) == 2 * (on_error == "raise")
    assert_same(got, train(kind, "...")[1])


@pytest.mark.parametrize("kind", ["adamw", "own", "subclass"])
def test_skip_warns_once_for_each_origin(kind):
    with pytest.warns(RuntimeWarning, match="skipped") as warned:
        failures, got = train(kind, ".x.xx.", checked(on_error="skip"))
    assert not failures and len(warned) == 1
    assert_same(got, train(kind, "...")[1])


def test_a_run_that_only_skips_is_stopped():
    step = checked(torch.log, on_error="skip")
    with (
        pytest.warns(RuntimeWarning),
        pytest.raises(nanpass.NanCheckError, match="25 steps in a row") as raised,
    ):
        for number in range(100):
            step(torch.tensor(1.0 if number == 20 else -1.0))
    assert raised.value.report.step == 45


def test_with_a_function_the_whole_step_stands():
    reports = []
    _, got = train("adamw", ".x", checked(on_error=reports.append))
    torch.testing.assert_close(got, train("adamw", ".x")[1], rtol=0, atol=0, equal_nan=True)
    assert "0.weight" in reports[0].spoilt.parameters and "undone" not in str(reports[0])


def spoil_state(optimizer, value):
    next(iter(optimizer.state.values()))["exp_avg_sq"].fill_(value)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda optimizer: optimizer.param_groups[0].update(lr=1e36, weight_decay=1e3),
        lambda optimizer: spoil_state(optimizer, -1.0),
        lambda optimizer: spoil_state(optimizer, torch.nan),
    ],
)
def test_a_fault_in_the_optimizer_is_undone(spoil):
    weight = nn.Parameter(torch.ones(2))
    optimizer = optim.AdamW([weight])

    @checked
    def step():
        optimizer.zero_grad()
        weight.square().sum().backward()
        optimizer.step()

    step(), step()
    spoil(optimizer)
    before = copy.deepcopy([weight, weight.grad, optimizer.state_dict()["state"]])
    with pytest.raises(nanpass.NanCheckError):
        step()
    after = [weight, weight.grad, optimizer.state_dict()["state"]]
    torch.testing.assert_close(after, before, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("dtype", "scale", "eps"),
    [(torch.float16, 0.0, 1e-8), (torch.float32, 0.0, 0.0), (torch.float32, 1e25, 1e-8)],
)
def test_so_is_one_in_its_first_step(dtype, scale, eps):
    weight = nn.Parameter(torch.ones(2, dtype=dtype))
    optimizer = optim.Adam([weight], eps=eps)
    with pytest.raises(nanpass.NanCheckError, match="adam.py|optimizer.step"):
        checked(lambda: ((weight * scale).sum().backward(), optimizer.step()))()
    assert weight.tolist() == [1, 1] and weight.grad is None and not optimizer.state


@pytest.mark.parametrize("watched", [False, True])
def test_an_update_is_undone_if_another_optimizers_gradients_were_bad_before_it(watched):
    good, bad = nn.Parameter(torch.ones(1)), nn.Parameter(torch.zeros(1))
    optimizers = [optim.SGD([good], 0.5), optim.SGD([bad], 0.5)]

    def step():
        (good + bad.sqrt()).backward()
        for optimizer in optimizers:
            optimizer.step()

    with (
        pytest.raises(nanpass.NanCheckError, match="no finite derivative"),
        watch() if watched else nullcontext(),
    ):
        checked(step)()
    assert (good.item(), bad.item(), good.grad, bad.grad) == (1, 0, None, None)


def test_an_update_that_had_finished_before_the_fault_stands():
    first, second = nn.Parameter(torch.ones(1)), nn.Parameter(torch.zeros(1))
    optimizers = [optim.SGD([first], 0.5), optim.SGD([second], 0.5)]

    @checked
    def step():
        for weight, optimizer in zip((first, second), optimizers):
            (2 * weight.sqrt()).backward()
            optimizer.step()
            optimizer.zero_grad()

    with pytest.raises(nanpass.NanCheckError, match="1 optimizer step had finished cleanly"):
        step()
    assert (first.item(), second.item(), first.grad, second.grad) == (0.5, 0, None, None)


def test_a_bad_loss_with_good_gradients_is_undone_too():
    weight = nn.Parameter(torch.ones(1))
    optimizer = optim.SGD([weight], 0.5)

    def step():
        loss = weight.sum() + torch.zeros(()).log()
        loss.backward()
        optimizer.step()
        return loss

    with pytest.raises(nanpass.NanCheckError, match=r"log\(0\)"):
        checked(step)()
    with pytest.raises(nanpass.NanCheckError, match="reaches the loss"), watch():
        step()
    assert weight.item() == 1 and weight.grad is None


@pytest.mark.parametrize("watched", [False, True])
def test_lazy_modules_and_optimizers_that_step_in_the_backward_pass(watched):
    def run(pattern, wrap=lambda step: step):
        torch.manual_seed(0)
        net = nn.Sequential(nn.Linear(3, 4), nn.LazyBatchNorm1d(affine=False), nn.Linear(4, 1))
        optimizers = {parameter: optim.Adam([parameter]) for parameter in net.parameters()}

        def update(parameter):
            optimizers[parameter].step()
            optimizers[parameter].zero_grad()

        for parameter in optimizers:
            parameter.register_post_accumulate_grad_hook(update)
        step = wrap(lambda x: ((loss := net(x).square().mean()).backward(), loss.item()))
        for x in batches(pattern):
            with suppress(nanpass.NanCheckError):
                step(x)
        return state(net, optimizers.values())

    with watch() if watched else nullcontext():
        got = run("x.x.", checked)
    assert_same(got, run(".."))


def test_a_bad_micro_batch_leaves_the_sum_of_the_others():
    net, other = model(), model()
    backward = checked(lambda x: net(x).sum().backward())
    for x in batches(".x."):
        with suppress(nanpass.NanCheckError):
            backward(x)
    for x in batches(".."):
        other(x).sum().backward()
    assert_same(state(net), state(other))


def test_the_first_step_gets_back_the_gradients_that_it_dropped():
    net = model()
    net(*batches(".")).sum().backward()
    before = state(net)
    with pytest.raises(nanpass.NanCheckError):
        checked(lambda x: (net.zero_grad(), net(x).sum().backward()))(*batches("x"))
    assert_same(state(net), before)


def test_a_step_that_a_nan_makes_raise_is_undone_and_no_other():
    net = model()
    step = checked(lambda x, scale: torch.distributions.Normal(net(x), scale, validate_args=True))
    with pytest.raises(ValueError, match="scale"):
        step(*batches("."), -1)
    before = state(net)
    with pytest.raises(ValueError, match="loc"):
        step(*batches("x"), 1)
    assert net[1].num_batches_tracked == 1
    assert_same(state(net), before)


@pytest.mark.parametrize("kind", [optim.LBFGS, optim.Adam])
def test_a_closure(kind):
    def run(pattern, wrap):
        net = model()
        optimizer = kind(net.parameters(), **{"max_iter": 2} if kind is optim.LBFGS else {})

        def closure():
            optimizer.zero_grad()
            (loss := net(x).square().mean()).backward()
            return loss

        step = wrap(lambda: optimizer.step(closure))
        for x in batches(pattern):  # noqa: B007
            with suppress(nanpass.NanCheckError):
                step()
        return state(net)

    assert_same(run(".x.", checked), run("..", lambda step: step))


@pytest.mark.parametrize("fused", [False, True])
def test_a_scaler_goes_on_after_a_step_that_raised_in_it(fused):
    net = nn.Linear(1, 1)
    optimizer, scaler = optim.Adam(net.parameters(), fused=fused), torch.amp.GradScaler("cpu", 4.0)

    @checked
    def step(x):
        optimizer.zero_grad()
        scaler.scale(net(x).sum()).backward()
        scaler.unscale_(optimizer)
        x.log().item()
        scaler.step(optimizer)
        scaler.update()

    with pytest.raises(nanpass.NanCheckError):
        step(-torch.ones(1))
    step(torch.ones(1))
    assert optimizer.state[net.weight]["step"] == 1 and net.bias.grad == 1


def test_the_run_is_still_watched_after_an_optimizer_has_raised():
    embedding = nn.Embedding(2, 1, sparse=True)
    optimizer = optim.Adam(embedding.parameters())
    with pytest.raises(nanpass.NanCheckError, match="log"), watch():
        embedding(torch.tensor(0)).backward()
        with pytest.raises(RuntimeError, match="sparse"):
            optimizer.step()
        (-torch.ones(1)).log().item()


@pytest.mark.parametrize("kind", ["SGD", "Adam", "AdamW", "Adamax", "Adagrad", "RMSprop"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_update_that_is_left_unrecorded_stays_finite_at_the_edge(kind, dtype):
    updates = need_module("nanpass.torch.loop.updates")
    edges = torch.tensor([0, 1e-30, 9e9, -9e9], dtype=dtype)
    weights, gradients, state = torch.cartesian_prod(edges, edges, edges).T.clone()
    optimizer = getattr(optim, kind)([weights], lr=1e3, weight_decay=1e2)
    extremes = {"eps": 1e-15, "betas": (0.99999, 0.99999), "momentum": 1, "alpha": 1}
    optimizer.param_groups[0].update({key: it for key, it in extremes.items() if key in optimizer.defaults})
    weights.grad, start = gradients, weights.clone()
    optimizer.step()
    weights.copy_(start)
    for key, tensor in updates.state_of(optimizer):
        tensor.copy_(state) if key in ("exp_avg", "momentum_buffer") else tensor.zero_()
    assert updates.cannot_fail(optimizer, updates.Largest(9e9, 9e9))
    optimizer.step()
    assert all(tensor.isfinite().all() for tensor in (weights, *dict(updates.state_of(optimizer)).values()))
