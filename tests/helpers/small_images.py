"""Fixtures for images that take seconds to make."""

import io
import subprocess
import sys
import tarfile
import uuid

import msgspec
import pytest
import tiny
from loopback_index import LoopbackIndex
from user import USER_CACHE, USER_ENV

from builder.build import cleanup
from builder.lock.store import Locks
from builder.matrix.load import load

FETCH = """
import sys, msgspec
from builder.lock import fetch, sources
from builder.lock.model import File
files = msgspec.json.decode(sys.stdin.read(), type=list[File])
[each.result() for each in fetch.Fetcher(sources.Sources()).start(files)]
"""


def downloaded(files):
    subprocess.run([sys.executable, "-c", FETCH], input=msgspec.json.encode(files), env=USER_ENV, check=True)
    return {file.basename: (USER_CACHE / "downloads" / file.sha256).read_bytes() for file in files}


@pytest.fixture(scope="session")
def real_files():
    """The shipped Python and installers, fetched as for any build."""
    matrix = load()
    locks = Locks(matrix, "read")
    cell = next(cell for cell in matrix.cells() if cell.tag == "2.16.1-cuda12.3-cudnn8.9-py3.11")
    installers = [
        file for file in locks.packages(cell).files if file.name in ("pip", "setuptools", "wheel", "packaging")
    ]
    return downloaded([*locks.tools().files, *locks.python("3.11").files, *installers])


@pytest.fixture(scope="session")
def world(tmp_path_factory, real_files, standin_base, client):
    with tiny.world(tmp_path_factory.mktemp("world"), real_files, standin_base) as world:
        yield world
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("BUILD_IMAGES_HOME", world.env["BUILD_IMAGES_HOME"])
            cleanup.drop_images(client, [name for name in cleanup.own_references(client) if tiny.STACK in name])


@pytest.fixture(scope="session")
def built(world):
    return world.run("build", *tiny.CELL, "--base-image", world.base, "--json")


@pytest.fixture
def index(tmp_path, monkeypatch):
    """An empty index, which this process is set to use."""
    with LoopbackIndex(tmp_path) as index:
        for name, value in index.env.items():
            monkeypatch.setenv(name, value)
        yield index


@pytest.fixture(scope="session")
def image_with(client, standin_base):
    """Makes a small image: the stand-in base, with shell scripts as its programs."""
    made = []

    def image_with(programs, labels=None):
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            for name, script in programs.items():
                content = f"#!/bin/sh\n{script}\n".encode()
                entry = tarfile.TarInfo(name)
                entry.size, entry.mode = len(content), 0o755
                tar.addfile(entry, io.BytesIO(content))
        tag = uuid.uuid4().hex[:12]
        container = client.containers.create(standin_base, labels=labels)
        container.put_archive("/usr/local/bin", archive.getvalue())
        container.commit("platforms-test", tag)
        container.remove()
        made.append(f"platforms-test:{tag}")
        return made[-1]

    yield image_with
    for reference in made:
        client.images.remove(reference, force=True)
