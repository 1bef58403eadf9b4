"""Well-known NaN bugs in PyTorch. `# cause` marks the line that the report must name (model-labelled)."""

import pytest
from cause_cases import Cases
from support import need_module

import nanpass

torch = need_module("torch")
nn, tensor, functional = torch.nn, torch.tensor, torch.nn.functional

case = Cases()


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


@case("underflow", "underflows", "log_softmax", tensor([[0.0, 1], [0, -120]]))
def log_of_softmax(logits):
    p = logits.softmax(-1)  # cause
    return functional.nll_loss(p.log(), tensor([0, 1]))


@case("underflow", "underflows to 0 in f16", "log_softmax", tensor([[0.0, -20]]).half())
def log_of_softmax_in_f16(logits):
    p = logits.softmax(-1)  # cause
    return p.log()


@case("rounding", "rounds to 1", "log_softmax", tensor([[20.0, 0]]))
def unlikelihood(logits):
    p = logits.softmax(-1)  # cause
    return torch.log(1 - p)


@case("rounding", "rounds to 1", "at least", tensor([0.5, 1.0]))
def clamp_without_a_margin(p):
    p = p.clamp(1e-8, 1 - 1e-8)  # cause
    return torch.log(1 - p)


@case("rounding", "tanh(12) rounds to 1", "before the tanh", tensor([0.1, 12]))
def inverse_of_tanh(u):
    action = u.tanh()  # cause
    return torch.atanh(action)


@case("underflow", "1e-12", "at least", tensor([[3.0, 4], [0, 0]]).half())
def normalize_in_f16(x):
    return functional.normalize(x)  # cause


@case("underflow", "underflows to 0 in f16", None, tensor([1e-3, 0.5]).half())
def adam_in_f16(gradient):
    weight = nn.Parameter(torch.ones(2).half())
    weight.grad = gradient
    torch.optim.Adam([weight], foreach=True).step()  # cause
    return weight.detach()


@case("underflow", "underflows", None, tensor([0.0, -120]))
def scale_from_softplus(raw):
    scale = functional.softplus(raw)  # cause
    return (1 / scale) ** 2 + scale.log()


@case("cancellation", "cancels to", "subtract before squaring", 100 + normal(1, 1, 8, 8) / 1000)
def ssim_variance(image):
    window = torch.ones(1, 1, 3, 3) / 9
    mean = functional.conv2d(image, window)
    variance = functional.conv2d(image * image, window) - mean**2  # cause
    return variance.sqrt()


@case(
    "wraparound",
    "wraps around to 0",
    "wider",
    tensor([200, 16], dtype=torch.uint8),
    tensor([184, 0], dtype=torch.uint8),
)
def psnr_of_bytes(a, b):
    squares = (a - b) ** 2  # cause
    return 10 * torch.log10(255**2 / squares.float().mean())


@case("underflow", "the product of 200 values", "add the logs", torch.full((200,), 0.1))
def product_of_probabilities(p):
    likelihood = p.prod()  # cause
    return likelihood.log()


@case("underflow", "exp(-110)", None, tensor([[1.0, -110], [2, 3]]))
def through_views_and_writes(x):
    table = torch.ones(3, 4)
    table[1:, ::2] = x.exp()  # cause
    table.mul_(2)
    return torch.cat([table.T.flip(0), table.T]).sort(1).values.log()


def layers(grown):
    torch.manual_seed(0)
    net = nn.Sequential(
        nn.Conv1d(2, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(24, 8), nn.GELU(), nn.Linear(8, 8)
    )
    net[grown].weight.data *= 3000
    return net.half()


@case("exact", "0.weight` holds large values", None, layers(0), normal(4, 2, 8).half())
@case("exact", "3.weight` holds large values", None, layers(3), normal(4, 2, 8).half())
def one_layer_has_grown(net, x):
    return net(x).square().mean()


@case(
    "exact",
    "`x[2, 1]` is 900",
    None,
    layers(5).float()[3:4],
    normal(4, 24).index_put((tensor(2), tensor(1)), tensor(900.0)),
)
def outlier_in_the_batch(net, x):
    return net(x).exp()


@case("exact", "`labels` is all -100", None, normal(2, 3), tensor([-100, -100]))
def all_labels_ignored(logits, labels):
    return functional.cross_entropy(logits, labels)


@case("exact", "row 1 of `mask` is all zeros", None, normal(2, 3), tensor([[1, 1, 0], [0, 0, 0]]))
def fully_masked_row(scores, mask):
    return scores.masked_fill(mask == 0, -torch.inf).softmax(-1)


@case("exact", "2 − 2 is 0", None, tensor([[1.0, 3], [2, 2]]))
def standardising_a_constant_row(x):
    return (x - x.mean(1, keepdim=True)) / x.std(1, keepdim=True)  # cause


@case("exact", "aten.relu(-3) is 0", None, tensor([4.0, -3]))
def root_of_relu(x):
    hidden = x.relu()  # cause
    return hidden.rsqrt()


@case("exact", "0.7 − 0.7 is 0", None, torch.full((1, 3), 0.7))
def a_mean_that_is_inexact_only_in_the_shadow(x):
    centred = x - x.mean(1, keepdim=True)  # cause
    return centred / centred.abs().max()


@case("exact", "aten.tril gives 0", None, torch.ones(2, 2))
def log_of_a_triangle(x):
    lower = x.tril()  # cause
    return lower.log()


@case("underflow", "1e-60", "the log directly", torch.eye(60) / 10)
def log_of_a_determinant(x):
    volume = x.det()  # cause
    return volume.log()


@case("exact", "aten.addmm", None, layers(5).float()[3:4], normal(4, 24))
def variance_from_a_linear_layer(net, x):
    variance = net(x)  # cause
    return variance.sqrt()


@case("rounding", "rounds to 1 in bf16", None, tensor([[0.0, 7.0]]))
def sigmoid_under_autocast(x):
    x = x.clone().requires_grad_()
    with torch.autocast("cpu"):
        p = functional.linear(x, torch.ones(1, 2)).sigmoid()  # cause
    torch.log(1 - p.float()).sum().backward()
    return x.grad


@case("cancellation", "cancels to", None, 1e9 + normal(64, 4).double())
def variance_in_f64(x):
    variance = (x * x).mean(1) - x.mean(1) ** 2  # cause
    return variance.rsqrt()


@case("exact", "row 1 of `wave` is all zeros", None, tensor([[1.0, 2, 3, 5], [0, 0, 0, 0]]))
def log_spectrum_of_silence(wave):
    return torch.fft.rfft(wave).abs().log()


@case("exact", "no update goes to element [1]", "is empty", normal(3), tensor([0, 0, 2]))
def mean_of_an_empty_segment(x, segments):
    counts = torch.zeros(3)
    counts.index_add_(0, segments, torch.ones(3))  # cause
    return torch.zeros(3).index_add_(0, segments, x) / counts


@case("exact", "the sign of the determinant is -1", "slogdet", tensor([[0.0, 1], [1, 0]]))
def negative_determinant(matrix):
    return matrix.logdet()  # cause


@pytest.mark.parametrize("bug", case, ids=lambda bug: bug.function.__name__)
def test_the_cause_of_a_known_bug(bug):
    bug.check(nanpass.torch.explain(bug.function, *bug.arguments))


def test_checked_gives_the_cause_too():
    (bug,) = (each for each in case if each.function is sigmoid_under_autocast)
    with pytest.raises(nanpass.NanCheckError) as raised:
        nanpass.torch.checked(bug.function)(*bug.arguments)
    bug.check(raised.value.report)


def test_a_grown_parameter_has_its_layer():
    net = nn.Sequential(layers(3), nn.Linear(8, 8).half())
    net[1].weight.data.fill_(100)
    cause = nanpass.torch.explain(net, normal(4, 2, 8).half()).findings[0].cause
    assert cause.scope in ("0.3", "1") and f"`{cause.scope}.weight`" in cause.message
