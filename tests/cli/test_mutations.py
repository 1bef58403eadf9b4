"""A damaged sample gives a result or one clean message."""

import re
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import FAULTS, need_module

from nanpass.cli.run import main

TOKEN = re.compile(rb"[%#@^][\w.]+|[A-Za-z_][A-Za-z_.]*|\d+|\s+|.", re.DOTALL)
NUMBERS = [b"0", b"1", b"3", b"-1", b"65", b"99999999999", b"?"]


@st.composite
def mutations(draw, original):
    tokens = TOKEN.findall(original)
    position = draw(st.sampled_from([i for i, token in enumerate(tokens) if not token.isspace()]))
    old = tokens[position]
    alike = NUMBERS if old.isdigit() else sorted({token for token in tokens if token[:1] == old[:1]})
    new = draw(st.sampled_from(alike) | st.sampled_from([b"", old * 2]) | st.binary(min_size=1, max_size=2))
    rest = tokens[position + 1 :] if draw(st.integers(0, 9)) else []
    return b"".join([*tokens[:position], new, *rest])


@pytest.mark.parametrize(
    ("sample", "file"),
    [
        ("torch_zero_scale_int8", "model.mlir"),
        ("jax_streaming_softmax_loop", "model.mlir"),
        ("jax_nan_becomes_index", "inputs.npz"),
    ],
)
def test_a_mutated_sample_gives_a_result_or_a_clean_error(sample, file):
    need_module("iree.compiler")

    @settings(max_examples=15)
    @given(mutations((FAULTS / sample / file).read_bytes()))
    def check(mutated):
        with tempfile.TemporaryDirectory() as folder:
            paths = {name: FAULTS / sample / name for name in ("model.mlir", "inputs.npz")}
            paths[file] = Path(folder, file)
            paths[file].write_bytes(mutated)
            words = [
                str(paths["model.mlir"]),
                "--inputs",
                str(paths["inputs.npz"]),
                "--max-loop-steps",
                "100",
            ]
            with redirect_stdout(StringIO()) as out, redirect_stderr(StringIO()) as err:
                status = main(words)
        assert "internal error" not in err.getvalue()
        assert status == 2 and "nanpass-run: error: " in err.getvalue() or status in (0, 1) and out.getvalue()

    check()
