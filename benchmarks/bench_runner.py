"""A check after every op of a row normalisation, where no matmul hides it: `mlir-runner -O3` and IREE."""

import statistics
import sys
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from iree import runtime
from iree.compiler import tools
from xdsl.context import Context

import nanpass
from benchmarks.harness import Result, compare, summarise
from nanpass.transforms import GuardCastsPass, InsertChecksPass, LowerPass

PROGRAM = Path(__file__).with_name("normalise.mlir")
FREEING = ["--buffer-deallocation-pipeline", "--convert-bufferization-to-memref"]
IREE_FLAGS = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
]


def with_checks(text: str, mode: Any = "abort") -> str:
    module = nanpass.parse(text)
    for each in (GuardCastsPass(), InsertChecksPass(), LowerPass(mode)):
        each.apply(Context(), module)
    return nanpass.to_text(module)


def on_iree(text: str, x: Any) -> Callable[[], object]:
    config = runtime.Config("local-sync")
    module = runtime.VmModule.copy_buffer(config.vm_instance, tools.compile_str(text, extra_args=IREE_FLAGS))
    function, argument = (
        runtime.load_vm_module(module, config)["main"],
        runtime.asdevicearray(config.device, x),
    )
    return lambda: [function(argument) for _ in range(50)]


def results() -> Iterator[Result]:
    sys.path.append(str(Path(__file__).parent.parent / "tests"))
    llvm, plain = import_module("llvm_tools"), PROGRAM.read_text(encoding="utf-8")
    x = np.random.default_rng(0).standard_normal((256, 256), np.float32)

    def seconds(text: str) -> float:
        """Of one call, timed inside the compiled program."""
        return float(statistics.mean(llvm.run_timed(text, x, after=FREEING, calls=200)[1][20:]))

    on_memrefs = llvm.mlir_opt(plain, *llvm.BUFFERIZE)
    in_loops = llvm.mlir_opt(on_memrefs, "--convert-linalg-to-loops")
    for level, text, target in (
        ("tensors", plain, 1.5),
        ("memrefs", on_memrefs, 1.5),
        ("loops", in_loops, 3),
    ):
        checked = with_checks(text)
        pairs = [(seconds(checked), seconds(plain)) for _ in range(5)]
        work = f"A check after every op on {level}, under `mlir-runner -O3`"
        yield summarise(work, "the same code unchecked", pairs, target=target)
    ours, theirs = on_iree(with_checks(plain, "status"), x), on_iree(plain, x)
    yield compare(
        "The same with a status, 50 calls on IREE", "the same code unchecked", ours, theirs, target=1.5
    )
