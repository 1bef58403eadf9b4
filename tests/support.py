"""What several test files need."""

import importlib.util
import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
MODELS = ROOT / "tests" / "data" / "models"
FAULTS = ROOT / "tests" / "data" / "faults"


def missing(what):
    """Skips the test, or fails it in CI, where everything is installed."""
    if os.environ.get("NANPASS_REQUIRE_TOOLS"):
        pytest.fail(f"{what} is not installed")
    pytest.skip(f"{what} is not installed", allow_module_level=True)


def need_module(name):
    if importlib.util.find_spec(name.partition(".")[0]) is None:
        missing(name)
    try:
        return importlib.import_module(name)
    except ImportError as error:  # a library may lag behind the newest JAX
        if name.startswith("nanpass"):
            raise
        missing(f"a {name} that imports ({error})")


def need_tool(name):
    """The path of an LLVM or MLIR 22 program."""
    path = shutil.which(f"{name}-22") or shutil.which(name, path="/usr/lib/llvm-22/bin") or shutil.which(name)
    return path or missing(name)


def run_two_ranks(command, timeout):
    """What each prints. `command` gives a rank's, from its number. They meet on the loopback interface."""
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    ranks = [subprocess.Popen(command(rank), stdout=subprocess.PIPE, env=environment) for rank in "01"]
    try:
        return [rank.communicate(timeout=timeout)[0] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
