"""Evidence that the user brings from elsewhere. Each failure in it is matched to its image, or becomes a doubt."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from builder import gate
from builder.checks import evidence
from builder.checks.evidence import Evidence, Subject
from builder.containers.registry import images
from builder.containers.registry.client import Registry
from builder.containers.registry.images import RemoteImage
from builder.errors import Failed
from builder.gate import dossier, files, placing, proof, rules
from builder.gate.dossier import Dossier, Doubt


def of_files(registry: Registry, paths: Iterable[Path]) -> tuple[Dossier, list[RemoteImage]]:
    """Also returns the images in the registry that its failures name."""
    records, decided, doubts = {}, [], []
    for found in files.read(paths):
        if isinstance(found, Doubt):
            doubts.append(found)
        elif isinstance(found[1], Evidence):
            records[found[0]] = found[1]
        else:
            decided.append(found[1])
    placed, failed = _place(registry, records)
    return Dossier(decisions=tuple(decided), doubts=tuple(doubts)) + placed, failed


def of_records(registry: Registry, records: Iterable[Evidence]) -> Dossier:
    return _place(registry, {f"Record {number}": record for number, record in enumerate(records, 1)})[0]


def _place(registry: Registry, records: Mapping[str, Evidence]) -> tuple[Dossier, list[RemoteImage]]:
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

    placed, doubts = [], []
    failed: dict[str, RemoteImage] = {}
    for source, record in records.items():
        if not rules.may_be_failure(record):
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
            why = proof.judged(image).disagreement(subject)
        elif not (subject.identity or identity) and subject.digest:
            why = f"{registry.repository} has no image {subject.digest}"
        if (identity := subject.identity or identity) and (subject.identity or not why):
            placed.append(placing.bound(record, identity))
            failed |= {image.digest: image} if image and not why else {}
        if why or not identity:
            about = replace(subject, identity=identify(subject)[0] or subject.identity)
            doubts.append(Doubt(gate.describe_unplaced(record, why, source), about))

    by_image: dict[str, list[Evidence]] = {}
    for record in placed:
        if record.image.identity and rules.may_be_failure(record):
            by_image.setdefault(record.image.identity, []).append(record)
    for identity, failures in by_image.items():
        dossier.keep(identity, failures)
    return Dossier(records=tuple(placed), doubts=tuple(doubts)), list(failed.values())
