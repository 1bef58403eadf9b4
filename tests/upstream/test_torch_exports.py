"""Fresh torch-mlir exports give PyTorch's values."""

import numpy as np
import pytest
from support import need_module

import nanpass
from nanpass.reader import from_mlir

torch = need_module("torch")
fx = need_module("torch_mlir.fx")
F = torch.nn.functional


def images(x, w):
    return (
        F.conv2d(x, w, stride=2, padding=1),
        F.conv2d(x, w[:, :1], groups=4, dilation=2),
        F.conv_transpose2d(x, w, stride=2, padding=1, output_padding=1),
        F.max_pool2d(x, 3, 2, 1, ceil_mode=True),
        F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        F.group_norm(x, 2),
        F.interpolate(x, size=(9, 4), mode="bilinear"),
        F.pad(x, (2, 1, 0, 1), "reflect"),
        F.gelu(x).argmax(1),
    )


def orders(x, w):
    ties = (x * 2).round()
    return (x.cumsum(2), x.cumprod(1), *ties.sort(dim=2), *x.topk(3), *x.kthvalue(2))


def scatters(x, w):
    index = (w[:2, :, :, :2].abs() * 3).long() % 6
    rows = index.flatten()[:5] % 4
    return (
        x.gather(3, index),
        x.scatter_add(3, index, x),
        x.scatter_reduce(2, index, -x, "amax"),
        w.index_put((rows,), w[rows] * 2),
        w.index_add(0, rows, w[rows]),
    )


def attention(x, w):
    mask = x @ x.transpose(2, 3) > 4  # wholly false in some rows
    attend = F.scaled_dot_product_attention
    return attend(x, x, x, is_causal=True), attend(x, -x, x, mask)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    ("function", "output_type", "options"),
    [
        (images, "linalg-on-tensors", {}),
        (images, "tosa", {}),
        (orders, "linalg-on-tensors", {}),
        (scatters, "linalg-on-tensors", {}),
        (attention, "linalg-on-tensors", {"decomposition_table": {}}),
    ],
)
def test_values(function, output_type, options):
    class Model(torch.nn.Module):
        def forward(self, x, w):
            return function(x, w)

    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape).astype(np.float32) for shape in [(2, 4, 7, 6), (4, 4, 3, 3)]]
    tensors = list(map(torch.from_numpy, arrays))
    module = from_mlir(fx.export_and_import(Model(), *tensors, output_type=output_type, **options))
    report = nanpass.explain(module, *arrays)
    for ours, theirs in zip(report.outputs, function(*tensors), strict=True):
        np.testing.assert_allclose(ours, theirs.numpy(), 1e-4, 1e-5, strict=True)
    assert not report.findings
