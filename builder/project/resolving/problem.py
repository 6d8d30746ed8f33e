"""One try at a user's packages on one cell, and the day that the unpinned ones are taken from."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import cached_property

from packaging.version import Version

from builder.lock.model import File
from builder.lock.resolver import Solver, floors, lines_of, versions_of
from builder.lock.resolver.question import Question, Solution, Unsolvable
from builder.matrix.companions import ALIASES, ALWAYS_CURRENT, ONLY_AS_WHEELS, SETTLING
from builder.matrix.model import Cell
from builder.matrix.wishes import Line, Unmet
from builder.project.reading.lines import unpinned

# These take names away in minor releases: Jinja2 2.11 imports with MarkupSafe 2.0, and not with 2.1.
_BREAK_IN_MINORS = ("markupsafe", "werkzeug")

Pins = dict[str, str]


@dataclass(frozen=True, kw_only=True)
class Problem:
    solver: Solver
    cell: Cell  # that is built on
    image: Sequence[File]  # its packages
    installed: Sequence[File]  # those of them that must stay, at the same version if they can
    bounds: Sequence[str]  # what its TensorFlow needs
    packages: Sequence[Line]
    constraints: Sequence[Line] = ()
    overrides: Sequence[Line] = ()
    kept: Sequence[File] = ()  # by an earlier lock
    lacking: Sequence[Line] = ()  # pins that no index has, which are among the packages without their versions
    left_out: Sequence[Unmet] = ()

    @property
    def lines(self) -> list[Line]:
        return [*self.packages, *self.constraints, *self.overrides]

    def only(self, lines: Collection[Line]) -> "Problem":
        """The same, with these of its lines. The others still say where their packages come from."""
        chosen = set(lines)
        others = [unpinned(line) for line in self.packages if line not in chosen and (line.source or line.address)]
        rest = self.loosened([line for line in self.constraints if line not in chosen])
        return replace(
            rest, packages=[each for each in self.packages if each in chosen], constraints=[*rest.constraints, *others]
        )

    def loosened(self, lines: Collection[Line]) -> "Problem":
        chosen = set(lines)

        def without(listed: Sequence[Line]) -> list[Line]:
            return [unpinned(line) if line in chosen else line for line in listed]

        return replace(
            self,
            packages=without(self.packages),
            constraints=without(self.constraints),
            overrides=without(self.overrides),
        )

    def question(self) -> Question:
        return self._question

    def attempt(
        self, *, prefer: Pins | None = None, versions: Mapping[str, Collection[Version]] | None = None
    ) -> Solution:
        """With versions of any age. Raises Unsolvable."""
        if prefer is None and not versions:
            return self._attempt
        return self.solver.solve(replace(self._question, prefer=self._held | (prefer or {}), versions=versions or {}))

    def solve(self) -> Solution:
        """Each package is of TensorFlow's time, or else of the time of the pin that needs a newer one."""
        self.attempt()
        start = self.cell.release.date + SETTLING
        # The image's later packages would push back whatever has an upper bound on one of them. So they come second.
        later = {file.name: file.version for file in self.installed if self._is_later(file, start)}
        found = replace(self, installed=[file for file in self.installed if file.name not in later])._dated(start)
        if not later:
            return found
        pins, kept = versions_of(found), {file.name for file in self.kept}
        chosen = {
            name: version
            for name, version in pins.items()
            if name not in later or name in kept or Version(version) > Version(later[name])
        }
        try:
            # A package seldom declares that a later major of what it uses will break it.
            leaps = {name for name in later if name not in chosen and _may_break(name, pins.get(name), later[name])}
            stay = {name: pins[name] for name in leaps & self._used(pins, later)} if leaps else {}
            bounds = [*self.bounds, *floors(chosen), *(f"{name}=={pin}" for name, pin in stay.items())]
            return replace(self, bounds=bounds)._earliest(start, self._held | chosen | stay)
        except Unsolvable:
            return self._dated(start)

    def brought_by(self, roots: Sequence[Line], pins: Pins, passing_over: Collection[str] = ()) -> set[str]:
        """What these lines bring in, other than by way of TensorFlow."""
        question = replace(self, installed=(), packages=roots, constraints=self.only(roots).constraints)._question
        excluded = question.excluded | {*passing_over, *ALIASES}
        return set(self.solver.solve(replace(question, prefer=pins, excluded=excluded))) if roots else set()

    @cached_property
    def _attempt(self) -> Solution:
        return self.solver.solve(self._question)

    @cached_property
    def _question(self) -> Question:
        wishes, have = self.solver.index.wishes, {file.name: file for file in self.image}
        return Question(
            python=self.cell.python,
            requirements=[*self.packages, *(Line(text=file.name) for file in self.installed)],
            constraints=[*self.constraints, *lines_of(self.bounds)],
            overrides=self.overrides,
            # A stranger may have given the name of one of the user's own packages to a public one.
            excluded=frozenset({*wishes.own, *wishes.values("exclude")} - have.keys()),
            installed=self.image,
            tensorflow=have.get(self.cell.release.package),
            prefer=self._held,
            wheels_only=frozenset(name for name in ONLY_AS_WHEELS if not wishes.says("no-binary", name)),
        )

    @property
    def _held(self) -> Pins:
        return {file.name: file.version for file in [*self.installed, *self.kept] if file.source == "pypi"}

    def _used(self, pins: Pins, later: Pins) -> set[str]:
        """What the user's packages bring in, other than by way of what is tied to TensorFlow."""
        have = {file.name: file.version for file in self.installed}

        def differs(line: Line) -> bool:
            return line.name not in have or not line.requirement.specifier.contains(have[line.name], True)

        roots = [line for line in self.packages if differs(line)]
        roots += [line for line in self.constraints if line.name in have and differs(line)]
        return self.brought_by(
            roots, pins, {name for name in have if name not in later and pins.get(name) == have[name]}
        )

    def _is_later(self, file: File, day: date) -> bool:
        return (self._first_upload(Line(text=f"{file.name}=={file.version}")) or day) > day

    def _dated(self, start: date) -> Solution:
        # A constraint on what is not installed has no say.
        lines = [line for line in [*self.packages, *self.constraints] if line.name in self._attempt]
        born = {line: self._first_upload(line) or start for line in lines}
        held = self._held
        if late := [day for day in born.values() if day > start]:
            early = self.only([line for line, day in born.items() if day <= start])
            held, start = versions_of(early._earliest(start, held)) | held, max(late) + SETTLING
        return self._earliest(start, held)

    def _first_upload(self, line: Line) -> date | None:
        shelf = self.solver.shelf
        offers = self.solver.offers(self._question, line.name).values()
        offers = [offer for offer in offers if offer.uploaded and shelf.meets(offer, line)]  # type: ignore[assignment]
        wheels = [offer for offer in offers if not offer.is_source]
        return min((offer.uploaded for offer in wheels or offers if offer.uploaded), default=None)

    def _earliest(self, start: date, held: Pins) -> Solution:
        """Tries later and later days, and last of all no day."""
        question = replace(self._question, prefer=held)
        days = [start + timedelta(days=90 * step) for step in (0, 1, 2, 4, 8, 16)]
        for day in (day for day in days if day < date.today()):
            try:
                return self.solver.solve_with_wheels(replace(question, day=day), may_compile=True)
            except Unsolvable:
                continue
        return self.solver.solve_with_wheels(question, may_compile=True)


def _may_break(name: str, old: str | None, new: str) -> bool:
    """Whether what was written for the `old` version may fail with the `new`."""
    if not old or name in ALWAYS_CURRENT:
        return False
    numbers = 2 if name in _BREAK_IN_MINORS else 1
    return Version(old).release[:numbers] != Version(new).release[:numbers]
