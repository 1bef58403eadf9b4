from dataclasses import dataclass
from pathlib import Path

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
