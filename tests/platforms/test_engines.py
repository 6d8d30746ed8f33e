"""`exec` and a kernel write the user's files on engines that confine or remap containers."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from real_engines import docker_28, podman

from builder import cli

PYTHON = '[ "$1" = -I ] || exit 0\ntouch by-kernel'


@pytest.fixture(scope="module")
def image(image_with):
    return image_with({"python": PYTHON})


@pytest.fixture
def both(run, image, tmp_path, monkeypatch):
    """Runs `exec` and then a kernel, each of which makes a file."""
    monkeypatch.setenv("HOME", str(tmp_path))

    def both():
        assert cli.run(["exec", "--image", image, "--gpus", "none", "--", "touch", "by-exec"]) == 0
        folder = run("kernel", image, "--gpus", "none", "--prefix", tmp_path)["folder"]
        subprocess.run([f"{folder}/launch.sh", "connection"], check=True)
        assert {Path(name).stat().st_uid for name in ("by-exec", "by-kernel")} == {os.getuid()}

    return both


@pytest.mark.parametrize(
    ("reported", "needed"),
    [(["name=seccomp,profile=default"], []), (["name=selinux", "name=userns"], ["label=disable", "--userns host"])],
)
def test_docker_is_told_what_the_engine_needs_and_where_it_is(both, program, monkeypatch, reported, needed):
    monkeypatch.setattr("docker.DockerClient.info", lambda _: {"SecurityOptions": reported})
    monkeypatch.setenv("CONTAINER_HOST", "unix:///another/engine")
    monkeypatch.setenv("CONTAINER_CONNECTION", "another")
    log = f'printf "%s\\0" "$CONTAINER_HOST$CONTAINER_CONNECTION $*" >>{Path.cwd()}/calls'
    program("docker", f'{log}; exec {shutil.which("docker")} "$@"')
    both()
    calls = [call.split(" ", 2) for call in Path("calls").read_text().split("\0")[:-1]]
    assert all(Path(address.removeprefix("unix://")).is_socket() for address, _, _ in calls)
    starts = [words for _, verb, words in calls if verb in ("create", "run")]
    assert [[each for each in ("label=disable", "--userns host") if each in words] for words in starts] == [needed] * 2


@pytest.mark.heavy
def test_under_userns_remap(both, client, image, tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("remap")
    ids = "nobody:200000:65536\n"
    # The remapped root must get to the engine's storage.
    settings = {"userns-remap": "nobody:nogroup", "data-root": "/var/lib/docker"}
    with docker_28(
        folder, files={"/etc/subuid": ids, "/etc/subgid": ids + "nogroup:200000:65536\n"}, **settings
    ) as host:
        host.load(client, image)
        monkeypatch.setenv("DOCKER_HOST", host.address)
        both()


@pytest.mark.heavy
def test_with_podman_as_the_docker_command(client, image, tmp_path, tmp_path_factory):
    with podman(tmp_path_factory.mktemp("podman")) as host:
        host.load(client, image)
        # As podman-docker's does for a user who is not root, it has a store of its own.
        host.write("/usr/local/bin/docker", '#!/bin/sh\nexec podman "$@"\n')
        host.write("/etc/own.conf", '[storage]\ndriver = "vfs"\ngraphroot = "/run/own"\nrunroot = "/run/own-run"\n')
        env = {"cwd": tmp_path, "HOME": tmp_path, "CONTAINERS_STORAGE_CONF": "/etc/own.conf"}
        env["PATH"] = f"/usr/local/bin:{os.environ['PATH']}"
        host.run("docker", "image", "inspect", image, expect=125, **env)
        tool = (sys.executable, "-m", "builder")
        host.run(*tool, "exec", "--image", image, "--gpus", "none", "--", "touch", "by-exec", **env)
        installed = host.run(*tool, "kernel", image, "--gpus", "none", "--prefix", tmp_path, "--json", **env)
        host.run(f"{json.loads(installed.stdout)['folder']}/launch.sh", "connection", DOCKER_HOST="", **env)
    assert Path("by-exec").exists() and Path("by-kernel").exists()
