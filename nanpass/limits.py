"""Bounds on what a file may ask for, so that a short file cannot hang or exhaust the machine."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from nanpass.errors import LimitError
from nanpass.terminal import option_words


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Each field is also a command-line flag: `max_loop_steps` is `--max-loop-steps`."""

    max_region_depth: int = 64
    max_call_depth: int = 100
    max_loop_steps: int = 300_000
    max_tensor_bytes: int = 16 << 30

    def exceeded(self, field: str, what: str) -> LimitError:
        how = option_words("--" + field.replace("_", "-"), f"limits=nanpass.Limits({field}=…)")
        return LimitError(f"{what}; the limit is {getattr(self, field):,} (raise it with {how})")

    def check_size(self, shape: Sequence[int], itemsize: int) -> None:
        size = math.prod(shape) * itemsize
        if size > self.max_tensor_bytes:
            dimensions = "x".join(map(str, shape))
            raise self.exceeded("max_tensor_bytes", f"a tensor of shape {dimensions} needs {size:,} bytes")
