"""Time and peak memory of whole commands."""

import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

Command = Sequence[str | Path]
# A child's peak memory starts at its parent's, so a small process stands between.
_MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    """The peak of the process, or of its largest child."""


def script(name: str) -> Path:
    """A console script of this Python environment."""
    return Path(sysconfig.get_path("scripts"), name)


def cost(command: Command) -> Cost:
    report = subprocess.check_output([sys.executable, "-S", "-c", _MEASURE, *command], text=True)
    seconds, kibibytes = map(float, report.split())
    return Cost(seconds, kibibytes * 1024 / 1e6)
