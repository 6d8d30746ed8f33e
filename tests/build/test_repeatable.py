"""The same locks, templates and base give the same image."""

import json
import os
import socket
import subprocess
import sys
from contextlib import contextmanager

import msgspec
import pytest
import tiny
from loopback_index import wheel
from msgspec.structs import replace
from real_engines import docker_20, docker_28, podman
from user import USER_CACHE, USER_ENV
from waiting import until

from builder.build import cleanup
from builder.containers import engine
from builder.containers.registry.client import Registry
from builder.containers.registry.oci import MANIFEST_TYPES, Document, Manifest


def forget(client, belongs):
    cleanup.drop_images(client, [name for name in cleanup.own_references(client) if belongs(name)])


@contextmanager
def started(kind, folder):
    containerd = {"features": {"containerd-snapshotter": True}, "storage-driver": "overlayfs"}
    start = {"podman": podman, "docker-20": docker_20}.get(kind, docker_28)
    with start(folder, **containerd if kind == "containerd" else {}) as host:
        yield host


def test_the_tiny_cell_and_packages_that_replace_one_of_its_own(built, world, client, tmp_path):
    for name, content in (("first", "a"), ("second", "b")):
        world.index.add(*wheel(name, "1.0", {"contested.py": f"FROM = {content!r}\n"}))
    world.index.add(*wheel("numpy", "1.5"), date="2024-06-01")
    (world.folder / "replacing.txt").write_text("numpy==1.5\nfirst\nsecond\n")
    plain = ("build", *tiny.CELL, "--base-image", world.base, "--json")
    extra = (*plain, "--extra-requirements", world.folder / "replacing.txt")
    name = json.loads(world.run(*extra).stdout)[0]["image"]
    cell, added = (engine.find_image(client, each) for each in (tiny.IMAGE, name))

    forget(client, lambda each: tiny.STACK in each)
    start = "import os; os.umask(0o077); os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    elsewhere = {"program": ("-c", f"{start}; from builder.__main__ import main; main()")}
    for command in (plain, extra):
        world.run(*command, **elsewhere, BUILD_IMAGES_HOME=str(tmp_path / "another home"), TZ="Asia/Tokyo")

    assert [engine.find_image(client, each.reference).identity for each in (cell, added)] == [
        *(cell.identity, added.identity)
    ]
    assert added.layers[: len(cell.layers) - 1] == cell.layers[:-1], "nothing below the user's packages is rebuilt"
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
        assert [at for at, layer in enumerate(theirs.layers) if layer != ours.layers[at]] == [2, len(ours.layers) - 1]
    finally:
        forget(client, lambda name: other in name)


@pytest.mark.heavy
@pytest.mark.parametrize("kind", ["docker-28", "containerd", "podman"])
def test_on_other_engines(kind, built, world, client, tmp_path_factory, tmp_path):
    extra = world.extra("elsewhere")
    (world.folder / "elsewhere.txt").write_text("elsewhere\nnumpy==1.7\n")
    world.index.add(*wheel("numpy", "1.7"), date="2024-06-01")
    (here,) = json.loads(world.run("build", *extra, "--json").stdout)
    world.run("build", *extra, "--output", tmp_path / "image.tar")
    with started(kind, tmp_path_factory.mktemp("host")) as host, host.client() as theirs:
        host.load(client, world.base)
        there = {"DOCKER_HOST": host.address}
        world.run("build", *tiny.CELL, "--base-image", world.base, **there)
        assert engine.find_image(theirs, tiny.IMAGE).identity == json.loads(built.stdout)[0]["identity"]
        counting = "from builder.containers.layers.store import StoredLayer as S; pieces = S._pieces; import sys; "
        counting += "S._pieces = lambda s: print('SENT', file=sys.stderr) or pieces(s)"
        program = ("-c", f"{counting}; from builder.__main__ import main; main()")
        done = world.run("build", *extra, "--json", program=program, **there)
        assert json.loads(done.stdout)[0]["identity"] == here["identity"] and done.stderr.count("SENT") == 3
        script = "python -c 'import tensorflow'; cd /opt/python/lib/python3.11/site-packages; ls -d numpy-*"
        assert host.output_of(here["image"], script) == "numpy-1.7.dist-info\n"
        assert sorted(cleanup.own_references(theirs)) == [tiny.IMAGE, here["image"]]
        forget(theirs, bool)
        assert len(theirs.images.list(all=True)) == 1, "only the base is left"
        with (tmp_path / "image.tar").open("rb") as file:
            theirs.images.load(file)
        assert engine.find_image(theirs, here["image"]).identity == here["identity"]


@pytest.mark.heavy
def test_one_identity_for_a_real_image_on_four_engines_and_on_none(client, standin_base, registry, tmp_path_factory):
    """The base comes from a registry, as a list of platforms. With no engine, each layer is made anew on one core."""
    client.api.tag(standin_base, name := registry.repository("cuda"), "amd64")
    client.api.push(name, "amd64")
    client.api.remove_image(f"{name}:amd64")
    remote = Registry(name, push=True)
    entry = replace(remote.manifest("amd64").descriptor, platform={"os": "linux", "architecture": "amd64"})
    listed = Manifest(schema_version=2, media_type=MANIFEST_TYPES[3], manifests=(entry,))
    remote.put_manifest("base", Document(MANIFEST_TYPES[3], msgspec.json.encode(listed)))

    def identity(*more, before=(), **settings):
        command = [*before, sys.executable, "-m", "builder", "build", "--tf", "2.16.1", "--python", "3.11", *more]
        command += ["--base-image", f"{name}:base", "--json"]
        done = subprocess.run(command, env=USER_ENV | settings, check=True, stdout=subprocess.PIPE)
        return json.loads(done.stdout)[0]["identity"]

    home = tmp_path_factory.mktemp("another home")
    (home / "cache").mkdir()
    (USER_CACHE / "downloads").mkdir(parents=True, exist_ok=True)
    (home / "cache/downloads").symlink_to(USER_CACHE / "downloads")
    no_engine = {"DOCKER_HOST": f"unix://{home}/none", "BUILD_IMAGES_HOME": str(home)}
    found = {"none": identity("--output", home / "image.tar", before=("taskset", "-c", "0"), **no_engine)}
    (home / "image.tar").unlink()
    for kind in ("docker-20", "docker-28", "containerd", "podman"):
        with started(kind, tmp_path_factory.mktemp("host")) as host, host.network():
            host.start("docker-registry", "serve", registry.folder / "registry.yml")
            until(lambda: socket.socket().connect_ex(("127.0.0.1", registry.port)) == 0)
            found[kind] = identity(DOCKER_HOST=host.address)
    print(found)
    assert len(set(found.values())) == 1, found
