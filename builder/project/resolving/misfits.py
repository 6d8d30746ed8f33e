"""The lines that are seen not to suit a cell, from the names of their files alone."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from builder.lock.sources.links import Link, usable
from builder.matrix import companions
from builder.matrix.model import Cell
from builder.matrix.wishes import Line
from builder.project.reading.lines import exact_pin


@dataclass(frozen=True)
class Misfit:
    line: Line
    why: str
    compiles: bool = False  # it can still be built from source


def admits(line: Line, link: Link) -> bool:
    return bool(link.version and line.requirement.specifier.contains(link.version, prereleases=True))


def by_name(bounds: Sequence[str]) -> dict[str, SpecifierSet]:
    found: defaultdict[str, SpecifierSet] = defaultdict(SpecifierSet)
    for bound in map(Requirement, bounds):
        found[bound.name] &= bound.specifier
    return dict(found)


def for_python(links: Sequence[Link], line: Line, python: str) -> Misfit | None:
    """`links` are the files of the versions that the line admits."""
    fitting = usable(links, python)
    if fitting and fitting[0].is_wheel:
        return None
    source = bool(fitting) and line.name not in companions.ONLY_AS_WHEELS
    # A version that is older than this Python seldom compiles for it. A package that never had wheels may.
    outgrown = exact_pin(line) and any("manylinux" in link.filename for link in links)
    return Misfit(line, f"it has no wheel for Python {python}", source) if outgrown or not source else None


def for_tensorflow(links: Sequence[Link], line: Line, cell: Cell, bounds: Mapping[str, SpecifierSet]) -> Misfit | None:
    release = cell.release
    if why := companions.outlived(line.name, release.tf):
        return Misfit(line, why)
    versions = {link.version for link in links if link.version}
    in_step = any(f"{each}.".startswith(f"{release.minor}.") and not each.is_prerelease for each in versions)
    if line.name in companions.IN_STEP and not (exact_pin(line) or in_step):
        return Misfit(line, f"it has no release for TensorFlow {release.minor}")
    needed = bounds.get(line.name)
    if needed and line.requirement.specifier and not any(needed.contains(each, prereleases=True) for each in versions):
        return Misfit(line, f"TensorFlow {release.tf} needs {line.name}{needed}")
    return None
