"""What counts as a result of a PyTorch step, wherever the step has left it."""

import asyncio
import functools
import gc
import threading
import types

import numpy as np
import pytest
from support import need_module

import nanpass

torch = need_module("torch")
checkpoint = need_module("torch.utils.checkpoint").checkpoint
checked, explain = nanpass.torch.checked, nanpass.torch.explain
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")

SEES_SAVED_TENSORS = hasattr(torch._C._autograd.SavedTensor, "data")
# No search from a step's own variables gets past a module.
far = types.ModuleType("far")


def in_a_default(value, kept=[]):  # noqa: B006
    kept.append(value)


def in_an_object_array(value):
    far.kept = np.empty(1, object)
    far.kept[0] = value


def in_a_scripted_module(value):
    far.kept = torch.jit.script(torch.nn.BatchNorm1d(2))
    far.kept.running_mean = value.detach()


def as_a_gradient(value):
    far.kept = torch.zeros(2)
    far.kept.grad = value.detach()


def in_a_thread_local(value):
    far.kept = threading.local()
    far.kept.value = value


PLACES = {
    "module": lambda value: setattr(far, "kept", value),
    "class": lambda value: setattr(far, "kept", type("State", (), {"mean": value})),
    "long list": lambda value: setattr(far, "kept", [0.5] * 30_000 + [value]),
    "view": lambda value: setattr(far, "kept", value[:1]),
    "detached": lambda value: setattr(far, "kept", value.detach()),
    "generator": lambda value: setattr(far, "kept", (each for each in [value])),
    "capsule": lambda value: setattr(far, "kept", torch.utils.dlpack.to_dlpack(value.detach())),
    **{
        f.__name__: f
        for f in (in_a_default, in_an_object_array, in_a_scripted_module, as_a_gradient, in_a_thread_local)
    },
}


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize("place", PLACES)
def test_a_tensor_that_outlives_the_step_is_a_result(place, requires_grad):
    if requires_grad and place in ("capsule", "in_a_scripted_module") and not SEES_SAVED_TENSORS:
        pytest.xfail("autograd cannot be told from other holders in C++")
    x = torch.tensor([-1.0, 1.0], requires_grad=requires_grad)
    with pytest.raises(nanpass.NanCheckError, match=r"log\(-1\) is NaN"):
        checked(lambda x: PLACES[place](x.log()) or x.exp())(x)


def test_it_is_named_by_its_attribute_and_may_be_saved_by_autograd_too():
    def step(x):
        far.root = x.sqrt()
        return far.root[1]

    (finding,) = explain(step, torch.tensor([-1.0, 1.0], requires_grad=True)).findings
    assert finding.chain[-1].message == "NaN reaches `root` at [0]"


def test_a_bad_cast_that_outlives_the_step_is_a_result():
    with pytest.raises(nanpass.NanCheckError, match="casts NaN"):
        checked(lambda x: setattr(far, "kept", x.log().long()))(-torch.ones(1))


class Saves(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x.log())
        ctx.roots = {"square": x.sqrt()}
        return x * 2


def safe_root(x):
    return torch.where(x > 0, x.sqrt(), 0)


def offloaded(x):
    with torch.autograd.graph.save_on_cpu():
        return safe_root(x)


def in_a_cycle(x):
    cycle = [x.detach().log()]
    cycle.append(cycle)


def masked(x, mask):
    return (x + mask).softmax(0)


def mask():
    return torch.tensor([-torch.inf, 0]) * 2


def unselected_part(x):
    far.kept = x.detach().log()[1:]


NO_RESULTS = {
    "saved": safe_root,
    "saved in place on a view": lambda x: (y := x * 1, y[:].sqrt_(), y[1:].clone())[-1],
    "ctx": Saves.apply,
    "checkpoint": lambda x: checkpoint(masked, x, mask(), use_reentrant=False),
    "reentrant": lambda x: checkpoint(functools.partial(masked, mask=mask()), x, use_reentrant=True),
    "garbage": in_a_cycle,
    "outside the view": unselected_part,
}
if SEES_SAVED_TENSORS:
    NO_RESULTS["offloaded"] = offloaded
    NO_RESULTS["keyword"] = lambda x: checkpoint(masked, x, mask=mask(), use_reentrant=False)


@pytest.mark.parametrize("collects", [False, True])
@pytest.mark.parametrize("case", NO_RESULTS)
def test_what_only_autograd_or_garbage_holds_is_none(case, collects):
    def step(x):
        result = NO_RESULTS[case](x)
        return result, collects and gc.collect(0)

    x = torch.tensor([-1.0, 1.0], requires_grad=True)
    checked(step)(x)
    assert not explain(step, x).fails("warning")


@pytest.mark.parametrize("expose", [lambda x: x.numpy(), np.asarray, np.from_dlpack])
@pytest.mark.parametrize("make", [lambda x: x, lambda x: x * 2, torch.empty_like])
def test_a_write_through_numpy_is_seen(expose, make):
    if not expose(torch.ones(1)).flags.writeable:
        pytest.xfail("this PyTorch exports a tensor as read-only")

    def step(x):
        far.kept = make(x)
        expose(far.kept)[:] = np.nan

    with pytest.raises(nanpass.NanCheckError):
        checked(step)(torch.ones(2))


def test_so_is_a_write_to_an_argument_through_an_array_from_before_the_step():
    array = np.ones(2, np.float32)
    x = torch.from_numpy(array)
    assert not explain(lambda x: array.fill(2), x).findings and array[0] == 1
    with pytest.raises(nanpass.NanCheckError, match="x holds NaN, which the replay does not explain"):
        checked(lambda x: array.fill(np.nan))(x)
    checked(lambda x: None)(x)


def test_memory_that_a_tensor_has_given_up_is_no_result():
    def step(x):
        x.log_()
        x.data = torch.zeros(1)

    assert not explain(step, -torch.ones(1)).fails("warning")
    checked(step)(-torch.ones(1))


def test_an_argument_is_named_for_what_held_it_before_the_step():
    net, spoilt = torch.nn.Linear(1, 1), torch.tensor([torch.nan])

    def takes_other_memory(x):
        x.data = spoilt
        return x * 2

    def updates_by_hand(x):
        y = net(x)
        net.bias.data = torch.zeros(1)
        return y

    assert "(`spoilt`) holds NaN" in explain(takes_other_memory, torch.ones(1)).findings[0].message
    net.bias.data = spoilt.clone()
    assert "the parameter `net.bias` holds NaN" in explain(updates_by_hand, torch.ones(1)).findings[0].message


def generator(x):
    yield x.log()


async def coroutine(x):
    return x.log()


async def stream(x):
    yield x.log()


@pytest.mark.parametrize("hidden", [False, True])
@pytest.mark.parametrize("function", [generator, coroutine, stream])
def test_a_body_that_runs_later_is_refused(function, hidden):
    step = (lambda x: function(x)) if hidden else function
    for call in (lambda x: checked(step)(x), functools.partial(explain, step)):
        with pytest.raises(nanpass.UnsupportedError, match="runs after the call has returned"):
            call(torch.ones(1))
    with pytest.raises(nanpass.NanCheckError):
        checked(lambda x: (list(generator(x)), asyncio.run(coroutine(x))))(-torch.ones(1))


@pytest.mark.parametrize(
    "transform", [torch.func.grad, torch.vmap, torch.func.jacfwd, torch.func.functionalize]
)
def test_a_transformation_must_be_inside(transform):
    def f(x):
        return x.sqrt().sum()

    with pytest.raises(nanpass.UnsupportedError, match="Apply it last"):
        transform(checked(f))(-torch.ones(2))
    with pytest.raises(nanpass.NanCheckError, match=r"sqrt\(-1\) is NaN"):
        checked(transform(checked(f)))(-torch.ones(2))


def integers():
    return torch.zeros(2, dtype=torch.int32)


CASTS = {
    "aten.sum": lambda x: x.sum(dtype=torch.int32),
    "aten.prod": lambda x: x.prod(0, dtype=torch.int32),
    "aten.cumsum": lambda x: torch.cumsum(x, 0, out=integers()),
    "aten.cumprod": lambda x: x.cumprod(0, dtype=torch.int16),
    "aten.slice_scatter": lambda x: integers().slice_scatter(x),
    "aten.select_scatter": lambda x: integers().select_scatter(x[0], 0, 0),
    "aten.logspace": lambda x: torch.logspace(0, x[0].log10().item(), 3, dtype=torch.int32),
}


@pytest.mark.parametrize("name", CASTS)
def test_a_cast_inside_an_operator_is_checked(name):
    fits, too_large = torch.tensor([100.5, 2.5]), torch.tensor([1e20, 1])
    assert torch.equal(checked(CASTS[name])(fits), CASTS[name](fits))
    with pytest.raises(nanpass.NanCheckError) as raised:
        checked(CASTS[name])(too_large)
    (finding,) = raised.value.report.findings
    assert (finding.op, finding.within, finding.value) == ("arith.fptosi", name, "out-of-range")


def test_quantising_clamps_numbers_but_cannot_hold_a_nan_or_an_inf():
    step = checked(lambda x: torch.quantize_per_tensor(x.log(), 0.01, 0, torch.qint8).dequantize())
    assert step(torch.tensor([1e30])).item() == pytest.approx(1.27)
    for bad in (-1.0, 0.0):
        with pytest.raises(nanpass.NanCheckError, match="aten.quantize_per_tensor casts"):
            step(torch.tensor([bad, 1]))


def assigned(y):
    y[y.isinf().any(1)] = -torch.inf
    return y


@pytest.mark.parametrize(
    "replace",
    [
        assigned,
        lambda y: y.masked_fill(y.isinf(), torch.inf),
        lambda y: torch.where(y.isfinite().all(), y, torch.inf),
        lambda y: y.nan_to_num(posinf=torch.inf),
    ],
)
def test_an_overflow_that_is_replaced_by_an_inf_is_an_error(replace):
    with pytest.raises(nanpass.NanCheckError, match=r"exp\(100\) overflows"):
        checked(lambda x: replace(x.exp()))(torch.tensor([[1.0, 100], [1, 1]]))
