"""What a TensorFlow wheel says about itself, read without downloading it."""

import base64
import csv
import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from zipfile import ZipFile

from packaging.metadata import parse_email
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from builder.errors import Failed
from builder.lock.markers import applies
from builder.lock.model import File, Member
from builder.lock.sources.index import Index
from builder.lock.sources.links import Link, best_wheel
from builder.matrix.companions import FRAGILE
from builder.matrix.model import Release

_LARGE = 2**20
_LIBRARY = re.compile(r"tensorflow(_core)?(/\w[\w.+-]*)+\.so(\.\d+)*")
_HEADERS = re.compile(r"tensorflow(_core)?/include(/\w[\w.+-]*)*")
_WORTH_A_LAYER = 100 * 2**20


def wheel_link(index: Index, release: Release, python: str) -> Link:
    link = best_wheel(index.release(release.package, release.tf), python)
    if link is None:
        raise Failed(f"The index has no {release.package} {release.tf} wheel for Python {python}. Correct the matrix.")
    return link


def dist_info(wheel: ZipFile, name: str) -> str:
    return wheel.read(next(p for p in wheel.namelist() if re.fullmatch(rf"[^/]+\.dist-info/{name}", p))).decode()


def shared_members(index: Index, release: Release) -> list[Member]:
    """The large libraries and folders of headers that are the same in the wheel of every Python."""

    def large(python: str) -> set[Member]:
        with index.open_wheel(wheel_link(index, release, python)) as wheel:
            return _large_members(dist_info(wheel, "RECORD"))

    if len(release.pythons) < 2:
        return []
    with ThreadPoolExecutor(4) as pool:
        common = set.intersection(*pool.map(large, release.pythons))
    if sum(member.size for member in common if _LIBRARY.fullmatch(member.path)) < _WORTH_A_LAYER:
        return []
    outermost = [each for each in common if not any(each.path.startswith(f"{other.path}/") for other in common)]
    return sorted(outermost, key=lambda member: member.path)


def _large_members(record: str) -> set[Member]:
    """A folder's hash is that of the lines that `sha256sum` prints for its files, in the order of their paths."""
    members = []
    folders: defaultdict[str, list[tuple[str, int]]] = defaultdict(list)
    for path, digest, size in sorted(row for row in csv.reader(record.splitlines()) if row and row[2]):
        sha256 = base64.urlsafe_b64decode(digest.removeprefix("sha256=") + "=").hex()
        if _LIBRARY.fullmatch(path):
            members.append(Member(path=path, sha256=sha256, size=int(size)))
        for slash in re.finditer("/", path):
            folders[path[: slash.start()]].append((f"{sha256}  {path}\n", int(size)))
    for folder, files in folders.items():
        if _HEADERS.fullmatch(folder):
            listing = hashlib.sha256("".join(line for line, _ in files).encode())
            members.append(Member(path=folder, sha256=listing.hexdigest(), size=sum(size for _, size in files)))
    return {member for member in members if member.size >= _LARGE}


def requirements(index: Index, release: Release, python: str) -> list[Requirement]:
    with index.open_wheel(wheel_link(index, release, python)) as wheel:
        declared = parse_email(dist_info(wheel, "METADATA"))[0].get("requires_dist", [])
    return [requirement for requirement in map(Requirement, declared) if applies(requirement, python)]


def constraints(index: Index, release: Release, python: str, files: Sequence[File], asked: Iterable[str]) -> list[str]:
    """What a later `pip install` must respect: this TensorFlow, its declared ranges, and the fragile majors."""
    # The other packagings of TensorFlow would overwrite its files.
    lines = [f"{name}=={release.tf if name == release.package else 0}" for name in ("tensorflow", "tensorflow-gpu")]
    lines += ["tensorflow-cpu==0"]
    for requirement in [*requirements(index, release, python), *map(Requirement, asked)]:
        if requirement.specifier and applies(requirement, python):
            lines.append(f"{canonicalize_name(requirement.name)}{requirement.specifier}")
    lines += [f"{file.name}<{Version(file.version).major + 1}" for file in files if file.name in FRAGILE]
    return sorted(set(lines))
