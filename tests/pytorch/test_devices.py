"""What a step on an accelerator needs, as far as the CPU, `meta` and worker threads can show it."""

import _thread
import json
import operator
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from support import need_module

import nanpass

torch = need_module("torch")
F = torch.nn.functional
arrays, internals = need_module("nanpass.torch.arrays"), need_module("nanpass.torch.internals")
push, pop = torch._C._push_on_torch_dispatch_stack, partial(torch._C._pop_torch_dispatch_stack, None)


def on_a_worker(function):
    """As autograd runs an accelerator's backward pass: on another thread, under the caller's modes."""
    (mode,) = internals.active_modes()
    with ThreadPoolExecutor(1, initializer=partial(push, mode)) as worker:
        return worker.submit(function).result()


@pytest.mark.parametrize("earlier_nodes", range(0, 12, 2))
def test_a_double_backward_on_a_worker_names_the_forward_line(earlier_nodes):
    def step(x):
        wave = (x * 2).sin()
        root = (x - 1).pow(1.5)
        total = (wave + root).exp().sum()
        (slope,) = on_a_worker(lambda: torch.autograd.grad(total, x, create_graph=True))
        return on_a_worker(partial(torch.autograd.grad, slope.sum(), x))

    def explain():
        """On a new thread, whose nodes are numbered from 0 as the worker's are."""
        x = torch.ones(2, requires_grad=True)
        [x * 2 for _ in range(earlier_nodes)]
        return nanpass.torch.explain(step, x)

    with ThreadPoolExecutor(1) as thread:
        first = thread.submit(explain).result().findings[0]
    assert first.backward and f"{__file__}:{step.__code__.co_firstlineno + 2}:" in first.locations[0]


def test_an_op_on_a_thread_without_python_frames_is_recorded():
    def step(x):
        (mode,), done = internals.active_modes(), threading.Lock()
        done.acquire()
        calls = [partial(push, mode), x.log_, pop, done.release]
        _thread.start_new_thread(list, (map(operator.call, calls),))
        assert done.acquire(timeout=30)

    assert nanpass.torch.explain(step, -torch.ones(1)).findings[0].message == "log(-1) is NaN"


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_a_copy_for_the_device_keeps_padded_and_expanded_strides(device):
    bias = torch.arange(40.0).view(5, 8)[:, :5].expand(2, 3, 5, 5)
    for source, strides in ((bias, (0, 0, 8, 1)), (bias.contiguous(), (48, 96, 8, 1))):
        copy = arrays.placed(source, bias.stride(), device)
        assert copy.stride() == strides and (copy.is_meta or torch.equal(copy, bias))


def program(name, arguments, results, variant="default"):
    """One call, as a GPU would have recorded it. `results` has their types by position."""
    tensors = [value.detach() for value in arguments.values() if torch.is_tensor(value)]
    positions = iter(range(len(tensors)))
    stored = {
        key: {"operand": next(positions), "device": "cuda:77"} if torch.is_tensor(value) else value
        for key, value in arguments.items()
    }
    call = json.dumps(json.dumps({"variant": variant, "arguments": stored, "fresh": [*results]}))
    types = [f"tensor<{''.join(f'{size}x' for size in it.shape)}f{8 * it.itemsize}>" for it in tensors]
    names = [f"%x{at}" for at in range(len(types))]
    returned = ", ".join(f"%y#{at}" for at in range(len(results)))
    parameters, gives = ", ".join(map("{}: {}".format, names, types)), ", ".join(results.values())
    text = f"""func.func @main({parameters}) -> ({gives}) {{
      %y:{len(results)} = "aten.{name}"({", ".join(names)}) {{call = {call}}}
        : ({", ".join(types)}) -> ({gives})
      return {returned} : {gives}
    }}"""
    return nanpass.parse(text), *(tensor.numpy() for tensor in tensors)


def on_the_cpu(name, **known):
    """Runs a CUDA operator, with dummies for the other arguments. `meta` gives its results' types."""
    overload = getattr(torch.ops.aten, name).default
    dummies = {"Tensor": torch.zeros(0), "int": 3, "bool": False, "float": 0.0}
    arguments = {
        each.name: known.get(each.name, dummies.get(str(each.type))) for each in overload._schema.arguments
    }
    results = overload(**{key: it.to("meta") if torch.is_tensor(it) else it for key, it in arguments.items()})
    elements = {torch.float32: "f32", torch.int64: "i64", torch.uint8: "ui8", torch.uint64: "ui64"}
    types = {
        at: f"tensor<{''.join(f'{size}x' for size in it.shape)}{elements[it.dtype]}>"
        for at, it in enumerate(results)
        if torch.is_tensor(it)
    }
    return nanpass.run(*program(name, arguments, types))


@pytest.mark.parametrize("kind", ["flash", "efficient", "cudnn"])
def test_cudas_attention_and_its_derivative_run_on_the_cpu(kind):
    torch.manual_seed(0)
    heads = (2, 1, 1, 2) if kind == "flash" else (2, 2, 2, 2)
    query, key, value, gradient = (torch.randn(1, count, 3, 8, requires_grad=True) for count in heads)
    bias = None if kind == "flash" else torch.randn(1, 2, 3, 3)
    out = F.scaled_dot_product_attention(query, key, value, bias, is_causal=bias is None, enable_gqa=True)
    known = {"query": query, "key": key, "value": value, "attn_bias": bias, "is_causal": bias is None}
    name = f"_scaled_dot_product_{kind}_attention"
    np.testing.assert_allclose(on_the_cpu(name, **known, compute_log_sumexp=True)[0], out.detach(), atol=1e-6)
    known |= {"grad_out": gradient, "grad_out_": gradient, "grad_input_mask": [True, True, True, False]}
    results = on_the_cpu(f"{name}_backward", **known, out=out)
    for result, wanted in zip(results, torch.autograd.grad(out, (query, key, value), gradient), strict=True):
        np.testing.assert_allclose(result, wanted, atol=1e-5)


def test_cudnns_batch_norm_and_its_derivative_run_on_the_cpu():
    torch.manual_seed(0)
    x, weight, bias = (torch.randn(shape, requires_grad=True) for shape in ((4, 2, 3), 2, 2))
    out, gradient = F.batch_norm(x, None, None, weight, bias, training=True), torch.randn(4, 2, 3)
    known = {"input": x, "weight": weight, "bias": bias, "training": True, "epsilon": 1e-5}
    result, mean, scale, _ = on_the_cpu("cudnn_batch_norm", **known)
    np.testing.assert_allclose(result, out.detach(), atol=1e-5)
    known |= {"grad_output": gradient, "save_mean": torch.tensor(mean), "save_var": torch.tensor(scale)}
    results = on_the_cpu("cudnn_batch_norm_backward", **known)
    for result, wanted in zip(results, torch.autograd.grad(out, (x, weight, bias), gradient), strict=True):
        np.testing.assert_allclose(result, wanted, atol=1e-5)


def test_a_softmax_from_half_to_float_runs_on_the_cpu():
    x = torch.tensor([1.0, 2]).half()
    (result,) = nanpass.run(
        *program("_softmax", {"self": x, "dim": 0, "half_to_float": True}, {0: "tensor<2xf32>"})
    )
    np.testing.assert_allclose(result, x.float().softmax(0), rtol=1e-6)


HUGE = 1 << 40


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("ones", {"size": [HUGE]}),
        ("repeat", {"self": torch.ones(1), "repeats": [HUGE]}),
        ("new_empty_strided", {"self": torch.ones(1), "size": [2], "stride": [HUGE]}),
        ("zeros_like", {"self": {"like": "float32", "shape": [HUGE], "strides": [1]}}),
        ("new_zeros", {"self": {"like": "float32", "shape": [2], "strides": [HUGE]}, "size": [1]}),
        ("constant_pad_nd", {"self": torch.ones(1), "pad": [0, HUGE]}),
    ],
)
def test_a_call_is_held_to_the_limit_whatever_its_type_says(name, arguments):
    with pytest.raises(nanpass.LimitError, match="max_tensor_bytes="):
        nanpass.run(*program(name, arguments, {0: "tensor<1xf32>"}))


@pytest.mark.parametrize("f", [torch.bincount, torch.repeat_interleave])
def test_other_inputs_cannot_ask_for_any_size(f):
    run = nanpass.torch.explain(f, torch.tensor([1, 2])).run
    with pytest.raises(nanpass.UnsupportedError, match="now gives the shape"):
        nanpass.run(run.module, np.array([1, HUGE]))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
def test_an_argument_that_is_no_tensor_costs_no_origin():
    lstm = torch.ao.quantization.quantize_dynamic(torch.nn.Sequential(torch.nn.LSTM(2, 2)))
    library = torch.library.Library("aten", "IMPL")
    library.impl("record_stream", lambda tensor, stream: None, "CPU")

    def step(x):
        x.record_stream(torch.Stream(device="cpu"))
        return (torch.mm(lstm(x[None])[0][0], x.T, out=torch.empty(0)) - 9).log()

    try:
        assert nanpass.torch.explain(step, torch.ones(1, 2)).findings[0].op == "math.log"
    finally:
        library._destroy()
