"""Whether an image's TensorFlow is the very one that a user's lines name."""

import re
from collections.abc import Sequence
from dataclasses import replace

from builder.matrix.model import Cell
from builder.matrix.wishes import Line, Unmet
from builder.project.resolving.problem import Problem


def unmet(problem: Problem, lines: Sequence[Line]) -> list[Unmet]:
    """TensorFlow's packagings for other systems mean the image's. Its own name means that very file."""
    shelf, release, found = problem.solver.shelf, problem.cell.release, []
    offer = next(iter(shelf.offers(problem.question(), release.package).values()))
    for line in (line for line in lines if line.name in ("tensorflow", release.package) and not _is_a_repeat(line)):
        places = shelf.places(line.name, [line], offer.file) if line.name == release.package else {}
        same = [link for links in places.values() for link in links if link.filename == offer.filename]
        if not shelf.meets(offer, replace(line, hashes=())):
            why = "an image has only TensorFlow's own releases"
        elif line.name != release.package:
            continue
        elif line.hashes:
            if shelf.meets(offer, line):
                continue
            why = f"the image's file of it, {offer.filename}, has no hash that is given there"
        elif (
            (places or line.source)
            and offer.file
            and offer.file.sha256 not in map(problem.solver.reader.sha256_of, same)
        ):
            why = f"it is meant to come from {next(iter(places), line.source)}, which lacks the image's own file of it"
        else:
            continue
        found.append(Unmet(line=line, why=why, instead=f"takes {release.tf}"))
    return found


def notes(lines: Sequence[Line], cell: Cell) -> list[str]:
    return [
        f"{line} means the image's {cell.release.package} {cell.release.tf}."
        for line in lines
        if line.requirement.specifier and (line.name != cell.release.package or _is_a_repeat(line))
    ]


def _is_a_repeat(line: Line) -> bool:
    """A post-release differs from its release in metadata alone."""
    return any(re.fullmatch(r"==[\d.]+post\d+", str(each)) for each in line.requirement.specifier)
