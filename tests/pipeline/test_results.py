"""The file of `--record`."""

import shutil
from pathlib import Path

import pytest

from builder.errors import BadInput
from builder.pipeline import results

STORED = Path(__file__).parents[1] / "released/stored"
(ENTRY,) = results.read(STORED / "results.json").values()


@pytest.mark.parametrize("name", ["lock.json", "made-up-gpu.json", "catalog.json"])
def test_another_kind_of_file_is_refused_and_kept(tmp_path, name):
    path = Path(shutil.copy(STORED / name, tmp_path))
    with pytest.raises(BadInput, match="is not a results file"):
        results.add(path, ENTRY)
    assert path.read_bytes() == (STORED / name).read_bytes()


def test_a_link_is_written_through(tmp_path):
    (link := tmp_path / "link.json").symlink_to("shared/results.json")
    for _ in range(2):  # At first it leads to nothing.
        results.add(link, ENTRY)
        assert link.is_symlink() and results.read(tmp_path / "shared/results.json") == {ENTRY.tag: ENTRY}
