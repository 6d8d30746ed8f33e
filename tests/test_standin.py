import os
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

SCRIPT = Path(__file__).resolve().parent.parent / "scripts/standin-base"


def run(script):
    return subprocess.run(["bash", script], capture_output=True, text=True)


def test_a_refused_lock_does_not_stop_it(standin_base, tmp_path, monkeypatch):
    (tmp_path / "flock").write_text("#!/bin/sh\nexit 65\n")
    (tmp_path / "flock").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    assert run(SCRIPT).stdout.strip() == standin_base


@pytest.mark.heavy
def test_two_runs_at_once_make_one_image(client, tmp_path):
    # The image is named after the script's text, so this copy finds none.
    copy = tmp_path / "standin-base"
    copy.write_text(f"{SCRIPT.read_text()}# {uuid.uuid4()}\n")
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(run, [copy, copy])
    log = first.stderr + second.stderr
    imported = [line for line in log.splitlines() if line.startswith("sha256:")]
    try:
        assert (first.returncode, second.returncode) == (0, 0), log
        assert first.stdout == second.stdout
        assert imported == [client.images.get(first.stdout.strip()).id]
    finally:
        for image in imported:
            client.api.remove_image(image, force=True)
