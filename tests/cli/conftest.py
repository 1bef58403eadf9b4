from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from nanpass.cli.run import main


@dataclass
class Done:
    status: int
    out: str
    err: str

    def is_refusal(self, *phrases):
        """One message that holds each phrase, and status 2."""
        assert (self.status, self.out, self.err.count("nanpass-run: error: ")) == (2, "", 1), self
        assert "internal error" not in self.err
        return all(phrase in self.err for phrase in phrases)


@pytest.fixture
def nanpass_run(tmp_path, monkeypatch, capsys):
    """Runs the command in this process, in an empty folder. With `model`, that text is its file."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    monkeypatch.delenv("NANPASS_DEBUG", raising=False)

    def run(*words, model=None):
        if model is not None:
            Path("model.mlir").write_text(model, encoding="utf-8")
            words = ("model.mlir", *words)
        return Done(main([str(word) for word in words]), *capsys.readouterr())

    return run


@pytest.fixture
def echo(nanpass_run):
    """What the program received, and the notices."""

    def run(model, *inputs):
        done = nanpass_run("--inputs", *inputs, "--outputs", "out.npz", "--fail-on", "never", model=model)
        assert done.status == 0, done
        with np.load("out.npz") as outputs:
            return [outputs[f"out{i}"] for i in range(len(outputs))], done.err

    return run
