"""Start uv, with none of the user's variables or settings."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from uv import find_uv_bin


def run_uv(words: Sequence[str], folder: Path, **variables: str) -> "subprocess.CompletedProcess[str]":
    # A cluster's Python may not start without its library path.
    kept = {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "TMPDIR") if name in os.environ}
    command = [find_uv_bin(), "--no-config", "--no-python-downloads", *words]
    env = kept | variables
    return subprocess.run(
        command, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", errors="replace"
    )
