"""A Triton kernel on CPU tensors under `checked` and `explain`, beside Triton's own interpreter."""

import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec

import nanpass
from benchmarks.harness import Result, seconds, summarise

_ROUNDS = 5


def results() -> Iterator[Result]:
    if find_spec("triton") is None:
        return
    from benchmarks.kernels import WORK

    # The interpreter is chosen when Triton is imported, so it needs a process of its own.
    command, environment = (
        [sys.executable, "-m", "benchmarks.kernels"],
        os.environ | {"TRITON_INTERPRET": "1"},
    )
    with subprocess.Popen(
        command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as peer:

        def interpreted(name: str) -> float:
            assert peer.stdin is not None and peer.stdout is not None
            print(name, file=peer.stdin, flush=True)
            return float(peer.stdout.readline())

        for name, work in WORK.items():
            ways = {"checked": nanpass.torch.checked(work), "explain": partial(nanpass.torch.explain, work)}
            for way, ours in ways.items():
                pairs = [(seconds(ours), interpreted(name)) for _ in range(1 + _ROUNDS)][1:]
                yield summarise(f"{name}, `{way}`", "`TRITON_INTERPRET=1`", pairs, target=0.5)
