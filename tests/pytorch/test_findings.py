"""What `nanpass.torch.explain` finds, and the words in which it says so."""

import dataclasses
import linecache
import math
import types

import numpy as np
import pytest
from support import need_module

import nanpass

torch = need_module("torch")
nn, F = torch.nn, torch.nn.functional
checkpoint = need_module("torch.utils.checkpoint").checkpoint
explain = nanpass.torch.explain
NAN, INF = math.nan, math.inf


def loud(report):
    return [finding for finding in report.findings if finding.severity != "note"]


def line_of(finding):
    place = next(place for place in finding.source_places if place.file == __file__)
    return linecache.getline(place.file, place.line).strip()


@pytest.mark.filterwarnings("ignore:var")
@pytest.mark.parametrize(
    ("f", "values", "op", "within", "message"),
    [
        (torch.log, [1.0, -1.0], "math.log", "aten.log", "log(-1) is NaN"),
        (lambda x: x.clone().exp_(), [100.0], "math.exp", "aten.exp_", "exp(100) overflows f32"),
        (lambda x: torch.sqrt(x, out=torch.empty(0)), [-4.0], "math.sqrt", "aten.sqrt", "sqrt(-4) is NaN"),
        (lambda x: x / 0, [3.0], "arith.divf", "aten.div", "3 / 0 is +inf"),
        (lambda x: x.half(), [1e5], "arith.truncf", "aten._to_copy", "100000 overflows f16"),
        (lambda x: x.to(torch.int8), [300.0], "arith.fptosi", "aten._to_copy", "300 is out of range for i8"),
        (lambda x: x.softmax(0), [-INF, -INF], "arith.subf", "aten._softmax", "every element of this row"),
        (
            lambda x: F.layer_norm(x, [2], eps=0),
            [1.0, 1],
            "math.rsqrt",
            "aten.native_layer_norm",
            "deviation",
        ),
        (lambda x: x.var(), [2.0], "arith.divf", "aten.var", "too few elements"),
        (lambda x: x[x > 5].mean(), [2.0], "aten.mean", None, "a reduction of no elements is NaN"),
        (lambda x: x.half() @ x.half(), [300.0], "aten.dot", None, "a sum of products"),
        (lambda x: torch._foreach_sqrt([x + 9, x]), [-1.0], "math.sqrt", "aten._foreach_sqrt", "sqrt(-1)"),
        (torch.special.bessel_y0, [-1.0], "aten.special_bessel_y0", None, "bessel_y0(-1) is NaN"),
        (torch.erfinv, [2.0], "aten.erfinv", None, "erf_inv(2) is NaN"),
    ],
)
def test_an_origin_in_words(f, values, op, within, message):
    (finding,) = loud(explain(f, torch.tensor(values)))
    assert (finding.severity, finding.op, finding.within) == ("error", op, within)
    assert message in finding.message


def written_over(x):
    roots = x.sqrt()
    roots.T[1].zero_()
    return roots


def attention(x):
    query = x[None, None].expand(1, 2, 2, 2)
    return F.scaled_dot_product_attention(query, query, query, torch.tensor([[0, -INF], [-INF, -INF]]))


@pytest.mark.parametrize(
    "f",
    [
        written_over,
        attention,
        lambda x: x.sqrt()[:, 0],
        lambda x: x.sqrt().tril(),
        lambda x: x.sqrt()[x > 0],
        lambda x: x.sqrt().gather(1, torch.tensor([[0], [1]])),
        lambda x: x.sqrt().nan_to_num(),
        lambda x: x.sqrt().nansum(),
        lambda x: x.sqrt().nanmedian(),
        lambda x: torch.zeros_like(x.sqrt()),
        lambda x: torch.where(x.sqrt().isfinite(), x, 0),
        lambda x: x.sqrt().masked_fill(x < 0, 0),
        lambda x: x.masked_fill(x < 0, -INF).log_softmax(1).exp().argmax(1),
        lambda x: (x.sqrt() @ x)[1],
        lambda x: F.conv1d(x.sqrt().reshape(1, 1, 4), torch.ones(1, 1, 2))[..., 2],
        lambda x: F.max_pool1d(x.sqrt().reshape(1, 4), 2)[0, 1],
        lambda x: torch.fft.fft(x.sqrt())[1],
        lambda x: torch.view_as_complex(x.sqrt()).real,
        lambda x: torch.addmm(x.sqrt(), x, x, beta=0),
        lambda x: torch.sigmoid((x * 100).exp()),
    ],
)
def test_a_bad_element_that_goes_nowhere_is_quiet(f):
    assert not loud(explain(f, torch.tensor([[1.0, -1.0], [4.0, 9.0]])))


def through_an_alias(x):
    out = torch.zeros(2, 3)
    out.T[2].add_(x.log())
    return out


@pytest.mark.parametrize(
    "f",
    [
        through_an_alias,
        lambda x: x.log().argmax(),
        lambda x: x.log().sort().values,
        lambda x: x.log().long(),
        lambda x: x.log().view(torch.int32).view(torch.float32),
        lambda x: torch.fft.rfft(x.log()).abs(),
        lambda x: F.pad(x.log(), (1, 1)).cumsum(0),
        lambda x: torch.normal(x.log(), 1),
        lambda x: x.log().to_sparse(),
        lambda x: x.log().sum().item(),
        lambda x: x.log().tolist(),
        lambda x: {"mean": x.log().numpy().mean()},
        lambda x: dataclasses.make_dataclass("Out", ["y"], slots=True)(x.log()),
        torch.inference_mode()(lambda x: F.linear(x.log(), torch.ones(3, 2))),
        torch.vmap(lambda x: x.log()),
    ],
)
def test_a_nan_is_followed_to_the_result(f):
    (finding,) = loud(explain(f, torch.tensor([1.0, -1.0])))
    assert (finding.severity, finding.op, finding.index) == ("error", "math.log", (1,))


class Root(nn.Module):
    def forward(self, x):
        return x.sqrt()


class Net(nn.Module):
    def __init__(self, wrap):
        super().__init__()
        self.first, self.blocks, self.wrap = nn.Linear(2, 2, bias=False), nn.ModuleList([Root()]), wrap

    def forward(self, x):
        return self.wrap(self.blocks[0], self.first(x))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda block, x: block(x),
        lambda block, x: checkpoint(block, x, use_reentrant=False),
        lambda block, x: checkpoint(block, x, use_reentrant=True),
    ],
)
def test_a_backward_op_has_the_forward_line_and_layer(wrap):
    net = Net(wrap)
    report = explain(lambda x: net(x).sum().backward(), torch.zeros(1, 2))
    (finding,) = loud(report)
    assert (finding.backward, finding.scope, line_of(finding)) == (True, "blocks.0", "return x.sqrt()")
    assert "the derivative of" in str(report) and "`first.weight.grad`" in str(report)


def test_a_recomputed_op_is_the_forward_op():
    net = Net(lambda block, x: checkpoint(block, x, use_reentrant=False))
    nn.init.ones_(net.first.weight)

    def step(x):
        (loss := net(x).sum()).backward()
        return loss

    assert [(f.backward, f.scope) for f in loud(explain(step, -torch.ones(1, 2)))] == [(False, "blocks.0")]


def test_a_second_derivative_has_the_forward_line():
    def f(x):
        y = x**1.5
        (slope,) = torch.autograd.grad(y.sum(), x, create_graph=True)
        return torch.autograd.grad(slope.sum(), x)

    (finding,) = loud(explain(f, torch.zeros(1, requires_grad=True)))
    assert (finding.backward, line_of(finding)) == (True, "y = x**1.5")


def test_a_custom_function_has_its_own_backward_line():
    class Norm(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.abs()

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.saved_tensors[0] / ctx.saved_tensors[0].abs()

    (finding,) = loud(explain(lambda x: Norm.apply(x).backward(), torch.zeros(1, requires_grad=True)))
    assert finding.backward and line_of(finding).startswith("return grad *")


@pytest.mark.parametrize("options", [{}, {"foreach": True}, {"fused": True}])
def test_an_optimizer_is_one_origin_however_many_parameters_it_spoils(options):
    net = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    optimizer = torch.optim.AdamW(net.parameters(), eps=0, **options)

    def step(x):
        (net(x) * 0).sum().backward()
        optimizer.step()

    (finding,) = loud(explain(step, torch.ones(2)))
    assert (finding.message, line_of(finding)) == ("0 / 0 is NaN, inside `Adam.step`", "optimizer.step()")
    assert "`0.weight`" in finding.chain[-1].message


def test_arguments_and_results_have_the_users_names():
    table = torch.tensor([[1.0, NAN], [2.0, 3.0], [4.0, NAN]])
    report = explain(lambda batch: {"y": batch.pop("x") * 2}, {"x": table[1:, 1]})
    (finding,) = report.findings
    assert "`batch['x']`" in finding.message and (finding.index, finding.shape) == ((1,), (2,))
    assert "result['y'] at [1]" in finding.chain[-1].message


def test_optimizer_state_has_its_parameters_name():
    net = nn.Sequential(nn.Linear(2, 2))
    optimizer = torch.optim.Adam(net.parameters())
    net(torch.ones(2)).sum().backward()
    optimizer.step()
    optimizer.state[net[0].bias]["exp_avg"][1] = NAN
    (finding,) = explain(lambda: (net, optimizer.step())[1]).findings
    assert "`optimizer.state[0.bias]['exp_avg']`" in finding.message


def test_a_model_that_is_already_spoilt_gives_a_short_report():
    net = nn.Sequential(*(nn.Linear(2, 2) for _ in range(20)))
    for parameter in net.parameters():
        nn.init.constant_(parameter, NAN)
    report = explain(net, torch.ones(2))
    assert report.fails() and len(report.findings) == 40 and "37 more arguments hold NaN" in str(report)


def test_one_of_two_models_is_named():
    teacher, student = nn.Sequential(Root()), nn.Sequential(nn.ReLU(), Root())
    (finding,) = explain(lambda x: student(x) - teacher(x), -torch.ones(1)).findings
    assert finding.scope == "teacher.0"


def test_what_a_call_stores_is_a_result_and_what_autograd_saves_is_not():
    history = []
    x = torch.tensor([0.0, 2.0], requires_grad=True)
    assert "`history[0]`" in str(explain(lambda: history.append(x.detach().log())))
    assert not loud(explain(lambda: torch.where(x > 0, 1 / x, 0)))


def test_a_result_may_be_a_tangle_of_objects():
    nodes = [types.SimpleNamespace() for _ in range(3000)]
    for node, following in zip(nodes, nodes[1:]):
        node.first, node.left, node.right = nodes[0], following, following
    assert explain(lambda x: setattr(nodes[-1], "y", x.log()) or nodes[0], -torch.ones(1)).fails()


def test_a_batch_norms_running_statistics_are_results():
    norm = nn.BatchNorm1d(1)
    assert "`norm.running_var`" in str(explain(lambda x: norm(x).shape, torch.tensor([[-3e38], [3e38]])))


def test_a_bad_result_that_no_operator_made_is_an_error():
    (finding,) = explain(lambda x: {"score": NAN}, torch.ones(1)).findings
    assert finding.severity == "error" and "result['score']" in finding.message
    memory = np.ones(2, np.float32)

    def f(x):
        x.mul_(2)
        memory[1] = NAN

    (finding,) = explain(f, torch.from_numpy(memory)).findings
    assert (finding.severity, finding.index) == ("error", (1,))


def test_a_run_that_cannot_be_replayed_is_never_clean():
    def f(value):
        memory = np.zeros(1, np.int64)
        picked = torch.tensor([value])[torch.from_numpy(memory)]
        memory[0] = 7
        return picked

    report = explain(f, NAN)
    assert report.fails() and "could not be replayed" in str(report)
    with pytest.raises(nanpass.UnsupportedError, match="cannot be replayed"):
        explain(f, 1.0)


def test_a_number_that_is_read_out_is_an_error_even_if_the_replay_gives_another():
    def f():
        memory = np.full(1, NAN)
        torch.from_numpy(memory).sum().item()
        memory[0] = 1

    assert explain(f).fails()


def test_a_healthy_ctc_loss_is_quiet():
    def f(x):
        F.ctc_loss(x.log_softmax(2), torch.tensor([[1, 2]]), [6], [2]).backward()

    assert not loud(explain(f, torch.ones(6, 1, 4, requires_grad=True)))


def test_what_numpy_writes_is_seen():
    def f(value):
        divisor = torch.zeros(1)
        divisor.numpy()[0] = value
        return 1 / divisor

    assert not explain(f, 2.0).findings
    assert "through NumPy" in explain(f, NAN).findings[0].message


def test_an_exception_goes_on_with_the_report():
    with pytest.raises(ValueError) as raised:
        explain(lambda x: torch.distributions.Normal(x.log(), 1, validate_args=True).sample(), -torch.ones(2))
    assert "error: log(-1) is NaN" in raised.value.__notes__[0]
    with pytest.raises(RuntimeError) as raised:
        explain(lambda x: torch.multinomial(x.sqrt(), 1), -torch.ones(2))
    assert "error: sqrt(-1) is NaN" in raised.value.__notes__[0]


def test_an_operator_of_the_users_own_runs_once():
    calls = []

    @torch.library.custom_op("nanpass_test::root", mutates_args=())
    def root(x: torch.Tensor) -> torch.Tensor:
        calls.append(x)
        return x.sqrt()

    assert explain(root, -torch.ones(1)).findings[0].op == "nanpass_test.root" and len(calls) == 1


def test_a_where_does_not_shield_a_gradient():
    x = torch.zeros(2, requires_grad=True)
    (finding,) = loud(explain(lambda x: torch.where(x > 0, x.log(), 0).sum().backward(), x))
    assert finding.backward and "`where`" in finding.hint
