"""Each hint is followed, and must give a finite result that exact arithmetic agrees with."""

import math
from math import exp, inf, log, nan, pi, sqrt

import pytest
from hint_cases import IN_JAX, IN_KERNELS, assert_hint, check
from support import need_module

import nanpass
from nanpass.causes.hints import HINTS

torch = need_module("torch")
nn, F, T, linalg, where = torch.nn, torch.nn.functional, torch.tensor, torch.linalg, torch.where
HIDDEN = T([False, False, True])


def gradient(function):
    def step(x, *others):
        x = x.clone().requires_grad_()
        return torch.autograd.grad(function(x, *others).sum(), x)[0]

    return step


def scaling(values, *, initialise):
    def run(x):
        if initialise:
            nn.init.ones_(weight)
        return F.linear(x, weight).detach()

    weight = nn.Parameter(T([values]))
    return run


def descent_step(rate):
    def run(x):
        weight = nn.Parameter(x.clone())
        optimizer = torch.optim.SGD([weight], lr=1)
        optimizer.param_groups[0]["lr"] = rate
        weight.sum().backward()
        optimizer.step()
        return weight.detach()

    return run


def ctc(**options):
    return lambda x, text: F.ctc_loss(x.log_softmax(-1), text, [1, 1], [1, 2], reduction="sum", **options)


def masked(logits, value=-inf):
    return logits.masked_fill(HIDDEN, value)


def segment_mean(x, segments, least):
    total, count = (torch.zeros(2).index_add(0, segments, it) for it in (x, torch.ones(2)))
    return total / (count.clamp(min=least) if least else count)


def distances(x):
    return (x[:, None] - x).abs()


def top_vector(matrix):
    return linalg.eigh(matrix)[1][:, -1] ** 2 * T([1.0, 2, 3])


def recurrence(gain, count):
    def run(x):
        for _ in range(count):
            x = x * gain + 1
        return x

    return run


def bounded_recurrence(gain):
    def run(x):
        for _ in range(100):
            x = (gain * x).sin()
        return x

    return gradient(run)


def drawn(function):
    def run(x):
        torch.manual_seed(0)
        return function(torch.randn_like(x))

    return run


def first_draws():
    return torch.randn(8, generator=torch.Generator().manual_seed(0)).numpy()


# The program, the same with the advice followed, their arguments, and the right result.
CASES = {
    "unused_branch": (
        gradient(lambda x: where(x > 0, x.sqrt(), 0)),
        gradient(lambda x: where(x > 0, where(x > 0, x, 1).sqrt(), 0)),
        [T([-1.0, 4])],
        [0, 0.25],
    ),
    "nan_times_zero": (
        lambda x, keep: (x * keep).sum(),
        lambda x, keep: (where(keep > 0, x, 0) * keep).sum(),
        [T([3, nan]), T([1.0, 0])],
        3,
    ),
    "dropout": (
        drawn(lambda x: F.dropout(x.abs() * 0 + 1).log()),
        drawn(lambda x: F.dropout((x.abs() * 0 + 1).log())),
        [torch.ones(16)],
        0,
    ),
    "missing_data": (torch.mean, torch.nanmean, [T([1, nan, 3])], 2),
    "given_nan": (torch.exp, lambda _: T([1.0]).exp(), [T([nan])], math.e),
    "spoilt_parameter": (
        scaling([0, nan, 0, 0], initialise=False),
        scaling([0, nan, 0, 0], initialise=True),
        [torch.ones(4)],
        4,
    ),
    "raw_memory": (
        scaling([3e38, 1e-41, 0, 2e38], initialise=False),
        scaling([3e38, 1e-41, 0, 2e38], initialise=True),
        [torch.ones(4)],
        4,
    ),
    "setting": (descent_step(nan), descent_step(0.5), [T([2.0])], 1.5),
    "no_elements": (
        lambda x: x[x > 5].mean(),
        lambda x: x[x > 5].sum() / (x > 5).sum().clamp(min=1),
        [T([1.0])],
        0,
    ),
    "too_few_elements": (torch.var, lambda x: x.var(correction=0), [T([3.0])], 0),
    "targets_ignored": (
        F.cross_entropy,
        lambda x, y: F.cross_entropy(x, y, reduction="sum") / (y >= 0).sum().clamp(min=1),
        [torch.zeros(1, 3), T([-100])],
        0,
    ),
    "cannot_align": (ctc(), ctc(zero_infinity=True), [torch.zeros(1, 2, 3), T([1, 1, 2])], log(3)),
    "log_target": (
        lambda p, q: F.kl_div(q.log(), p.log(), reduction="sum"),
        lambda p, q: F.kl_div(q.log(), p.log(), reduction="sum", log_target=True),
        [T([0.5, 0.5]), T([0.25, 0.75])],
        log(4 / 3) / 2,
    ),
    "negative_target": (
        lambda logits, q: F.kl_div(q.log(), logits, reduction="sum"),
        lambda logits, q: F.kl_div(q.log(), logits.softmax(0), reduction="sum"),
        [T([-3.0, -3]), T([0.25, 0.75])],
        log(4 / 3) / 2,
    ),
    "target_masked": (
        lambda x, y: F.cross_entropy(masked(x), y),
        lambda x, y: F.cross_entropy(masked(x), where(HIDDEN[y], -100, y)),
        [torch.zeros(2, 3), T([0, 2])],
        log(2),
    ),
    "mask_summed": (
        lambda x: -masked(x).log_softmax(0).mean(),
        lambda x: -masked(x).log_softmax(0)[~HIDDEN].mean(),
        [torch.zeros(3)],
        log(2),
    ),
    "equal_values": (
        gradient(top_vector),
        gradient(lambda a: top_vector(a + torch.diag(T([1e-4, 2e-4, 3e-4])))),
        [torch.diag(T([1.0, 1, 2]))],
        0,
    ),
    "negative_determinant": (torch.logdet, lambda a: a.slogdet()[1], [T([[0.0, 2], [1, 0]])], log(2)),
    "singular": (
        lambda a, b: linalg.solve_ex(a, b)[0],
        lambda a, b: linalg.solve_ex(a + 1e-3 * torch.eye(2), b)[0],
        [torch.ones(2, 2), T([2.0, 2])],
        1,
    ),
    "empty_segment": (
        lambda x, at: segment_mean(x, at, 0),
        lambda x, at: segment_mean(x, at, 1),
        [T([1.0, 3]), T([0, 0])],
        [2, 0],
    ),
    "row_masked": (
        lambda x, hide: x.masked_fill(hide, -inf).softmax(0),
        lambda x, hide: x.masked_fill(hide & T([False, True]), -inf).softmax(0),
        [torch.zeros(2), T([True, True])],
        [1, 0],
    ),
    "masked_log_probability": (
        lambda x, p: F.cross_entropy(masked(x), p),
        lambda x, p: F.cross_entropy(masked(x, -1e9), p),
        [torch.zeros(3), T([0.5, 0.5, 0])],
        log(2),
    ),
    "inf_times_zero": (
        lambda x, hide: (x + hide * -inf).softmax(0),
        lambda x, hide: where(hide > 0, -inf, x).softmax(0),
        [torch.zeros(2), T([0.0, 1])],
        [1, 0],
    ),
    "wraparound": (
        lambda n: (n * n).float().sqrt(),
        lambda n: (n.int() * n).float().sqrt(),
        [T([200], dtype=torch.int16)],
        200,
    ),
    "rounded_out_of_range": (
        lambda x: (x * (2**31 - 1)).int(),
        lambda x: (x * (2**31 - 1)).clamp(max=2**31 - 128).int(),
        [T([1.0])],
        2**31 - 1,
    ),
    "variance": (
        lambda x: ((x * x).mean() - x.mean() ** 2).rsqrt(),
        lambda x: ((x - x.mean()) ** 2).mean().rsqrt(),
        [T([4096.25, 4095.75])],
        4,
    ),
    "cancellation": (
        lambda x: 1 / ((x + 0.25) * x - (x - 0.25) * (x + 0.5)),
        lambda x: 1 / ((x.double() + 0.25) * x - (x.double() - 0.25) * (x + 0.5)),
        [T([8191.0])],
        8,
    ),
    "after_overflow": (
        lambda x: (x / (x * x).sum().sqrt()).log(),
        lambda x: (x / (x.float() ** 2).sum().sqrt()).log(),
        [T([300, 400]).half()],
        [log(0.6), log(0.8)],
    ),
    "lost_epsilon": (
        lambda x: x / (x.norm() + 1e-8),
        lambda x: x / (x.norm() + 6.4e-5),
        [torch.zeros(2).half()],
        0,
    ),
    "log_of_sigmoid": (lambda x: x.sigmoid().log(), F.logsigmoid, [T([-200.0])], -200),
    "saturated_sigmoid": (
        lambda x: 1 / (1 - x.sigmoid()),
        lambda x: 1 / (-x).sigmoid(),
        [T([20.0])],
        exp(20),
    ),
    "log_of_tanh": (
        lambda x: (1 - x.tanh() ** 2).log(),
        lambda x: 2 * (log(2) - x - F.softplus(-2 * x)),
        [T([10.0])],
        -2 * log(math.cosh(10)),
    ),
    "expm1": (lambda x: (x.exp() - 1).log(), lambda x: x.expm1().log(), [T([1e-9])], log(1e-9)),
    "one_minus_cosine": (lambda x: 1 / (1 - x.cos()), lambda x: 0.5 / (x / 2).sin() ** 2, [T([1e-4])], 2e8),
    "softmax_written_out": (
        lambda x: x.exp() / x.exp().sum(),
        lambda x: (x - x.max()).exp() / (x - x.max()).exp().sum(),
        [T([100.0, 100])],
        0.5,
    ),
    "log_space": (lambda x: x.softmax(0).log(), lambda x: x.log_softmax(0), [T([0, -120.0])], [0, -120]),
    "log1p": (lambda x: 1 / (1 + x).log(), lambda x: 1 / x.log1p(), [T([1e-9])], 1e9),
    "log_of_product": (
        lambda p: p.prod().log(),
        lambda p: p.log().sum(),
        [torch.full((200,), 0.1)],
        200 * log(0.1),
    ),
    "narrowed": (lambda b: 1 / (1 - b.bfloat16()), lambda b: (1 / (1 - b)).bfloat16(), [T([0.999])], 1000),
    "inverse_of_tanh": (lambda x: x.tanh().atanh(), torch.clone, [T([12.0])], 12),
    "rounded_onto_edge": (
        lambda x: F.cosine_similarity(x, x).acos(),
        lambda x: F.cosine_similarity(x, x).clamp(max=1 - 1e-7).acos(),
        [torch.arange(1.0, 193).view(64, 3)],
        0,
    ),
    "clamp_without_margin": (
        lambda x: (1 - x.erf()) * (1 - x.erf().clamp(-1, 1)).log(),
        lambda x: (1 - x.erf()) * (1 - x.erf().clamp(-1, 1 - 1e-6)).log(),
        [T([5.0])],
        0,
    ),
    "log_of_tiny": (lambda a: a.det().log(), lambda a: a.slogdet()[1], [torch.eye(60) / 10], 60 * log(0.1)),
    "wider_after_loss": (
        lambda x: (x * x).rsqrt(),
        lambda x: (x.float() ** 2).rsqrt(),
        [T([1e-4]).half()],
        1e4,
    ),
    "one_plus_exp": (lambda x: (1 + x.exp()).log(), F.softplus, [T([100.0])], 100),
    "tiny_divisor": (
        lambda x, scale: x * where(scale == 0, 0, 1 / scale),
        lambda x, scale: x * (1 / scale.clamp(min=1e-37)),
        [T([0.0]), T([1e-39])],
        0,
    ),
    "out_of_range": (torch.Tensor.half, lambda x: (x / 1024).half().float() * 1024, [T([1e6])], 1e6),
    "wider_after_overflow": (
        lambda x: (x * x).sqrt(),
        lambda x: (x.float() ** 2).sqrt(),
        [T([300]).half()],
        300,
    ),
    "dead_relu": (
        lambda x: x.relu() / x.relu().sum(0),
        lambda x: x.relu() / (x.relu().sum(0) + 1e-8),
        [T([[-1.0, 1], [-2, 3]])],
        [[0, 0.25], [0, 0.75]],
    ),
    "root_slope": (
        gradient(lambda x: (x * x).sum(1).sqrt()),
        gradient(lambda x: ((x * x).sum(1) + 1e-12).sqrt()),
        [T([[0.0, 0], [3, 4]])],
        [[0, 0], [0.6, 0.8]],
    ),
    "x_log_x": (lambda p: -(p * p.log()).sum(), lambda p: -p.xlogy(p).sum(), [T([0.5, 0.5, 0])], log(2)),
    "zero_epsilon": (
        lambda x: F.layer_norm(x, [2], eps=0),
        lambda x: F.layer_norm(x, [2]),
        [torch.ones(2)],
        0,
    ),
    "diagonal": (
        lambda x: (1 / distances(x)).sum(),
        lambda x: ((1 - torch.eye(2)) / (distances(x) + torch.eye(2))).sum(),
        [T([0.0, 4])],
        0.5,
    ),
    "random_draw": (drawn(torch.log), drawn(lambda draw: draw.exp().log()), [torch.ones(8)], first_draws()),
    "at_edge": (
        gradient(lambda x: x.acos() ** 2),
        gradient(lambda x: x.clamp(max=1 - 1e-6).acos() ** 2),
        [T([1, 0.5])],
        [0, -2 * (pi / 3) / sqrt(0.75)],
    ),
    "epsilon": (lambda x: x / x.sum(), lambda x: x / (x.sum() + 1e-8), [torch.zeros(2)], 0),
    "signed_divisor": (
        lambda x, d: x / d,
        lambda x, d: where(d == 0, 0, x / where(d == 0, 1, d)),
        [torch.ones(2), T([0, -2.0])],
        [0, -0.5],
    ),
    "negative_base": (lambda x: x ** (1 / 3), lambda x: x.sign() * x.abs() ** (1 / 3), [T([-8.0])], -2),
    "negative": (torch.log, lambda raw: F.softplus(raw).log(), [T([-3.0])], log(math.log1p(exp(-3)))),
    "unstable_loop": (recurrence(3, 100), recurrence(0.5, 100), [T([1.0])], 2),
    "exploding_gradient": (bounded_recurrence(5), bounded_recurrence(1), [T([0.0])], 1),
}


@pytest.mark.parametrize("name", CASES)
def test_the_advice_mends_the_program(name):
    check(nanpass.torch.explain, name, *CASES[name])


def train(rate=lambda _: 0.5, size=lambda _: 1.0, clip=inf, decay=0.5, steps=150):
    """Descends on a bowl whose lowest point is 1, and keeps a running total."""
    net = nn.Linear(1, 1, bias=False)
    nn.init.constant_(net.weight, 2)
    net.register_buffer("total", torch.ones(1))
    optimizer = torch.optim.SGD(net.parameters(), lr=1)

    def step(x):
        optimizer.zero_grad()
        net.total = net.total * decay + 1
        (loss := ((net(x) - x) ** 2 / 2).sum()).backward()
        if clip < inf:
            nn.utils.clip_grad_value_(net.parameters(), clip)
        optimizer.step()
        return loss.detach()

    checked = nanpass.torch.checked(step)
    for at in range(steps):
        optimizer.param_groups[0]["lr"] = rate(at)
        checked(torch.full((1,), size(at)))
    return net.weight.item(), net.total.item()


def slow(at):
    return 0.1


# The options of a run that fails, and those that change where the advice is followed.
RUNS = {
    "unstable_run": ({"rate": lambda _: 4.0}, {"rate": slow}),
    "raised_rate": (
        {"rate": lambda at: 0.01 if at < 20 else 9.0},
        {"rate": lambda at: 0.01 if at < 20 else 0.5},
    ),
    "rising_rate": ({"rate": lambda at: 0.01 + at / 8}, {"rate": lambda at: min(0.01 + at / 8, 0.5)}),
    "shifted_data": ({"rate": slow, "size": lambda at: 1.0 if at < 20 else 12.0}, {"size": lambda _: 1.0}),
    "bad_batch": (
        {"rate": slow, "size": lambda at: 3e10 if at == 10 else 1.0},
        {"clip": 1},
    ),
    "unbounded_state": ({"decay": 8}, {"decay": 0.5}),
}


@pytest.mark.parametrize("name", RUNS)
def test_the_advice_mends_the_run(name):
    broken, changes = RUNS[name]
    with pytest.raises(nanpass.NanCheckError) as raised:
        train(**broken)
    assert_hint(raised.value.report, name)
    assert train(**broken | changes) == pytest.approx((1, 2), rel=1e-3)


def test_every_hint_is_followed_in_a_test():
    assert {*CASES, *RUNS, *IN_JAX, *IN_KERNELS} == set(HINTS)
