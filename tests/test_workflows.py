"""What the linters cannot know of the workflows and their login script."""

import os
import re
import shlex
import subprocess
from fnmatch import fnmatch
from pathlib import Path

import pytest
import yaml

from builder import cli

ROOT = Path(__file__).resolve().parent.parent


@pytest.mark.parametrize(
    ("repository", "token", "host"),
    [
        ("ghcr.io/team/tf-gpu", "ghs_own", "ghcr.io"),
        ("team/tf-gpu", "secret", "docker.io"),
        ("localhost/tf-gpu", "secret", "localhost"),
        ("registry:5000/tf-gpu", "secret", "registry:5000"),
        ("registry.example.com/tf-gpu", "ghs_own", None),
    ],
)
def test_a_token_goes_only_to_its_registry(tmp_path, repository, token, host):
    (tmp_path / "docker").write_text('#!/bin/sh\necho "$2 $(cat)"\n')
    (tmp_path / "docker").chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "BUILD_IMAGES_REPO": repository, "REGISTRY_USER": "me"}
    done = subprocess.run([ROOT / "scripts/registry-login"], env=env | {"TOKEN": token}, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == ((0, f"{host} {token}\n") if host else (2, ""))


COMMANDS = [
    line.partition(">")[0]
    for path in sorted((ROOT / ".github/workflows").glob("*.yml"))
    for job in yaml.safe_load(path.read_text())["jobs"].values()
    for step in job["steps"]
    for line in re.findall(r"scripts/build-images ((?:\"[^\n]*\"|[^|&\n])*)", step.get("run", ""))
]


@pytest.mark.parametrize("line", COMMANDS)
def test_the_command_line_takes_what_the_workflows_run(line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "evidence").mkdir()
    words = shlex.split(re.sub(r'"\$(\(.*\)|\w+)"', "registry.example.com/value", line))
    name, *args = ["run", *words] if words[0].startswith("-") else words
    assert cli.build_images.get_command(None, name).make_context(name, args).params


def test_a_failure_reaches_the_registry_even_from_a_cancelled_run():
    jobs = yaml.safe_load((ROOT / ".github/workflows/release.yml").read_text())["jobs"]

    def step(job, action):
        return next(each for each in jobs[job]["steps"] if action in each.get("uses", ""))

    upload = step("test", "upload-artifact")
    assert upload["if"] == "always()"
    names = {status: upload["with"]["name"].replace("${{ job.status }}", status) for status in ("success", "failure")}
    for job, taken in (("publish", ["success", "failure"]), ("keep-failures", ["failure"])):
        pattern = step(job, "download-artifact")["with"]["pattern"]
        assert [status for status, name in names.items() if fnmatch(name, pattern)] == taken
