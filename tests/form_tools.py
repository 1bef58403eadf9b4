"""The ops in reader/custom_forms.txt as programs, and real MLIR as the judge of what a text means."""

import re
import subprocess
from pathlib import Path

from support import need_tool

HEADER = """func.func private @callee(f32) -> f32
func.func @f(%x: f32, %n: i32, %i: index, %c: i1, %z0: complex<f32>, %v: vector<4xf32>, %mask: vector<4xi1>,
    %s: tensor<f32>, %t: tensor<4xf32>, %d: tensor<?xf32>, %m: tensor<4x4xf32>, %k: tensor<2xindex>,
    %w: tensor<4x4xi8>, %bb: tensor<4x4xi1>, %image: tensor<1x1x4x4xf32>, %pixel: tensor<1x1x1x1xf32>,
    %r: memref<4xf32>, %q: memref<4x4xf32>) {
"""
FORMS = (Path(__file__).parent / "reader" / "custom_forms.txt").read_text().splitlines()


def program(form):
    return f"{HEADER}{form}\nreturn\n}}\n"


def as_mlir_prints(texts, *flags):
    """One answer for each text, which is empty where MLIR refuses it."""
    command = [need_tool("mlir-opt"), "--allow-unregistered-dialect", "--split-input-file", *flags]
    done = subprocess.run(
        [*command, "--mlir-print-local-scope"],
        input="\n// -----\n".join(texts),
        text=True,
        capture_output=True,
    )
    return [chunk.strip() for chunk in done.stdout.split("// -----")]


def as_mlir_reads(texts):
    printed = as_mlir_prints(texts, "--mlir-print-op-generic")
    return [re.sub(r'("arith\.add[fi]")\((%\d+), (%arg\d+)\)', r"\1(\3, \2)", text) for text in printed]
