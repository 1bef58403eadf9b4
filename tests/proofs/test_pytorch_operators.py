"""On PyTorch's own operator samples, its kernels' results and gradients lie within their ranges."""

import os
import re
import warnings
from itertools import islice

import numpy as np
import pytest
from proof_tools import assert_within, result_ranges
from support import need_module

need_module("torch"), need_module("expecttest")

import torch  # noqa: E402
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten  # noqa: E402

from nanpass.proofs.candidates import corners, random_points  # noqa: E402
from nanpass.proofs.formats import Model  # noqa: E402
from nanpass.proofs.hazards import Kind, Undecided  # noqa: E402
from nanpass.torch.arrays import to_array, to_tensor  # noqa: E402
from nanpass.torch.proving import _Subject  # noqa: E402
from nanpass.torch.trials import Trials  # noqa: E402

# Each of these must have a rule, in both passes. NANPASS_EVERY_OPERATOR=1 tries the others too.
COMMON = """
    addmm cumsum softmax log_softmax logsumexp var std linalg.vector_norm clamp lerp gather
    nn.functional.layer_norm nn.functional.group_norm nn.functional.batch_norm nn.functional.rms_norm
    nn.functional.conv2d nn.functional.conv_transpose1d nn.functional.max_pool2d nn.functional.avg_pool2d
    nn.functional.gelu nn.functional.silu nn.functional.softplus nn.functional.normalize
    nn.functional.cross_entropy nn.functional.binary_cross_entropy_with_logits nn.functional.interpolate
    nn.functional.cosine_similarity nn.functional.scaled_dot_product_attention scatter_add sort
"""
LEFT_OUT = r"fft|sparse|jiterator|empty|linalg.(?!vec|norm|cross)|lowrank|lobpcg|signal|unique|strided|resize"
LEFT_OUT += r"|complex|^c(float|double|half)|polar|byte"
IS_EXHAUSTIVE = bool(os.environ.get("NANPASS_EVERY_OPERATOR"))


@pytest.fixture(scope="module")
def operators():
    from torch.testing._internal.common_methods_invocations import op_db

    return op_db


def as_function(op, sample, dtype, with_gradient):
    leaves, tree = tree_flatten((sample.input, sample.args, sample.kwargs))
    is_free = [torch.is_tensor(it) and it.dtype == dtype and it.layout == torch.strided for it in leaves]
    free = [at for at, it in enumerate(is_free) if it][:3]

    def function(*tensors):
        torch.manual_seed(0)
        tensors = [
            it.detach().clone().requires_grad_(with_gradient and at == 0) for at, it in enumerate(tensors)
        ]
        given = [it.clone() if torch.is_tensor(it) else it for it in leaves]
        for at, tensor in zip(free, tensors):
            given[at] = tensor.clone()
        x, args, kwargs = tree_unflatten(given, tree)
        results = [it for it in tree_leaves(op.op(x, *args, **kwargs)) if torch.is_tensor(it)]
        if with_gradient:
            weights = torch.linspace(-1, 2, results[0].numel()).to(dtype).reshape(results[0].shape)
            results = torch.autograd.grad(results[0], tensors[0], weights)
        return [it.detach().clone() for it in results]

    return function, [leaves[at].detach().contiguous() for at in free]


def unknown_ops(op, sample, dtype, with_gradient):
    """Checks the ranges, and gives the names of the ops that the analysis does not understand."""
    function, tensors = as_function(op, sample, dtype, with_gradient)
    if not tensors or not all(0 < it.numel() < 5000 and it.isfinite().all() for it in tensors):
        return set()
    try:
        function(*tensors)
    except Exception:  # PyTorch has no derivative of it
        return set()
    near = {at: (it - 0.2 * it.abs(), it + 0.2 * it.abs()) for at, it in enumerate(tensors)}
    unknown, most = set(), torch.finfo(dtype).max
    spans = [
        (-120, 120),
        (0, 1),
        *[(-(most**0.6), most**0.6), (0, most), (most**-0.9, most**-0.4)] * IS_EXHAUSTIVE,
    ]
    for bounds in (
        near,
        *(near | {0: span} for span in spans),
        *[dict.fromkeys(near, it) for it in spans[2:]],
    ):
        try:
            subject = _Subject(
                Trials(function, tuple(tensors), {}), {at: tuple(map(np_of, it)) for at, it in bounds.items()}
            )
            claim = subject.claim()
        except RuntimeError:  # PyTorch refuses the example, once it is within the bounds
            continue
        try:
            ranges, hazards = result_ranges(claim, Model(rounds_each_op=True))
        except Undecided:
            return {op.name}
        if lacking := {it.site.name for it in hazards if it.kind in (Kind.NO_RULE, Kind.STOPS)}:
            unknown |= lacking if bounds is near else set()
            continue
        own, example = dict(enumerate(subject.bounds)), dict(enumerate(subject.example))
        anywhere = islice(random_points(own, example, np.random.default_rng(0)), 14)
        for point in (example, *islice(corners(own, example), 4), *anywhere):
            arguments = [to_tensor(point[at]) for at in range(len(tensors))]
            try:
                results = function(*arguments)
            except RuntimeError:  # a proof does not cover an operator's own checks of its arguments
                continue
            for range_, result in zip(ranges, results):
                if range_ is not None:
                    assert_within(
                        range_, to_array(result), f"{op.name}, backward={with_gradient}, {bounds is near}"
                    )
    return unknown


def np_of(end):
    return end.double().numpy() if torch.is_tensor(end) else end


def sweep(op, dtype):
    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        samples = list(islice(op.sample_inputs("cpu", dtype), 24))
        samples = samples[:: max(len(samples) // (5 if IS_EXHAUSTIVE else 2), 1)]
        return set().union(*(unknown_ops(op, it, dtype, grad) for it in samples for grad in (False, True)))


if IS_EXHAUSTIVE:

    @pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
    @pytest.mark.parametrize("part", range(32))
    def test_every_operator(part, dtype, operators):
        for op in operators[part::32]:
            if dtype in op.supported_dtypes("cpu") and not re.search(LEFT_OUT, op.name):
                sweep(op, dtype)


@pytest.mark.parametrize("name", COMMON.split())
def test_a_common_operator(name, operators):
    variants = [
        op for op in operators if op.name == name and op.variant_test_name in ("", "bilinear", "nearest")
    ]
    assert variants and not set().union(*(sweep(op, torch.float32) for op in variants))


@pytest.mark.parametrize(
    "name", ["add", "logit", "nn.functional.binary_cross_entropy", "nn.functional.mse_loss"]
)
def test_a_kernel_that_rounds_its_steps(name, operators):
    (op,) = [op for op in operators if op.name == name]
    assert not sweep(op, torch.float16)
