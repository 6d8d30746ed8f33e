"""Evidence that the user brings from elsewhere. What cannot be read or placed stops the cells that it may concern."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from builder.checks import dossier, evidence, gate, placing, runs
from builder.checks.dossier import Dossier
from builder.checks.evidence import Evidence, Subject
from builder.checks.placing import Target
from builder.containers import labels
from builder.containers.registry import images
from builder.containers.registry.client import Registry
from builder.containers.registry.images import RemoteImage
from builder.errors import BadInput, Failed
from builder.matrix.model import Cell
from builder.publish import tags
from builder.system.files import decode

_MOST_FILES = 100_000
_FIELD = re.compile(r'"(identity|digest|tag|build)"\s*:\s*"([\w:.-]{1,200})"')


@dataclass(frozen=True, kw_only=True)
class Doubt:
    text: str
    # As much as can be made out of its image.
    about: Subject
    # The plain cell that its path names, which counts where its content names none.
    cell: str | None = None

    def may_concern(self, image: Target) -> bool:
        if self.cell and not (self.about.tag or self.about.build or image.is_named_by(self.about)):
            return f"{image.labels.get(labels.TAG)}-".startswith(f"{self.cell}-")
        return image.may_be(self.about)


@dataclass(frozen=True, kw_only=True)
class Given:
    records: tuple[Evidence, ...] = ()
    doubts: tuple[Doubt, ...] = ()
    # The images in the registry that its failures name.
    failed: tuple[RemoteImage, ...] = ()

    def about(self, image: Target) -> Dossier:
        return Dossier(
            records=tuple(_under_any_digest(record, image.identity) for record in self.records),
            doubts=tuple(doubt.text for doubt in self.doubts if doubt.may_concern(image)),
        )


def gather(paths: Iterable[Path]) -> tuple[dict[str, Evidence], list[Doubt]]:
    """The records by their files, and all that could not be read."""
    records, doubts = {}, []
    for path in paths:
        found = list(_files(path)) if os.path.isdir(path) else [(path, None)]
        for file, problem in found or [(path, f"{path} holds no *.json file. Put the jobs' evidence there.")]:
            try:
                if problem is None:
                    records[str(file)] = evidence.read(file, pipe=file == path)
            except BadInput as error:
                problem = str(error)
            if problem:
                named = tags.parse_within(file.name if file == path else str(file.relative_to(path)))
                text = f"{problem} It may hold a failure: replace it, or take it away and test again."
                doubts.append(Doubt(text=text, about=_made_out(file), cell=named))
    return records, doubts


def place(registry: Registry, records: Mapping[str, Evidence], damaged: Iterable[Doubt] = ()) -> Given:
    """Finds the image of each failure, whichever cell it is of, and keeps the failure for it on this machine."""
    found: dict[str | None, RemoteImage | None] = {}

    def identify(subject: Subject) -> tuple[str | None, RemoteImage | None]:
        if not (subject.digest and evidence.is_digest(subject.digest)):
            return None, None
        if subject.digest not in found:
            found[subject.digest] = None
            with suppress(Failed):  # It is no image.
                found[subject.digest] = images.find(registry, subject.digest)
        image = found[subject.digest]
        return image.identity if image else dossier.identity_of(subject.digest), image

    def with_identity(subject: Subject) -> Subject:
        return replace(subject, identity=identify(subject)[0] or subject.identity)

    placed = []
    failed: dict[str, RemoteImage] = {}
    doubts = [Doubt(text=each.text, about=with_identity(each.about), cell=each.cell) for each in damaged]
    for source, record in records.items():
        if not runs.may_be_failure(record):
            placed.append(record)
            continue
        subject = record.image
        identity, image = identify(subject)
        why = None
        if subject.identity and not evidence.is_digest(subject.identity):
            why, subject = "its identity is damaged", replace(subject, identity=None)
        elif subject.identity and identity not in (None, subject.identity):
            why = f"its identity is not that of {subject.digest}"
        elif not subject.identity and image:
            why = Target(identity=image.identity, digest=image.digest, labels=image.labels).disagreement(subject)
        elif not (subject.identity or identity) and subject.digest:
            why = f"{registry.repository} has no image {subject.digest}"
        if (identity := subject.identity or identity) and (subject.identity or not why):
            placed.append(placing.bound(record, identity))
            failed |= {image.digest: image} if image and not why else {}
        if why or not identity:
            doubts.append(Doubt(text=gate.describe_unplaced(record, why, source), about=with_identity(subject)))

    by_image: dict[str, list[Evidence]] = {}
    for record in placed:
        if record.image.identity and runs.may_be_failure(record):
            by_image.setdefault(record.image.identity, []).append(record)
    for identity, failures in by_image.items():
        dossier.keep(identity, failures)
    return Given(records=tuple(placed), doubts=tuple(doubts), failed=tuple(failed.values()))


def of_records(registry: Registry, records: Iterable[Evidence]) -> Given:
    return place(registry, {f"Record {number}": record for number, record in enumerate(records, 1)})


def for_cell(records: Sequence[Evidence], cell: Cell, cells: Sequence[Cell]) -> list[Evidence]:
    """Leaves out the passes that belong to other cells, which would only lengthen a refusal."""
    others = {other.tag for other in cells} - {cell.tag}
    return [record for record in records if record.image.tag not in others or record.failures or record.extra_checks]


def _under_any_digest(record: Evidence, identity: str) -> Evidence:
    """The image may have had another digest in another repository."""
    subject = record.image
    if subject.digest and evidence.is_digest(subject.digest) and subject.identity in (None, identity):
        agrees = subject.reference.partition("@")[2] in ("", subject.digest)
        if agrees and dossier.identity_of(subject.digest) == identity:
            return placing.without_digest(placing.bound(record, identity))
    return record


def _files(top: Path) -> Iterator[tuple[Path, str | None]]:
    """Each file that may be a record, with the reason if it cannot be opened. Links are followed."""
    waiting, seen, count = [top], set(), 0
    while waiting:
        folder = waiting.pop()
        if (real := os.path.realpath(folder)) in seen:
            continue
        seen.add(real)
        try:
            entries = sorted(folder.iterdir())
        except OSError as error:
            yield folder, f"Cannot read the folder {folder}: {error.strerror}."
            continue
        if (count := count + len(entries)) > _MOST_FILES:
            raise BadInput(f"{top} holds over {_MOST_FILES:,} files. Give --evidence the folder of the records alone.")
        for path in entries:
            if os.path.isdir(path):
                waiting.append(path)
            elif not os.path.exists(path):
                yield path, f"Cannot read {path}: it is out of reach, or a link to nothing."
            elif ".json" in path.name.lower():
                yield path, None


def _made_out(file: Path) -> Subject:
    """A record names its image in its first lines, so one that was cut short usually still does."""
    with suppress(OSError):
        if file.is_file():
            with file.open("rb") as opened:
                fields = _FIELD.findall(decode(opened.read(evidence.SIZE_LIMIT), "replace"))
            # Several records in one file may be of any image.
            if len(said := dict(fields)) == len(set(fields)):
                tag, identity = said.get("tag"), said.get("identity")
                return Subject(
                    identity=identity if evidence.is_digest(identity) else None,
                    digest=said.get("digest"),
                    tag=tag if tags.parse(tag or "") else None,
                    build=said.get("build"),
                )
    return Subject()
