"""`nanpass.run` and `nanpass.explain` on the transformer, and a whole diagnosis beside `jax_debug_nans`."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import ml_dtypes
import numpy as np

import nanpass
from benchmarks import transformer
from benchmarks.harness import Result, compare, peak_megabytes, summarise
from nanpass.reader import from_mlir

_DEBUG_NANS = """
import jax
from benchmarks import transformer
jax.config.update("jax_debug_nans", True)
try:
    jax.jit(transformer.faulty_step)(*transformer.arguments())
except FloatingPointError as error:
    print(error)
"""
_EXPLAIN = """
import nanpass.jax
from benchmarks import transformer
print(nanpass.jax.explain(transformer.faulty_step, *transformer.arguments()))
"""


def exported(dtype: Any = np.float32, **sizes: int) -> tuple[Any, list[Any]]:
    arguments = transformer.arguments(dtype, **sizes)
    return from_mlir(jax.jit(transformer.step).lower(*arguments).compiler_ir()), jax.tree.leaves(arguments)


def results() -> Iterator[Result]:
    module, arrays = exported()
    run, explain = partial(nanpass.run, module, *arrays), partial(nanpass.explain, module, *arrays)
    jitted, on_device = jax.jit(transformer.step), jax.device_put(transformer.arguments())
    yield compare("`nanpass.run`", "`jit`", run, lambda: jax.block_until_ready(jitted(*on_device)), target=3)
    for name, dtype in (("bf16", ml_dtypes.bfloat16), ("f16", np.float16)):
        narrow, narrow_arrays = exported(dtype)
        run_narrow = partial(nanpass.run, narrow, *narrow_arrays)
        yield compare(f"`nanpass.run` in {name}", "in f32", run_narrow, run, target=2)
    yield compare("`nanpass.explain`, healthy", "`nanpass.run`", explain, run, target=1.3)

    # Here the masked scores are most of the work.
    long, long_arrays = exported(batch=1, sequence=1024)
    traced, plain = (partial(function, long, *long_arrays) for function in (nanpass.explain, nanpass.run))
    yield compare("`nanpass.explain`, healthy, 1,024 tokens", "`nanpass.run`", traced, plain, target=1.3)

    # One NaN in the first layer's weights reaches every gradient.
    spoiled = [array.copy() for array in arrays]
    spoiled[1][3, 5] = np.nan
    flood, work = partial(nanpass.explain, module, *spoiled), "`nanpass.explain`, flooded"
    yield compare(work, "`nanpass.run`", flood, run, target=3)
    yield summarise(
        f"{work}, memory",
        "`nanpass.run`",
        [(peak_megabytes(flood), peak_megabytes(run))],
        target=2.5,
        unit="MB",
    )
    yield from _from_process_start()


def _from_process_start() -> Iterator[Result]:
    def names_the_log(*command: str | Path) -> None:
        output = subprocess.run(command, capture_output=True, text=True, check=False).stdout
        assert "log" in output, output

    peer = partial(names_the_log, sys.executable, "-c", _DEBUG_NANS)
    arguments = transformer.arguments()
    with tempfile.TemporaryDirectory() as folder:
        model, inputs = Path(folder, "model.mlir"), Path(folder, "inputs.npz")
        model.write_text(jax.jit(transformer.faulty_step).lower(*arguments).as_text(debug_info=True))
        np.savez(inputs, *jax.tree.leaves(arguments))
        commands = {
            "`nanpass-run`": (Path(sys.executable).with_name("nanpass-run"), model, "--inputs", inputs),
            "`nanpass.jax.explain`": (sys.executable, "-c", _EXPLAIN),
        }
        for name, command in commands.items():
            ours = partial(names_the_log, *command)
            yield compare(
                f"Process start to origin, {name}", "`jax_debug_nans`", ours, peer, target=1 / 3, rounds=3
            )
