"""`nanpass.torch.prove`. Each verdict is worked out from the formula, and each witness is run in PyTorch."""

import copy
import random

import numpy as np
import pytest
from support import need_module

need_module("torch")

import torch  # noqa: E402
from torch import nn  # noqa: E402
from torch.nn import functional  # noqa: E402

from nanpass import InputError  # noqa: E402
from nanpass.cli import prove as command  # noqa: E402
from nanpass.cli import run  # noqa: E402
from nanpass.torch import explain, prove  # noqa: E402

torch.manual_seed(0)
ROWS, LABELS = torch.rand(4, 8), torch.ones(4, dtype=torch.long)


def gradient(function):
    def step(x):
        x = x.detach().requires_grad_()
        function(x).sum().backward()
        return x.grad

    return step


def encoder():
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2).eval()


SAFE = {
    "normalize": (gradient(functional.normalize), ROWS, (-1, 1)),
    "standardising": (lambda x: (x - x.mean()) / (x.std() + 1e-6), ROWS, (-9, 9)),
    "binary cross entropy": (
        gradient(lambda x: functional.binary_cross_entropy(x.sigmoid(), ROWS)),
        ROWS,
        (-1e3, 1e3),
    ),
    "a clamped angle": (gradient(lambda x: x.clamp(-1 + 1e-6, 1 - 1e-6).acos()), ROWS, (-2, 2)),
    "attention": (
        gradient(lambda x: functional.scaled_dot_product_attention(x, x, x, is_causal=True)),
        ROWS[None, None],
        (-9, 9),
    ),
    "an encoder's fast path": (torch.no_grad()(encoder()), ROWS[None], (-9, 9)),
    "an LSTM": (nn.LSTM(8, 4), ROWS, (-9, 9)),
    "dropout": (lambda x: functional.dropout(x.exp()), ROWS, (-9, 9)),
    "a distribution's own checks": (
        lambda x: torch.distributions.Normal(x, x.exp()).log_prob(ROWS),
        ROWS,
        (-9, 9),
    ),
    "a branch that cannot be taken": (lambda x: x.log() if x.max() > 9 else x, ROWS, (-9, 9)),
    "an example outside the bounds": (lambda x: x.log() if x.min() > 5 else x / 0, ROWS, (6, 9)),
    "cross entropy in f16": (
        gradient(lambda x: functional.cross_entropy(x, LABELS) + x.logsumexp(1).mean()),
        ROWS.half(),
        (-1e3, 1e3),
    ),
    "an RMS norm in f16": (lambda x: functional.rms_norm(x, (8,)), ROWS.half(), (-6e4, 6e4)),
}
FAILING = {
    "a subnormal deviation": (gradient(lambda x: x.std(-1)), ROWS, (-1, 1)),
    "an angle": (gradient(lambda x: x.clamp(-1, 1).acos()), ROWS, (-2, 2)),
    "an epsilon that f16 loses": (lambda x: x / (x.norm() + 1e-8), ROWS.half(), (-1, 1)),
    "every label ignored": (lambda y: functional.cross_entropy(ROWS, y, ignore_index=0), LABELS, (0, 7)),
    "another branch": (lambda x: (9 - x).log() if x.max() > 9 else x, ROWS, (0, 10)),
    "a branch on a float": (lambda x: x / 0 if x.sum().item() > 300 else x, ROWS, (0, 10)),
    "a branch on equality": (lambda x: x / 0 if torch.equal(x, torch.zeros(4, 8)) else x, ROWS, (0, 10)),
    "a branch on a list": (lambda x: x / 0 if x.tolist()[0][0] > 9 else x, ROWS, (0, 10)),
    "the other branch of an example outside": (lambda x: x / 0 if x.min() > 5 else x, ROWS, (6, 9)),
    "a layer norm whose squares overflow": (lambda x: functional.layer_norm(x, (8,)), ROWS, (-1e30, 1e30)),
    "a sum that the kernel rounds": (lambda x: x.log_softmax(0), torch.rand(70_000).half(), (0, 1)),
    "a square that the kernel rounds": (
        lambda x: functional.mse_loss(functional.pad(x, (0, 99)), torch.zeros(100).half()),
        torch.zeros(1).half(),
        (0, 300),
    ),
    "a kernel unlike its decomposition": (
        gradient(lambda x: functional.soft_margin_loss(x, ROWS)),
        ROWS,
        (-200, 0),
    ),
}
UNKNOWN = {
    "a draw that may be 0": (lambda x: x + torch.rand_like(x).log(), ROWS, (0, 1), "log("),
    "a search that overflows": (lambda x: (x.sin() - x).exp(), ROWS, (-87.8, 1e30), "exp("),
    "a draw in Python": (lambda x: x / random.random(), ROWS, (0, 1), "Python's or NumPy's generator"),
    "a draw in NumPy": (lambda x: x / np.random.rand(), ROWS, (0, 1), "Python's or NumPy's generator"),
    "a way through NumPy": (lambda x: torch.tensor(np.sqrt(x.numpy())), ROWS, (0, 1), "Python reads"),
    "a shape that varies": (lambda x: x[x > 0], ROWS, (0, 1), "mask"),
    "a token too many": (
        lambda t: functional.embedding(t, ROWS),
        LABELS,
        (0, 4),
        "out of range: it can be 0 to 4",
    ),
}


@pytest.mark.parametrize("name", SAFE)
def test_safe(name):
    function, example, bounds = SAFE[name]
    proof = prove(function, example, bounds={0: bounds}, seconds=60)
    assert proof and not proof.remarks, proof


@pytest.mark.parametrize("name", FAILING)
def test_fails(name):
    function, example, (low, high) = FAILING[name]
    proof = prove(function, example, bounds={0: (low, high)}, seconds=60)
    assert proof.verdict == "fails" and proof.report.fails(), proof
    (found,) = proof.inputs
    assert found.dtype == example.dtype and low <= found.min().item() <= found.max().item() <= high
    assert not function(found).isfinite().all()


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", UNKNOWN)
def test_unknown(name):
    function, example, bounds, words = UNKNOWN[name]
    proof = prove(function, example, bounds={0: bounds}, seconds=1.5)
    assert proof.verdict == "unknown" and words in str(proof), proof


def test_a_write_that_no_operator_makes():
    def function(x):
        y = torch.zeros(4)
        np.ctypeslib.as_array((np.ctypeslib.ctypes.c_float * 4).from_address(y.data_ptr()))[:] = 3
        return y + x[0, :4]

    proof = prove(function, ROWS, bounds={"x": (0, 1)}, seconds=1)
    assert proof.verdict == "unknown" and "outside PyTorch's operators" in str(proof)


def training():
    layers = nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout(), nn.Flatten()
    net = nn.Sequential(*layers, nn.Linear(16, 3))
    optimizer = torch.optim.Adam(net.parameters())
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1)

    def step(x, y):
        optimizer.zero_grad()
        net.loss = functional.cross_entropy(net(x), y)
        net.loss.backward()
        optimizer.step(), schedule.step()

    return net, optimizer, schedule, step


@pytest.mark.parametrize("steps", [0, 1])
@pytest.mark.parametrize(("weights", "expected"), [(1, "safe"), (1e30, "fails")])
def test_a_training_step_changes_nothing(steps, weights, expected):
    (net, optimizer, schedule, step), x = training(), torch.rand(4, 1, 6, 6)
    for _ in range(steps):
        step(x, LABELS)

    def state():
        tensors = [*net.parameters(), *net.buffers(), x]
        marks = (
            [(it.data_ptr(), it._version, id(it.grad)) for it in tensors],
            list(vars(net)),
            schedule.last_epoch,
        )
        values = (
            net.state_dict(),
            optimizer.state_dict(),
            [it.grad for it in tensors],
            x,
            torch.get_rng_state(),
        )
        return marks, copy.deepcopy(values)

    before = state()
    proof = prove(
        step, x, LABELS, bounds={"x": (0, 1), "y": (0, 2), "net.*.weight": (-weights, weights)}, seconds=60
    )
    after = state()
    assert proof.verdict == expected and before[0] == after[0], proof
    torch.testing.assert_close(before[1], after[1], rtol=0, atol=0)


def test_a_parameter_of_the_witness_and_its_saved_step(tmp_path, capsys):
    net = nn.Linear(8, 1)
    proof = prove(lambda x: net(x).exp(), ROWS, bounds={"net.weight": (-50, 50)})
    assert proof.inputs[0] is ROWS and "needs the `values` of `net.weight`" in str(proof)
    proof.save(tmp_path / "step")
    assert run.main([str(tmp_path / "step")]) == 1
    assert command.main([str(tmp_path / "step"), "--bounds", "net.weight=-5:5"]) == 0
    assert "the recorded ops" in capsys.readouterr().out
    net.weight.data = proof.values["net.weight"]
    assert explain(lambda: net(ROWS).exp()).fails()


def test_a_saved_step_that_branched_is_not_proved(tmp_path):
    explain(lambda x: x.log() if x.min() > 0 else x, ROWS).save(tmp_path)
    assert command.main([str(tmp_path), "--bounds", "x=1:2", "--seconds", "0.5"]) == 3


def test_one_tensor_that_is_given_twice_is_two_inputs():
    assert prove(lambda a, b: 1 / (a - b + 1), ROWS, ROWS, bounds={"*": (0, 1)}).verdict == "fails"


def test_a_tensor_as_a_bound_and_one_that_is_not_read():
    proof = prove(
        lambda batch: batch["x"].log(),
        {"x": ROWS, "y": LABELS},
        bounds={"batch['x']": (ROWS, 2), "*y']": (0, 1)},
    )
    assert proof and proof.remarks == ("`batch['y']` has bounds, but no op reads it",)


def test_a_view_that_would_not_follow_is_refused():
    weight = nn.Parameter(torch.ones(2, 2))
    row = weight.detach()[0]
    with pytest.raises(InputError, match="shares its memory"):
        prove(lambda: row.log() + weight, bounds={"weight": (-1, 1)})


def test_a_name_that_is_no_tensor():
    with pytest.raises(InputError, match="`scale` names no array.*pass a tensor"):
        prove(lambda x, scale: x / scale, ROWS, 2.0, bounds={"scale": (0, 1)})
