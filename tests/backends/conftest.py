import pytest
from support import need_module

import nanpass.api


@pytest.fixture
def compilations():
    """One item for each program that XLA compiles."""
    jax, events = need_module("jax"), []

    def listen(event, *_, **__):
        events.extend([event] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture
def replays(monkeypatch):
    """One item for each run of the tracer."""
    calls, trace = [], nanpass.api.trace
    monkeypatch.setattr(nanpass.api, "trace", lambda *a, **k: (calls.append(1), trace(*a, **k))[1])
    return calls
