"""A check after every op of a torch model, under `mlir-runner -O3`, beside the same code unchecked."""

import statistics
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch_mlir import fx
from xdsl.context import Context

from benchmarks.harness import Result, summarise
from nanpass.reader import from_mlir
from nanpass.transforms.insert_checks import InsertChecksPass
from nanpass.transforms.lower import LowerPass

WIDTH, HEADS, SEQUENCE, BATCH = 256, 4, 128, 64


class Block(torch.nn.Module):
    """A pre-norm transformer block with a -inf causal mask."""

    def __init__(self) -> None:
        super().__init__()
        self.norms = torch.nn.ModuleList(torch.nn.LayerNorm(WIDTH) for _ in range(2))
        self.project, self.out = torch.nn.Linear(WIDTH, 3 * WIDTH), torch.nn.Linear(WIDTH, WIDTH)
        self.mlp = mlp()
        self.register_buffer("future", torch.ones(SEQUENCE, SEQUENCE, dtype=torch.bool).triu(1))

    def forward(self, x: Any) -> Any:
        q, k, v = self.project(self.norms[0](x)).reshape(SEQUENCE, 3, HEADS, -1).permute(1, 2, 0, 3)
        scores = (q @ k.transpose(1, 2) * (WIDTH // HEADS) ** -0.5).masked_fill(self.future, -torch.inf)
        x = x + self.out((scores.softmax(-1) @ v).transpose(0, 1).reshape(x.shape))
        return x + self.mlp(self.norms[1](x))


def mlp() -> Any:
    layers = [torch.nn.Linear(WIDTH, 4 * WIDTH), torch.nn.GELU(), torch.nn.Linear(4 * WIDTH, WIDTH)]
    return torch.nn.Sequential(*layers)


def seconds(module: Any, x: Any) -> float:
    """Of one call, timed inside the compiled program."""
    freeing = ["--buffer-deallocation-pipeline", "--convert-bufferization-to-memref"]
    _, times = import_module("llvm_tools").run_timed(module, x, after=freeing, calls=7)
    return float(statistics.median(times))


def results() -> Iterator[Result]:
    sys.path.append(str(Path(__file__).parent.parent / "tests"))
    torch.manual_seed(0)
    for name, model, rows in (("an MLP", mlp(), BATCH), ("a transformer block", Block(), SEQUENCE)):
        x = torch.randn(rows, WIDTH)
        plain = from_mlir(fx.export_and_import(model.eval(), x, output_type="linalg-on-tensors"))
        checked = plain.clone()
        InsertChecksPass().apply(Context(), checked)
        LowerPass().apply(Context(), checked)
        pairs = [(seconds(checked, x.numpy()), seconds(plain, x.numpy())) for _ in range(3)]
        work = f"A check after every op, under `mlir-runner -O3`: {name}"
        yield summarise(work, "the same code unchecked", pairs, target=1.3)
