import pytest


@pytest.fixture(autouse=True)
def no_silent_failure(monkeypatch):
    """Else a mistake in the search would only leave a cause or a hint out."""
    monkeypatch.setenv("NANPASS_DEBUG", "1")
