"""Real cells, exported and built by the classic builder from the user's own index. Each needs about 15 GB."""

import shutil
import subprocess
import sys

import pytest
from exported import docker_build, files_of, settings
from real_engines import podman
from user import USER_ENV

pytestmark = pytest.mark.heavy
# For an engine that cannot reach the index: EXPORT_OPTIONS="--include-files all"
OPTIONS = USER_ENV.get("EXPORT_OPTIONS", "").split()


def build_images(*args, **env):
    subprocess.run([sys.executable, "-m", "builder", *map(str, args)], env=USER_ENV | env, check=True)


@pytest.fixture(params=["2.16.1-cuda12.3-cudnn8.9-py3.11", "2.10.1-cuda11.2-cudnn8.1-py3.10", "project"])
def selectors(request, tmp_path_factory):
    if request.param != "project":
        return "--tag", request.param
    # With a library from conda-forge, a wheel, and a package that has only its source.
    folder = tmp_path_factory.mktemp("project")
    (folder / "requirements.txt").write_text("tensorflow==2.16.1\npython-magic\ndocopt\n")
    return "--project", str(folder)


def test_an_export_is_the_builders_own_image_and_passes_preflight(
    client, build_real, standin_base, tmp_path, selectors
):
    own = build_real(*selectors)
    build_images("export", *selectors, "--base-image", standin_base, "--output", tmp_path, *OPTIONS)
    with docker_build(tmp_path) as done:
        assert done.returncode == 0, done.stdout
        assert not files_of(done.image) ^ files_of(own)
        assert settings(client, done.image) == settings(client, own)
        build_images("test", done.image, "--level", "preflight")


def test_podman_builds_one_too(client, real_image, standin_base, system_packages, tmp_path_factory, tmp_path):
    # Podman's host has no network.
    options = ("--base-image", standin_base, "--include-files", "all")
    build_images("export", "--tf", "2.16.1", "--python", "3.11", *options, "--output", tmp_path)
    with podman(tmp_path_factory.mktemp("podman")) as host:
        host.load(client, standin_base)
        host.run("podman", "build", "--layers=false", "--network", "host", "--tag", "localhost/exported", tmp_path)
        assert not files_of("localhost/exported", host.address) ^ files_of(real_image)
        build_images("test", "localhost/exported", "--level", "preflight", DOCKER_HOST=host.address)
    shutil.rmtree(tmp_path)
