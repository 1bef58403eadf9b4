"""The helper that keeps native code out of the user's process."""

import os
import select
import signal
import subprocess
import sys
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


BUSY = """
import subprocess, tempfile

def serve(notify, pipe):
    held = open(pipe, "w")
    subprocess.Popen(["sleep", "60"], stdout=held)
    tempfile.mkstemp()
    print("started", file=held, flush=True)
    sum(range(10**10))  # native code that holds Python's lock
"""
PARENT = """
from nanpass.child_process import ChildProcess
ChildProcess("busy", own_temporary_folder=True).call("pipe")
"""


def test_a_killed_parent_takes_along_its_child_and_what_that_started_and_wrote(tmp_path):
    (tmp_path / "busy.py").write_text(BUSY)
    (temporary := tmp_path / "temporary").mkdir()
    os.mkfifo(tmp_path / "pipe")
    environment = os.environ | {"TMPDIR": str(temporary)}
    parent = subprocess.Popen([sys.executable, "-c", PARENT], cwd=tmp_path, env=environment)
    with parent, open(tmp_path / "pipe") as pipe:
        assert pipe.readline() == "started\n" and os.listdir(temporary)
        parent.kill()
        assert select.select([pipe], [], [], 20)[0] and pipe.read() == ""  # no process holds it any more
    assert os.listdir(temporary) == []
