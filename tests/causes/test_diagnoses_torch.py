"""A fault inside one of PyTorch's functions is told in terms of what the user gave it."""

from math import inf, nan

import pytest
from diagnosis_cases import Says
from support import need_module

import nanpass

torch = need_module("torch")
nn, F, T, linalg = torch.nn, torch.nn.functional, torch.tensor, torch.linalg
distributions, explain = torch.distributions, nanpass.torch.explain
WEIGHTS = T([1.0, 2, 3])
CAUSAL = torch.ones(4, 4, dtype=torch.bool).tril()
LEFT_PADDED = T([False, False, True, True])


def gradient(function):
    def step(x):
        x = x.clone().requires_grad_()
        return torch.autograd.grad(function(x).sum(), x)[0]

    return step


def two_masks(scores, keep):
    scores = scores.masked_fill(~CAUSAL, -inf)
    scores = scores.masked_fill(~keep, -inf)
    return scores.softmax(-1)


def ctc(logits, target, **options):
    return F.ctc_loss(logits.log_softmax(-1), target, [2], [2], **options)


def fast_attention(x, padding):
    with torch.no_grad():
        layer = nn.MultiheadAttention(4, 2, batch_first=True).eval()
        return layer(x, x, x, key_padding_mask=padding)[0]


def drawn(function):
    def run(x):
        torch.manual_seed(0)
        return function(x)

    return run


def adam_step(rate):
    def run(x):
        first, second = nn.Parameter(x.clone()), nn.Parameter(x.clone())
        optimizer = torch.optim.Adam([first, second])
        optimizer.param_groups[0]["lr"] = rate
        (first * second).sum().backward()
        optimizer.step()
        return first.detach(), second.detach()

    return run


def unset_model():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    nn.init.constant_(model[1].weight, nan)
    return model


def smooth_kernel(times):
    return linalg.cholesky_ex(torch.exp(-((times[:, None] - times) ** 2))).L.diagonal().log().sum()


CASES = {
    "eigh": (
        gradient(lambda a: linalg.eigh(a)[1] ** 2 * WEIGHTS),
        [T([1.0, 1, 2]).diag()],
        Says("two eigenvalues are equal", "eigenvalues 0 and 1 of the matrix are both 1", backward=True),
    ),
    "svd": (
        gradient(lambda a: linalg.svd(a)[0] ** 2 * WEIGHTS),
        [T([3.0, 2, 2]).diag()],
        Says("two singular values are equal", "values 1 and 2 of the matrix are both 2", backward=True),
    ),
    "logdet": (lambda a: torch.logdet(a), [T([1.0, -1]).diag()], Says("is negative", hint="slogdet")),
    "triangular": (
        lambda a: linalg.solve_triangular(a, torch.ones(2, 1), upper=True),
        [T([[1.0, 2], [0, 0]])],
        Says("singular"),
    ),
    "cholesky": (
        smooth_kernel,
        [torch.linspace(0, 1, 30)],
        Says("not positive definite", "rounding", "times the identity"),
    ),
    "two masks": (two_masks, [torch.ones(4, 4), LEFT_PADDED], Says("masked", "`keep` and `CAUSAL` hide")),
    "fast path": (
        fast_attention,
        [torch.ones(2, 2, 4), T([[False, True], [True, True]])],
        Says("every key of a row of sample 1 is masked"),
    ),
    "masked target": (
        lambda x, y: F.cross_entropy(x.masked_fill(T([False, False, True]), -inf), y),
        [torch.zeros(2, 3), T([0, 2])],
        Says("the target is a class that the mask has set to -inf", "`y[1]` is 2"),
    ),
    "ignored targets": (
        lambda x, y: F.cross_entropy(x, y),
        [torch.zeros(2, 3), T([-100, -100])],
        Says("no target counts"),
    ),
    "ctc": (ctc, [torch.zeros(2, 1, 3), T([[1, 1]])], Says("needs 3 frames since labels repeat")),
    "log target": (
        lambda p, q: F.kl_div(p.log_softmax(-1), q.log_softmax(-1), reduction="sum"),
        [WEIGHTS, -WEIGHTS],
        Says("holds log probabilities", hint="log_target=True"),
    ),
    "std of one": (lambda x: x.std(), [T([2.0])], Says("too few elements")),
    "layer norm": (
        lambda x: F.layer_norm(x, [3], eps=0),
        [torch.ones(2, 3)],
        Says("`layer_norm` divides by a standard deviation of 0", hint="epsilon of 0"),
    ),
    "scale": (
        lambda x, scale: distributions.Normal(0.0, scale, validate_args=False).log_prob(x),
        [T([1.0]), T([-2.0])],
        Says("the scale in `Normal.log_prob` is -2", "`scale[0]` is -2"),
    ),
    "entropy": (
        lambda logits: distributions.Bernoulli(logits=logits).entropy(),
        [T([-inf, 1])],
        Says("inside `Bernoulli.entropy`", "`logits[0]` is -inf"),
    ),
    "draw": (drawn(lambda x: torch.randn_like(x).sqrt()), [torch.ones(8)], Says("sqrt(-", "a random draw")),
    "dropout": (drawn(lambda x: F.dropout(x).log()), [torch.ones(16)], Says("log(0)", "dropout has set")),
    "dead ReLU": (
        lambda x: (h := x.relu()) / h.sum(0),
        [T([[1.0, -1], [2, -3]])],
        Says("0 / 0", "unit 1 of a ReLU is dead"),
    ),
    "rate": (adam_step(nan), [WEIGHTS], Says("learning rate, `lr`, is NaN", None)),
    "rate in a tensor": (adam_step(T(nan)), [WEIGHTS], Says("learning rate, `lr`, is NaN", None)),
    "unset": (
        unset_model(),
        [torch.ones(2)],
        Says("the parameter `1.weight` holds NaN", None, "initialised"),
    ),
    "acos": (
        gradient(lambda x: x.acos()),
        [T([0.5, 1])],
        Says("`acos` has no finite derivative at 1", "`x[1]` is 1", "just below 1", backward=True),
    ),
    "root": (
        gradient(lambda x: (x * x).sum().sqrt()),
        [torch.zeros(2)],
        Says("no finite derivative", "`x` is all zeros", "inside the root", backward=True),
    ),
}


@pytest.mark.filterwarnings("ignore:std")
@pytest.mark.parametrize("name", CASES)
def test_the_report_speaks_of_the_users_op(name):
    function, arguments, says = CASES[name]
    says.check(explain(function, *arguments))


@pytest.mark.skipif(torch.__version__ < "2.10", reason="compiled code is refused")
@pytest.mark.parametrize(
    "function, point, hint",
    [(lambda x: x.acos(), 1.0, "just below 1"), (lambda x: (x * x).sum().sqrt(), 0.0, "inside the root")],
)
def test_a_compiled_derivative_is_known_by_its_line(function, point, hint):
    report = explain(gradient(torch.compile(function, backend="aot_eager")), T([point]))
    Says("no finite derivative", hint=hint, backward=True).check(report)


def test_a_target_that_ctc_is_told_to_skip_is_healthy():
    def loss(logits):
        return ctc(logits, T([[1, 1]]), zero_infinity=True)

    for step in (loss, gradient(loss)):
        assert not explain(step, torch.zeros(2, 1, 3)).fails("warning")
        assert not nanpass.torch.checked(step, fail_on="warning")(torch.zeros(2, 1, 3)).any()


def test_a_clamp_of_the_library_is_not_blamed_for_what_fails_without_it():
    cause = explain(lambda x: F.normalize(x, dim=0, eps=0), torch.zeros(3)).findings[0].cause
    assert (cause.op, cause.message) == ("argument", "`x` is all zeros")
