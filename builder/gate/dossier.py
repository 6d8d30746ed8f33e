"""A dossier is any collection of evidence. This machine keeps one for each image."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from builder import gate
from builder.checks import evidence
from builder.checks.evidence import Evidence, Subject
from builder.containers.image import Image
from builder.gate import decisions, placing
from builder.gate.decisions import Decision
from builder.gate.placing import Judged
from builder.matrix.model import Cell
from builder.system import paths
from builder.system.files import read_limited, write_atomic

_DECISION = ".decision"


@dataclass(frozen=True)
class Doubt:
    """Something that could not be read or placed, and may be a failure."""

    text: str
    # What it says of its image. What says nothing may concern any.
    about: Subject = field(default_factory=Subject)


@dataclass(frozen=True, kw_only=True)
class Dossier:
    records: tuple[Evidence, ...] = ()
    decisions: tuple[Decision, ...] = ()
    doubts: tuple[Doubt, ...] = ()

    def __add__(self, other: "Dossier") -> "Dossier":
        return Dossier(
            records=self.records + other.records,
            decisions=self.decisions + other.decisions,
            doubts=self.doubts + other.doubts,
        )

    def judge(self, image: Judged, cell: Cell | None, now: datetime | None = None) -> gate.Verdict:
        return gate.judge(
            self.records,
            identity=image.identity,
            cell=cell,
            digest=image.digest,
            labels=image.labels,
            decisions=self.decisions,
            doubts=(doubt.text for doubt in self.doubts if image.may_be(doubt.about)),
            now=now,
            own=image.own,
        )


def local(identity: str) -> Dossier:
    records, doubts = evidence.read_folder(identity, ".json", evidence.read)
    decided, more = evidence.read_folder(identity, _DECISION, _read_decision)
    # What lies in the image's folder and names no other image may count against it.
    placed = (placing.bound(each, identity) if each.failures and not each.image.identity else each for each in records)
    return Dossier(
        records=tuple(placing.without_digest(each) if each.image.identity else each for each in placed),
        decisions=tuple(decided),
        doubts=tuple(map(Doubt, [*doubts, *more])),
    )


def verdict_here(image: Image, cell: Cell | None) -> gate.Verdict:
    return local(image.identity).judge(Judged(identity=image.identity, labels=image.labels), cell)


def keep(identity: str, records: Iterable[Evidence] = (), decided: Iterable[Decision] = ()) -> None:
    """Adds what this machine lacks."""
    here = local(identity)
    # The decisions come first, then the failures: an interruption must not leave a pass without what limits it.
    for decision in set(decided) - set(here.decisions):
        name = f"{decision.kind}-{decision.key[:12]}{_DECISION}"
        write_atomic(evidence.folder(identity) / name, decisions.encode(decision))
    present = {record.key for record in here.records if record.image.identity == identity}
    for record in evidence.limits_first(records):
        if record.key not in present:
            evidence.store(record, identity)


def note_digest(digest: str, identity: str) -> None:
    """So that evidence that names only this digest can be placed, whichever registry is asked."""
    if identity_of(digest) != identity:
        write_atomic(_note(digest), identity)


def identity_of(digest: str) -> str | None:
    note = _note(digest)
    return found if note.is_file() and evidence.is_digest(found := note.read_text(errors="replace")) else None


def _note(digest: str) -> Path:
    return paths.data_dir() / "digests-1" / digest.removeprefix("sha256:")


def _read_decision(path: Path) -> Decision:
    return decisions.decode(read_limited(path, evidence.SIZE_LIMIT), str(path))
