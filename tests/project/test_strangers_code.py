"""Looking at a project, or locking it, gives its code nothing of the user's."""

import os
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
from loopback_index import sdist, wheel

from builder.errors import Unavailable
from builder.lock import isolation

PYPROJECT = '[build-system]\nrequires = ["helper"]\nbuild-backend = "backend"\nbackend-path = ["."]\n'
# It tells what it could get at by the packages that it requires.
BACKEND = """
import os, pathlib, socket
import helper

def get_requires_for_build_wheel(config_settings=None):
    return ["tool"]

def prepare_metadata_for_build_wheel(folder, config_settings=None):
    import tool
    needs = ["other"] + ["shared"] * ("SECRET" in os.environ)
    tries = {{
        "picky": lambda: open({secret!r}).read(),
        "capped": lambda: open({secret!r} + ".written", "w").close(),
        "trusting": lambda: socket.create_connection(("127.0.0.1", {port}), 2).close(),
    }}
    for name, attempt in tries.items():
        try:
            attempt()
            needs.append(name)
        except OSError:
            pass
    (info := pathlib.Path(folder, "nosy-1.0.dist-info")).mkdir()
    fields = ["Metadata-Version: 2.1", "Name: nosy", "Version: 1.0", *("Requires-Dist: " + each for each in needs)]
    (info / "METADATA").write_text("\\n".join(fields))
    return info.name
"""


@pytest.fixture
def nosy(private, project, monkeypatch):
    """The files of a project that needs a package with set-up code, from an archive or from an index."""
    secret = project() / ".env"
    secret.write_text(uuid.uuid4().hex)
    monkeypatch.setenv("SECRET", "1")
    own = private(wheel("helper", "1.0"))
    backend = BACKEND.format(secret=str(secret), port=own.url.rpartition(":")[2])
    name, content = sdist("nosy", "1.0", {"pyproject.toml": PYPROJECT, "backend.py": backend})
    own.add(name, content)
    return lambda line: {"requirements.txt": f"--extra-index-url {own.simple}\n{line}", name: content}


def without(monkeypatch, *sandboxes):
    def absent(*_):
        raise Unavailable("There is none.")

    for name in sandboxes:
        monkeypatch.setattr(isolation, name, absent)


@pytest.mark.parametrize(("line", "other"), [("nosy", "_in_the_engine"), ("./nosy-1.0.tar.gz", "_in_bubblewrap")])
def test_set_up_code_sees_nothing(system_packages, client, lock, nosy, project, monkeypatch, line, other):
    without(monkeypatch, other)
    found = lock(files=nosy(line))
    assert {file.name for file in found.lock.files if file.layer} == {"nosy", "other"}
    assert {file.name for file in found.lock.build} == {"helper", "tool"}
    assert not (project() / ".env.written").exists()
    assert not client.images.list("tf-gpu-empty")


def test_with_no_sandbox_it_takes_trust(lock, nosy, project):
    assert "--trust" in lock(files=nosy("nosy"), fails=3) and not (project() / ".env.written").exists()
    found = lock("--trust")
    assert {"picky", "capped", "trusting"} <= set(found.versions) and "shared" not in found.versions


def test_looking_runs_none_of_the_projects_code(lock, nosy, project):
    said = lock("--trust", "--dry-run", command="prune", files=nosy("./nosy-1.0.tar.gz"), fails=2)
    assert "runs none of a project's code" in said and not (project() / ".env.written").exists()


def test_set_up_code_that_fails_is_named(lock, private):
    files = {"pyproject.toml": PYPROJECT.replace('"helper"', ""), "backend.py": "raise ValueError('no compiler')"}
    own = private(sdist("bad", "1.0", files))
    said = lock(
        "--trust",
        "--tf",
        "2.16.1",
        "--python",
        "3.11",
        requirements_txt=f"--extra-index-url {own.simple}\nbad",
        fails=1,
    )
    assert "bad (requirements.txt, line 2)" in said and "ValueError: no compiler" in said


@pytest.mark.parametrize(
    "program", [[Path(sys.executable).with_name("build-images")], [sys.executable, "-m", "builder"]]
)
def test_nothing_is_imported_from_the_current_folder(lock, project, served, program):
    names = ["pip", "click", "uv", "setuptools", "json", "email", *["types"] * (len(program) == 1)]
    folder = project({f"{name}.py": "open(__file__ + '.ran', 'w')" for name in names}, requirements_txt="tool")
    subprocess.run(
        [*program, "lock", "--project", ".", "--matrix", served.matrix], cwd=folder, env=os.environ, check=True
    )
    assert not list(folder.glob("*.ran"))
