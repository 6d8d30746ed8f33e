"""The same locks, templates and base give the same image."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack

import pytest
import tiny
from loopback_index import wheel
from real_engines import docker_28, podman
from user import USER_CACHE, USER_ENV

from builder.build import cleanup
from builder.containers import engine


def forget(client, belongs):
    """Removes the images and their build cache, so that the next build repeats every step."""
    names = [name for name in cleanup.own_references(client) if belongs(name)]
    cleanup.drop_images(client, sorted(names, key=lambda name: "-parent:" in name))


def assert_built_again_and_alike(client, first, history):
    second = engine.find_image(client, first.reference)
    assert second.layers == first.layers
    assert second.identity == first.identity
    # Had a step come from a cache, it would still have the first build's time.
    ours = [entry for entry in client.api.history(second.id) if "/mnt/repeatable" in entry["CreatedBy"]]
    assert len(ours) >= 5 and min(entry["Created"] for entry in ours) > max(entry["Created"] for entry in history)


def test_the_tiny_cell_and_packages_that_replace_one_of_its_own(built, world, client, monkeypatch):
    monkeypatch.setenv("BUILD_IMAGES_HOME", world.env["BUILD_IMAGES_HOME"])
    for name, content in (("first", "a"), ("second", "b")):
        world.index.add(*wheel(name, "1.0", {"contested.py": f"FROM = {content!r}\n"}))
    world.index.add(*wheel("numpy", "1.5"), date="2024-06-01")
    (world.folder / "replacing.txt").write_text("numpy==1.5\nfirst\nsecond\n")
    plain = ("build", *tiny.CELL, "--base-image", world.base, "--json")
    extra = (*plain, "--extra-requirements", world.folder / "replacing.txt")
    name = json.loads(world.run(*extra).stdout)[0]["image"]
    cell, added = (engine.find_image(client, each) for each in (tiny.IMAGE, name))
    history = client.api.history(added.id)

    forget(client, lambda each: tiny.STACK in each)
    world.run(*plain, program=("-c", "import os; os.umask(0o077); from builder.__main__ import main; main()"))
    world.run(*extra)

    assert_built_again_and_alike(client, cell, history)
    assert_built_again_and_alike(client, added, history)
    # Only the layer of the cell's packages differs below the user's.
    assert added.layers[: len(cell.layers) - 2] == cell.layers[:-2]
    show = "python -c 'import contested; print(contested.FROM)'; ls -d /opt/python/lib/*/site-packages/numpy-*"
    shown = client.containers.run(name, ["sh", "-ec", show], remove=True, network_mode="none").decode().split()
    assert shown[0] == "b" and {os.path.basename(path) for path in shown[1:]} == {"numpy-1.5.dist-info"}
    cleanup.drop_images(client, [name])


@pytest.mark.heavy
def test_layers_that_do_not_depend_on_the_stack_are_the_same_on_another(built, world, client, tmp_path):
    other = "cuda12.98-cudnn8.99"
    world.index.add(*wheel("nvidia-cudnn-cu12", "8.99.0", {"nvidia/cudnn/lib/libcudnn.so.8": "newer"}))
    (tmp_path / "matrix.yaml").write_text(tiny.MATRIX.replace(tiny.STACK, other).replace("8.98.0", "8.99.0"))
    elsewhere = tiny.World(tmp_path, world.index, world.base)
    done = elsewhere.run("build", "--tf", "2.98.0", "--python", "3.11", "--base-image", world.base, "--json")
    try:
        ours, theirs = (engine.find_image(client, name) for name in (tiny.IMAGE, json.loads(done.stdout)[0]["image"]))
        # cuDNN's layer, and the last, which says what the image is.
        assert [at for at, layer in enumerate(theirs.layers) if layer != ours.layers[at]] == [3, len(ours.layers) - 1]
    finally:
        forget(client, lambda name: other in name)


@pytest.mark.heavy
@pytest.mark.parametrize("kind", ["docker-28", "containerd", "podman"])
def test_on_other_engines(kind, real_files, standin_base, client, tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("host")
    containerd = {"features": {"containerd-snapshotter": True}, "storage-driver": "overlayfs"}
    start = podman(folder) if kind == "podman" else docker_28(folder, **(containerd if kind == "containerd" else {}))
    with (
        start as host,
        host.client() as theirs,
        tiny.world(tmp_path_factory.mktemp("world"), real_files, standin_base) as world,
    ):
        host.load(client, standin_base)
        monkeypatch.setenv("DOCKER_HOST", host.address)
        monkeypatch.setenv("BUILD_IMAGES_HOME", world.env["BUILD_IMAGES_HOME"])
        world.run("build", *tiny.CELL, "--base-image", standin_base)
        first = engine.find_image(theirs, tiny.IMAGE)
        history = theirs.api.history(first.id)
        forget(theirs, lambda name: tiny.STACK in name)
        if kind != "podman":
            theirs.api.prune_builds(all=True)
        world.run("build", *tiny.CELL, "--base-image", standin_base)
        print(kind, first.layers)  # With -rP, this shows how far the engines agree.
        assert_built_again_and_alike(theirs, first, history)


@pytest.mark.heavy
@pytest.mark.parametrize("what", ["2.16.1", "2.10.1", "project"])
def test_a_real_image_on_two_engines_the_second_with_one_core_and_another_home(what, client, standin_base, tmp_path):
    (tmp_path / "project").mkdir()
    # It replaces one of the cell's packages, and brings a program and a package that has no wheel.
    (tmp_path / "project/requirements.txt").write_text("tensorflow==2.16.1\nnumpy==1.26.2\npandas\ndocopt\n")
    selectors = {
        "2.16.1": ("--tf", "2.16.1", "--python", "3.11"),
        "2.10.1": ("--tf", "2.10.1", "--python", "3.9"),
        "project": ("--project", tmp_path / "project", "--python", "3.11", "--conda", "jq"),
    }[what]
    home = tmp_path / "another home"
    (home / "cache").mkdir(parents=True)
    (USER_CACHE / "downloads").mkdir(parents=True, exist_ok=True)
    (home / "cache/downloads").symlink_to(USER_CACHE / "downloads")
    built = []
    for number, (before, settings) in enumerate([((), {}), (("taskset", "-c", "0"), {"BUILD_IMAGES_HOME": str(home)})]):
        (tmp_path / f"host{number}").mkdir()
        with ExitStack() as stack:
            host = stack.enter_context(docker_28(tmp_path / f"host{number}", cores="0" if before else None))
            host.load(client, standin_base)
            command = [*before, sys.executable, "-m", "builder", "build", *selectors, "--base-image", standin_base]
            env = USER_ENV | settings | {"DOCKER_HOST": host.address}
            done = subprocess.run(
                [*command, "--json"], env=env, check=True, stdout=subprocess.PIPE, umask=0o077 * number
            )
            theirs = stack.enter_context(host.client())
            built.append(engine.find_image(theirs, json.loads(done.stdout)[0]["image"]))
            cores = theirs.containers.run(built[-1].id, "nproc", remove=True, network_mode="none")
            assert int(cores) == (1 if before else len(os.sched_getaffinity(0)))
    assert built[0].layers == built[1].layers
    assert built[0].identity == built[1].identity
