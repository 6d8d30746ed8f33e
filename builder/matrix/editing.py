"""A matrix is changed as text, so that its comments and layout stay."""

import tempfile
from pathlib import Path

from builder.errors import BadInput
from builder.matrix.document import MAX_BYTES
from builder.matrix.load import load
from builder.matrix.model import Matrix
from builder.system.files import read_exact_text


def text_of(path: Path) -> str:
    return read_exact_text(path, MAX_BYTES)


def loaded(text: str) -> Matrix | None:
    """None where a change has left no valid matrix."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "matrix.yaml")).write_bytes(text.encode())
        try:
            return load(path)
        except BadInput:
            return None
