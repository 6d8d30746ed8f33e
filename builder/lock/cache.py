"""The download cache: one file per SHA-256, kept under a cap by dropping the least recently used."""

import hashlib
import os
import re
import shutil
import uuid
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import cast

from filelock import Timeout

from builder.errors import BadInput
from builder.system import paths
from builder.system.files import write_atomic
from builder.system.mutex import exclusive

_DEFAULT_GB = "20"
_LARGE = 4 * 2**20


def folder() -> Path:
    return paths.cache_dir() / "downloads"


def path(sha256: str) -> Path:
    return folder() / sha256


def cap() -> int:
    text = os.environ.get("BUILD_IMAGES_CACHE_GB") or _DEFAULT_GB
    if not re.fullmatch(r"\d{1,6}(\.\d+)?", text):
        raise BadInput(f"BUILD_IMAGES_CACHE_GB is {text!r}. Set it to a number of gigabytes, such as 20.")
    return int(float(text) * 10**9)


def trim(limit: int, keep: Collection[str] = ()) -> int:
    """Returns the bytes freed. A build holds its files open, so another run's trim cannot take them away."""
    entries = []
    for entry in folder().glob("[0-9a-f]" * 64):
        try:
            entries.append((entry.stat(), entry))
        except FileNotFoundError:
            continue
    total = before = sum(status.st_size for status, _ in entries)
    for status, entry in sorted(entries, key=lambda pair: pair[0].st_mtime):
        if total > limit and entry.name not in keep:
            entry.unlink(missing_ok=True)
            total -= status.st_size
    return before - total


def clear() -> int:
    """Returns the bytes of downloads freed."""
    for partial in folder().glob("*.part"):
        with suppress(Timeout), exclusive(partial.stem).acquire(timeout=0):
            partial.unlink(missing_ok=True)
    for name in ("hashes", "metadata", "pythons", "repodata", "uv"):
        shutil.rmtree(paths.cache_dir() / name, ignore_errors=True)
    return trim(0)


def keep(archive: Path) -> str:
    """Move a file into the cache. Returns its SHA-256."""
    sha256 = hash_of(archive).hexdigest()
    folder().mkdir(parents=True, exist_ok=True)
    shutil.move(archive, partial := folder() / f"{uuid.uuid4().hex}.tmp")
    partial.replace(path(sha256))
    return sha256


def sha256_of(path: Path) -> str:
    """Of a user's file, at every run. A large one is read again only when it has changed."""
    status = path.stat()
    if status.st_size < _LARGE:
        return hash_of(path).hexdigest()
    stamp = f"{status.st_dev}-{status.st_ino}-{status.st_size}-{status.st_ctime_ns}"
    if not (remembered := paths.cache_dir() / "hashes" / stamp).exists():
        write_atomic(remembered, hash_of(path).hexdigest())
    return remembered.read_text()


def hash_of(path: Path, algorithm: str = "sha256") -> "hashlib._Hash":
    digest = hashlib.new(algorithm)
    with path.open("rb") as file:
        while chunk := file.read(2**18):
            digest.update(chunk)
    return cast("hashlib._Hash", digest)
