"""The refusals of every command that writes files among the user's own."""

import os
from collections.abc import Sequence
from pathlib import Path

from builder.errors import BadInput


def require_room(path: Path) -> None:
    """Not even --force replaces what is no file, or what stands where a folder must be."""
    if path.exists() and not (path.is_file() or path.is_symlink()):
        raise BadInput(f"Nothing was written, as {path} is not a file. Move it away.")
    nearest = next(filter(os.path.lexists, path.absolute().parents))
    if not nearest.is_dir():
        raise BadInput(f"Nothing was written, as {nearest} is not a folder. Move it away, or choose another.")


def refuse_to_lose(edited: Sequence[Path]) -> None:
    if edited:
        names = ", ".join(map(str, edited))
        raise BadInput(f"Nothing was written, as your changes would be lost: {names}. Add --force to replace.")
