"""Runs in the sandbox, on Python 3.6 or later: asks a package's build backend, and prints its answer as JSON."""

import glob
import importlib
import json
import os
import shutil
import site
import sys
import tarfile
import tempfile
import zipfile
from typing import Any, Dict


def main(job: Dict[str, Any]) -> Dict[str, Any]:
    work = tempfile.mkdtemp()
    tree, out = os.path.join(work, "source"), os.path.join(work, "out")
    os.mkdir(out)
    if os.path.isdir(job["source"]):
        shutil.copytree(job["source"], tree, symlinks=True)
        os.chdir(os.path.join(tree, job["subdirectory"]))
    else:
        shutil.unpack_archive(job["source"], tree, "tar" if tarfile.is_tarfile(job["source"]) else "zip")
        tops = glob.glob(os.path.join(tree, "*"))
        os.chdir(tops[0] if len(tops) == 1 and os.path.isdir(tops[0]) else tree)
    sys.path[:1] = map(os.path.abspath, job["backend_path"])
    site.addsitedir(job["tools"])
    module, _, inner = job["backend"].partition(":")
    backend: Any = importlib.import_module(module)
    for name in filter(None, inner.split(".")):
        backend = getattr(backend, name)
    if job["ask_for_tools"] and hasattr(backend, "get_requires_for_build_wheel"):
        return {"tools": backend.get_requires_for_build_wheel()}
    if hasattr(backend, "prepare_metadata_for_build_wheel"):
        with open(os.path.join(out, backend.prepare_metadata_for_build_wheel(out), "METADATA"), "rb") as file:
            return {"metadata": file.read().decode(errors="replace")}
    with zipfile.ZipFile(os.path.join(out, backend.build_wheel(out))) as wheel:
        path = next(each for each in wheel.namelist() if each.endswith(".dist-info/METADATA"))
        return {"metadata": wheel.read(path).decode(errors="replace")}


if __name__ == "__main__":
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what the package prints
    json.dump(main(json.loads(sys.argv.pop())), answer)
    answer.close()
