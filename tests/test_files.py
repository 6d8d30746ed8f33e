"""Reading files: what is decoded how, and what is refused."""

import os
from pathlib import Path

import pytest
import records

from builder.checks import evidence
from builder.errors import BadInput
from builder.gate.files import read as read_given
from builder.lock import model
from builder.matrix import editing
from builder.matrix.load import load
from builder.system import files, paths

TEXT = "pandas  # Größe \N{REPLACEMENT CHARACTER}\r\n"
RECORD = evidence.encode(records.gpu_run())
LOCK = (paths.SHIPPED / "tests/released/stored/lock.json").read_bytes()


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "file").write_bytes(content)
        return tmp_path / "file"

    return save


@pytest.fixture
def piped():
    """As a shell's `<(…)` gives it."""
    reader, writer = os.pipe()

    def pipe(content):
        with open(writer, "wb") as file:
            file.write(content)
        return Path(f"/dev/fd/{reader}")

    yield pipe
    os.close(reader)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_mark_says_how_to_read_and_no_letter_is_lost(saved, encoding):
    path = saved(f"\ufeff{TEXT}".encode(encoding))
    assert files.read_text(path, 100) == editing.text_of(path) == TEXT


def test_a_code_pages_letter_may_stand_in_a_comment_but_is_not_written_back(saved):
    path = saved("pandas\r\n# Größe\r\nnumpy\r\n".encode("cp1252"))
    assert files.read_text(path, 100).splitlines()[::2] == ["pandas", "numpy"]
    with pytest.raises(BadInput, match=r"line 2: .* Save it as UTF-8"):
        editing.text_of(path)


@pytest.mark.parametrize(
    ("read", "content", "inside"),
    [(evidence.read, RECORD, b"Made-up T"), (model.read, LOCK, b'"name": "')],
    ids=["evidence", "lock"],
)
def test_a_damaged_byte_is_an_error(saved, read, content, inside):
    content = content.replace(b'":"', b'": "')
    read(saved(content))
    with pytest.raises(BadInput, match="0xff"):
        read(saved(content.replace(inside, inside + b"\xff", 1)))


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: path.symlink_to("/dev/null")])
def test_what_is_no_file_is_refused_at_once(tmp_path, make):
    make(tmp_path / "requirements.txt")
    with pytest.raises(BadInput, match="not a regular file"):
        files.read_text(tmp_path / "requirements.txt", 100)


def test_the_user_may_give_evidence_as_a_pipe(piped):
    assert [evidence.encode(record) for _, record in read_given([piped(RECORD)])] == [RECORD]


def test_the_user_may_give_a_matrix_as_a_pipe(piped):
    assert "2.16.1" in load(piped((paths.SHIPPED / "tests/released/stored/matrix.yaml").read_bytes())).releases
