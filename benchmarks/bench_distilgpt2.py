"""distilgpt2 with its real weights: load and explain, beside `mlir-opt` reading and printing the export.

The first run downloads the model from Hugging Face.
"""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.harness import Result, summarise
from benchmarks.processes import cost, script

PROMPT = "A NaN is rarely born where it is found, so the search for its origin starts with"


def export(folder: Path) -> None:
    """Writes model.mlir, inputs.npz and PyTorch's own logits.npy."""
    import torch
    from torch_mlir import fx
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name = "distilbert/distilgpt2"

    class Logits(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = AutoModelForCausalLM.from_pretrained(name, attn_implementation="eager").eval()

        def forward(self, tokens: torch.Tensor) -> torch.Tensor:
            # With no mask the export holds a `tm_tensor` op, which `mlir-opt` cannot read.
            return self.model(tokens, attention_mask=torch.ones_like(tokens), use_cache=False).logits

    model, tokens = Logits(), AutoTokenizer.from_pretrained(name)(PROMPT, return_tensors="pt").input_ids
    with torch.no_grad():
        np.save(folder / "logits.npy", model(tokens).numpy())
        module = fx.export_and_import(model, tokens, output_type="linalg-on-tensors")
    np.savez(folder / "inputs.npz", arg0=tokens.numpy())
    (folder / "model.mlir").write_bytes(module.operation.get_asm(binary=True, enable_debug_info=True))


def measure(folder: Path) -> Iterator[Result]:
    model, outputs = folder / "model.mlir", folder / "outputs.npz"
    ours = [script("nanpass-run"), model, "--inputs", folder / "inputs.npz", "--outputs", outputs]
    peer = [shutil.which("mlir-opt-22") or "mlir-opt", model, "-o", folder / "peer.mlir"]
    pairs = [(cost(ours), cost(peer)) for _ in range(3)]
    np.testing.assert_allclose(np.load(outputs)["out0"], np.load(folder / "logits.npy"), rtol=1e-4, atol=1e-3)
    work = "distilgpt2, load and explain"
    yield summarise(work, "`mlir-opt`", [(own.seconds, theirs.seconds) for own, theirs in pairs], target=1.5)
    peaks = [(own.megabytes, model.stat().st_size / 1e6) for own, _ in pairs]
    yield summarise(f"{work}: peak memory", "the file", peaks, target=3, unit="MB")


def results() -> Iterator[Result]:
    with TemporaryDirectory() as folder:
        # In its own process, which gives back the gigabytes that an export takes.
        subprocess.run([sys.executable, "-m", __name__, folder], check=True, stdout=sys.stderr)
        yield from measure(Path(folder))


if __name__ == "__main__":
    export(Path(sys.argv[1]))
