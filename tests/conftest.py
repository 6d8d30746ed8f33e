"""Fixtures that several parts of the suite share. A missing engine or tool fails; nothing skips."""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
from added_images import removed_afterwards
from hypothesis import settings
from loopback_registry import LoopbackRegistry
from user import USER_ENV

from builder.checks import evidence, simulator
from builder.containers import engine

pytest_plugins = ["small_images"]
ROOT = Path(__file__).resolve().parent.parent
_PROGRAMS = (
    "apptainer",
    "bwrap",
    "cc",
    "chromium",
    "cosign",
    "docker-registry",
    "gcc",
    "google-chrome",
    "htpasswd",
    "skopeo",
)

os.environ["PATH"] = os.pathsep.join([str(ROOT / ".tools/bin"), os.environ["PATH"]])
# A shell starts background jobs with SIGINT ignored, which the commands under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def home(request, tmp_path_factory, monkeypatch):
    """Each test has its own caches and results."""
    folder = tmp_path_factory.mktemp("home")
    if "client" in request.fixturenames:
        shutil.copytree(request.getfixturevalue("compiled_simulator"), folder / "cache/simulator", symlinks=True)
    monkeypatch.setenv("BUILD_IMAGES_HOME", str(folder))
    monkeypatch.delenv("BUILD_IMAGES_REPO", raising=False)
    return folder


@pytest.fixture(scope="session", autouse=True)
def no_project_above(tmp_path_factory):
    """The search for a project ends at a sticky folder, so it finds nothing that another test has left."""
    tmp_path_factory.getbasetemp().chmod(0o1700)


@pytest.fixture(scope="session")
def compiled_simulator(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BUILD_IMAGES_HOME", str(tmp_path_factory.mktemp("simulator")))
        return simulator.built().parent


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test's fixtures say what it needs. `scripts/test-quick` runs those that need only the checkout."""
    in_turn = _files_that_add_images(items)
    for item in items:
        if _is_plain(item) and "real_files" not in item.fixturenames:
            item.add_marker("quick")
        item.add_marker(pytest.mark.xdist_group(_group(item, in_turn)))
    # The worker with the builds starts with the real image, and the others come to it last.
    items.sort(key=_turn)


def _group(item, in_turn):
    """Each group has a worker. One has all the builds, as they share the names of their images."""
    if item.get_closest_marker("heavy"):
        return "builds" if item.module in in_turn else "others"
    if "world" in item.fixturenames or item.get_closest_marker("builds"):
        return "builds"
    return "plain" if _is_plain(item) else "others"


def _files_that_add_images(items):
    return {item.module for item in items if item.get_closest_marker("heavy") and "client" in item.fixturenames}


def _is_plain(item):
    return not {"client", "system_packages"} & set(item.fixturenames)


def _turn(item):
    turns = {"builds": -1, "real": 1}
    return next((turn for marker, turn in turns.items() if item.get_closest_marker(marker)), 0)


@pytest.fixture(scope="session")
def system_packages():
    """For a test that runs a program from scripts/install-test-tools."""


@pytest.fixture(scope="session")
def absent_programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("absent")
    for name in _PROGRAMS:
        (folder / name).write_text(f"#!/bin/sh\necho '{name} needs the fixture system_packages' >&2; exit 127\n")
        (folder / name).chmod(0o755)
    return folder


@pytest.fixture(autouse=True)
def only_what_it_asked_for(request, absent_programs, monkeypatch):
    """So that a test cannot come to depend on this machine unnoticed."""
    if _is_plain(request.node):
        monkeypatch.setenv("DOCKER_HOST", f"unix://{absent_programs}/docker.sock")
        monkeypatch.setenv("PATH", f"{absent_programs}{os.pathsep}{os.environ['PATH']}")


@pytest.fixture
def registry(system_packages, tmp_path):
    with LoopbackRegistry(tmp_path) as running:
        yield running


@pytest.fixture(scope="session")
def client():
    return engine.connect()


@pytest.fixture(scope="session")
def standin_base(client):
    return subprocess.run([ROOT / "scripts/standin-base"], check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


@pytest.fixture(scope="session")
def build_real(standin_base):
    """Takes the selectors of one cell, and returns its local reference."""

    def build(*selectors):
        command = [sys.executable, "-m", "builder", "build", *selectors, "--base-image", standin_base, "--json"]
        (cell,) = json.loads(subprocess.run(command, env=USER_ENV, check=True, stdout=subprocess.PIPE).stdout)
        return cell["image"]

    return build


@pytest.fixture(scope="session")
def real_image(build_real):
    return build_real("--tf", "2.16.1", "--python", "3.11")


@pytest.fixture(scope="module", autouse=True)
def no_image_stays(request):
    """A file of heavy tests removes the images that it has added, but for the one that all share."""
    builds = request.module in _files_that_add_images(request.session.items)
    with removed_afterwards(request.getfixturevalue("client")) if builds else nullcontext():
        yield


@pytest.fixture(scope="session")
def real_run(real_image, standin_base, system_packages, compiled_simulator, tmp_path_factory):
    """The main job on the real image, with `--push`. Other tests read its preflight, and need not repeat that."""
    folder = tmp_path_factory.mktemp("real-run")
    shutil.copytree(compiled_simulator, folder / "cache/simulator", symlinks=True)
    cell = ["--tag", real_image.partition(":")[2], "--base-image", standin_base, "--gpus", "device=99"]
    with LoopbackRegistry(folder) as registry, pytest.MonkeyPatch.context() as patch:
        patch.setenv("BUILD_IMAGES_HOME", str(folder))
        command = [sys.executable, "-m", "builder", *cell, "--push", registry.repository(), "--json"]
        done = subprocess.run(command, stdout=subprocess.PIPE)
        records = evidence.stored(engine.find_image(engine.connect(), real_image).identity)
        (preflight,) = (record for record in records if record.level == "preflight")
        (outcome,) = json.loads(done.stdout)
        return SimpleNamespace(code=done.returncode, outcome=outcome, preflight=preflight, pushed=registry.tags())
