import os
import subprocess
import sys
import threading

import pytest

from nanpass.errors import InputError
from nanpass.files import whole_file


def write(path, data=b"new"):
    with whole_file(path) as stream:
        stream.write(data)


@pytest.mark.parametrize("failure", [ValueError, KeyboardInterrupt])
def test_a_failure_leaves_the_folder_as_it_was(tmp_path, failure):
    (old := tmp_path / "old").write_bytes(b"old")
    for path in (old, tmp_path / "new"):
        with pytest.raises(failure), whole_file(path) as stream:
            stream.write(b"half")
            stream.flush()
            raise failure
    assert old.read_bytes() == b"old" and os.listdir(tmp_path) == ["old"]


def test_nothing_has_a_name_until_the_end(tmp_path):
    with whole_file(tmp_path / "new") as stream:
        stream.write(b"new")
        assert os.listdir(tmp_path) == []
    assert os.listdir(tmp_path) == ["new"]


def test_closing_the_stream_writes_nothing(tmp_path):
    with whole_file(tmp_path / "new") as stream:
        stream.close()
    assert os.listdir(tmp_path) == []


def test_a_symlink_stays_and_its_target_keeps_its_permissions(tmp_path):
    (target := tmp_path / "target").write_bytes(b"old")
    target.chmod(0o640)
    (link := tmp_path / "link").symlink_to("target")
    write(link)
    assert link.is_symlink() and target.read_bytes() == b"new" and target.stat().st_mode & 0o777 == 0o640


def test_a_new_file_has_the_usual_permissions(tmp_path):
    (tmp_path / "plain").touch()
    write(tmp_path / "new")
    assert (tmp_path / "new").stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_a_named_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=write, args=(pipe,), daemon=True)
    writer.start()
    assert pipe.read_bytes() == b"new" and pipe.is_fifo()


@pytest.mark.parametrize("name", ["-", "/dev/stdout", "/dev/fd/1"])
def test_redirected_standard_output_is_appended_to(tmp_path, name):
    (log := tmp_path / "log").write_bytes(b"old ")
    code = f"from nanpass.files import whole_file\nwith whole_file({name!r}) as f: f.write(b'new')"
    with log.open("ab") as stream:
        subprocess.run([sys.executable, "-c", code], stdout=stream, check=True)
    assert log.read_bytes() == b"old new"


@pytest.mark.parametrize("name", ["missing/file", "", "new/", "file/inside"])
def test_a_path_that_cannot_be_written_is_refused_before_any_work(tmp_path, name):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="cannot write"), whole_file(f"{tmp_path}/{name}"):
        pytest.fail("the work began")
