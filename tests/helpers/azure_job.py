"""Runs a job's command here as Azure ML would: in a copy of its code, with copies of its inputs."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from yaml import safe_load


def command_of(job, brought, datastore):
    """With its places filled in. `brought` takes an input's path and name, and says where the node has it."""
    places = {f"inputs.{name}": brought(each["path"], name) for name, each in job.get("inputs", {}).items()}
    places |= {f"outputs.{name}": Path(datastore, name).absolute() for name in job["outputs"]}
    return re.sub(r"\$\{\{(.*?)\}\}", lambda found: str(places[found[1]]), job["command"])


def run(file, *, copied=False, **env):
    job = safe_load(file.read_text())
    with tempfile.TemporaryDirectory() as node:

        def brought(path, name):
            source = (file.parent / path).resolve()
            copy = shutil.copytree if source.is_dir() else shutil.copyfile
            return copy(source, Path(node, name)) if copied else source

        command = command_of(job, brought, "datastore")
        env = os.environ | job["environment_variables"] | {"TMPDIR": node} | env
        return subprocess.run(
            ["sh", "-c", command], cwd=brought(job["code"], "wd"), env=env, capture_output=True, text=True
        )
