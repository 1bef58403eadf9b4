import pytest

from nanpass.cli.diff import main


@pytest.fixture
def nanpass_diff(tmp_path, monkeypatch, capsys):
    """Runs the command in a scratch folder. Gives its exit status and all that it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")

    def run(*words):
        status = main(list(map(str, words)))
        return status, "".join(capsys.readouterr())

    return run
