import subprocess
import uuid
from pathlib import Path

import pytest

SCRIPT = Path(__file__).resolve().parent.parent / "scripts/standin-base"


@pytest.mark.heavy
def test_two_runs_at_once_make_one_image(client, tmp_path):
    # The image is named after the script's text, so this copy finds none.
    copy = tmp_path / "standin-base"
    copy.write_text(f"{SCRIPT.read_text()}# {uuid.uuid4()}\n")
    runs = [subprocess.Popen(["bash", copy], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) for _ in "12"]
    (first, first_log), (second, second_log) = (run.communicate() for run in runs)
    imported = [line for line in (first_log + second_log).splitlines() if line.startswith("sha256:")]
    try:
        assert [run.returncode for run in runs] == [0, 0], first_log + second_log
        assert first == second
        assert imported == [client.images.get(first.strip()).id]
    finally:
        for image in imported:
            client.api.remove_image(image, force=True)
