"""`prune --all` and what the release that installed with BuildKit left behind."""

import io
import json
import subprocess
import tarfile
from pathlib import Path

import pytest
import real_engines
import tiny
from small_images import downloaded

from builder.containers import earlier_release
from builder.lock import model

RELEASE = "d8e826a"
OURS = "mount / from exec /bin/sh -c . /mnt/repeatable/begin.sh && ldconfig"


@pytest.mark.parametrize("key", ["Parent", "Parents", " Parents"])
def test_cache_records_are_known_by_their_marks_and_their_relations(key):
    def record(name, description, parent=None, **more):
        return {"ID": name, "Description": description, key: parent if key == "Parent" else [parent], **more}

    records = [
        record("base", "from local "),
        record("theirs", "mount / from exec make", "base"),
        record("hold", "from local ", "base"),
        record("marked", OURS, "hold"),
        record("above", "fileop target", "marked"),
        record("in an image", OURS, "marked", Shared=True),
        record("running", OURS, InUse=True),
        record("download", "from local docker.io/library/tf-gpu-downloads:abc"),
        record("their hold", "from local "),
    ]
    assert earlier_release.unused_among(records) == {"hold", "marked", "above", "download"}


@pytest.mark.heavy
def test_prune_all_removes_it_and_leaves_the_users(world, client, tmp_path_factory, tmp_path):
    archive = subprocess.run(
        ["git", "archive", RELEASE], cwd=Path(__file__).parents[2], capture_output=True, check=True
    )
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(tmp_path / "release", filter="data")
    for name, content in downloaded(model.read(tmp_path / "release/images/locks/tools.json").files).items():
        world.index.add(name, content)
    (tmp_path / "matrix.yaml").write_text(tiny.MATRIX)
    earlier = tiny.World(tmp_path, world.index, world.base)
    with real_engines.docker_28(tmp_path_factory.mktemp("docker")) as host, host.client() as private:
        host.load(client, world.base)
        start = f"import sys; sys.path.insert(0, {str(tmp_path / 'release')!r})"
        program = ("-c", f"{start}; import runpy; runpy.run_module('builder', run_name='__main__')")
        earlier.run("build", *tiny.CELL, "--base-image", world.base, program=program, DOCKER_HOST=host.address)

        def names():
            return {name for image in private.images.list() for name in image.tags}

        (stack,) = (name for name in names() if name.startswith(f"tf-gpu-parent:{tiny.STACK}"))
        assert (tmp_path / "home/cache/build-times").exists()
        container = private.containers.create(stack, ["true"], network_mode="none")
        container.commit(*(theirs := stack.replace(tiny.STACK, "theirs")).split(":"))
        container.remove()
        before = names()
        done = json.loads(earlier.run("prune", "--all", "--json", DOCKER_HOST=host.address).stdout)
        assert names() == {world.base, theirs} == before - set(done["images"])
        unused = [each for each in earlier_release.cache_records(private) if not each["Shared"]]
        assert not [each for each in unused if "/mnt/" in each["Description"]]
        assert not (tmp_path / "home/cache/build-times").exists()
