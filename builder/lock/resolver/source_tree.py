"""What a source archive says of itself, read without running it."""

import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import msgspec
import tomli
from packaging.metadata import parse_email
from packaging.requirements import InvalidRequirement, Requirement

from builder.errors import Failed

_READ = ("PKG-INFO", "pyproject.toml", "setup.py")
_LIMIT = 4 * 2**20
_SETUP_REQUIRES = re.compile(r"setup_requires\s*=\s*[\[(]([^\])]*)")


class BuildSystem(msgspec.Struct, rename="kebab"):
    requires: list[str] = msgspec.field(default_factory=lambda: ["setuptools>=40.8.0"])
    build_backend: str = "setuptools.build_meta:__legacy__"
    backend_path: list[str] = []


class _Project(msgspec.Struct, rename="kebab"):
    name: str = ""
    version: str = ""
    requires_python: str = ""
    dependencies: list[str] = []
    optional_dependencies: dict[str, list[str]] = {}
    dynamic: list[str] = []


class _Pyproject(msgspec.Struct, rename="kebab"):
    build_system: BuildSystem = msgspec.field(default_factory=BuildSystem)
    project: _Project = msgspec.field(default_factory=_Project)
    tool: dict[str, Any] = {}


@dataclass(frozen=True, kw_only=True)
class SourceTree:
    texts: dict[str, str]
    pyproject: _Pyproject
    compiled: bool

    @property
    def tools(self) -> list[str]:
        """What building it takes, as far as that is written out."""
        listed = " ".join(_SETUP_REQUIRES.findall(self.texts.get("setup.py", "")))
        return [*self.pyproject.build_system.requires, *re.findall(r"""["']([^"']+)["']""", listed)]

    def declared(self) -> str | None:
        """Its metadata, where the standards promise that a build would give the same."""
        fields = parse_email(self.texts.get("PKG-INFO", ""))[0]
        computed = {each.lower() for each in fields.get("dynamic", ())} & {"requires-dist", "provides-extra"}
        if fields.get("metadata_version", "") >= "2.2" and not computed:
            return self.texts["PKG-INFO"]
        project = self.pyproject.project
        computed = set(project.dynamic) & {"dependencies", "optional-dependencies", "requires-python"}
        if not (project.name and project.version) or computed or "poetry" in self.pyproject.tool:
            return None
        try:
            needs = [*map(Requirement, project.dependencies)]
            for extra, texts in project.optional_dependencies.items():
                for each in map(Requirement, texts):
                    marker, each.marker = f"({each.marker}) and " if each.marker else "", None
                    needs.append(Requirement(f"{each} ; {marker}extra == '{extra}'"))
        except InvalidRequirement:
            return None
        lines = [f"Name: {project.name}", f"Version: {project.version}", f"Requires-Python: {project.requires_python}"]
        lines += [f"Provides-Extra: {extra}" for extra in project.optional_dependencies]
        return "\n".join([*lines, *(f"Requires-Dist: {each}" for each in needs)])


def read(archive: Path, filename: str) -> SourceTree:
    texts, compiled = {}, False
    try:
        for name, opener in _members(archive):
            below_top = name.removeprefix("./").partition("/")[2]
            compiled |= name.endswith((".c", ".cc", ".cpp", ".cxx", ".pyx"))
            if below_top in _READ and (member := opener()):
                texts[below_top] = member.read(_LIMIT).decode("utf-8-sig", errors="replace")
        pyproject = msgspec.convert(tomli.loads(texts.get("pyproject.toml", "")), _Pyproject)
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, ValueError, RecursionError) as error:
        raise Failed(f"{filename} is not a sound source archive ({error}). Pin another version.") from error
    return SourceTree(texts=texts, pyproject=pyproject, compiled=compiled)


def _members(archive: Path) -> Iterator[tuple[str, Callable[[], IO[bytes] | None]]]:
    if tarfile.is_tarfile(archive):
        with tarfile.open(archive) as tar:
            yield from ((entry.name, partial(tar.extractfile, entry)) for entry in tar if entry.isfile())
    else:
        with zipfile.ZipFile(archive) as packed:
            yield from ((name, partial(packed.open, name)) for name in packed.namelist())
