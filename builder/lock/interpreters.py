"""The images' Pythons, on this machine. A source package says what it needs only when it is run on one."""

import io
import shutil
import subprocess
import sys
import tarfile
import tempfile
from contextlib import closing, suppress
from pathlib import Path
from typing import BinaryIO

from builder.errors import Error, Failed
from builder.lock import model
from builder.lock.fetch import Fetcher
from builder.lock.sources import Sources
from builder.system import mutex, paths
from builder.system.files import write_atomic


def interpreter(python: str) -> Path:
    """Our own stands in where that one cannot be had."""
    with suppress(Error, OSError, subprocess.CalledProcessError):
        return (_installed(python) / "bin/python").resolve()
    return Path(sys.executable if sys.prefix == sys.base_prefix else vars(sys)["_base_executable"]).resolve()


def folders_of(program: Path) -> list[Path]:
    """What a Python needs to run. A conda installation keeps its user's settings beside these."""
    return [program, *(program.parent.parent / name for name in ("include", "lib", "lib64"))]


def micromamba_program(package: BinaryIO) -> BinaryIO:
    with package, tarfile.open(fileobj=package, mode="r|bz2") as archive:
        for member in archive:
            if member.name == "bin/micromamba" and (program := archive.extractfile(member)):
                return io.BytesIO(program.read())
    raise Failed("The locked micromamba package holds no bin/micromamba. Restore images/locks/tools.json.")


def _installed(python: str) -> Path:
    folder = paths.cache_dir() / "pythons" / python
    with mutex.exclusive(f"python{python}"):
        if (folder / "complete").exists():
            return folder
        shutil.rmtree(folder, ignore_errors=True)
        tools, lock = (model.read(paths.SHIPPED / f"images/locks/{name}.json") for name in ("tools", f"python{python}"))
        with closing(Fetcher(Sources())) as fetcher, tempfile.TemporaryDirectory(dir=paths.cache_dir()) as scratch:
            archives = [Path(scratch, file.basename) for file in lock.files]
            for archive, download in zip(archives, fetcher.start(lock.files), strict=True):
                shutil.copyfile(download.result(), archive)
            program = Path(scratch, "micromamba")
            write_atomic(program, micromamba_program(fetcher.open(tools.files[0])).read(), mode=0o777)
            command: list[str | Path] = [
                program,
                "create",
                "--offline",
                "--yes",
                "--root-prefix",
                f"{scratch}/root",
                "--prefix",
                folder,
            ]
            subprocess.run([*command, *archives], env={"HOME": scratch}, check=True, capture_output=True)
        (folder / "complete").touch()
    return folder
