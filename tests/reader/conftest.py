import pytest
from support import missing

from nanpass.reader import tools


@pytest.fixture
def only(monkeypatch):
    """Hides every real MLIR but those given. With none, this is the core install."""

    def hide_others(*kept):
        for tool in kept:
            if not tool.is_installed():
                missing(tool.name)
        for kind in (tools.OptTool, tools.Bindings):
            monkeypatch.setattr(kind, "is_installed", lambda tool: tool in kept)

    return hide_others


@pytest.fixture
def core(only):
    only()
