"""The helper that keeps native code out of the user's process."""

import os
import signal
import textwrap

import pytest

from nanpass.child_process import ChildCrashed, ChildProcess


@pytest.fixture
def child(tmp_path, monkeypatch):
    (tmp_path / "served.py").write_text(
        textwrap.dedent("""
        import os

        def serve(notify, code):
            return eval(code)
        """)
    )
    monkeypatch.syspath_prepend(tmp_path)
    child = ChildProcess("served", environment={"SERVED_DEFAULT": "yes"}, keep_stderr=True)
    yield child
    child.stop()


def test_one_child_serves_many_calls_whatever_it_prints(child):
    pid = child.call("os.getpid()")
    assert pid != os.getpid()
    assert child.call("os.write(1, b'noise'), os.getpid(), os.environ['SERVED_DEFAULT']") == (5, pid, "yes")


def test_a_crash_is_named_after_the_notices_and_the_next_call_starts_anew(child):
    notices = []
    with pytest.raises(ChildCrashed, match=signal.strsignal(signal.SIGKILL)) as crash:
        child.call("notify(1), os.write(2, b'last words'), os.kill(os.getpid(), 9)", on_notice=notices.append)
    assert (notices, crash.value.stderr) == ([1], "last words")
    with pytest.raises(ChildCrashed, match="status 3"):
        child.call("os._exit(3)")
    assert child.call("1 + 1") == 2


def test_an_interrupted_call_leaves_no_child_and_no_stale_reply(child):
    def interrupt(_):
        raise KeyboardInterrupt

    pid = child.call("os.getpid()")
    with pytest.raises(KeyboardInterrupt):
        child.call("notify(None) or 'stale'", on_notice=interrupt)
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)
    assert child.call("'fresh'") == "fresh"
