"""What travels with an image in the registry: its evidence, decisions, bill of materials and signature."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime

from builder.checks import decisions, dossier, evidence, gate, placing, runs
from builder.checks.decisions import Decision
from builder.checks.dossier import Dossier
from builder.checks.evidence import Evidence
from builder.checks.placing import Target
from builder.containers.registry import images, referrers
from builder.containers.registry.client import Registry
from builder.containers.registry.images import RemoteImage
from builder.containers.registry.oci import EMPTY, Descriptor, Document
from builder.errors import BadInput
from builder.matrix.model import Cell
from builder.publish import tags

EVIDENCE = "application/vnd.tf-gpu-images.evidence+json"
DECISION = "application/vnd.tf-gpu-images.decision+json"
SBOM = "application/vnd.cyclonedx+json"
_SIGNATURE = "application/vnd.dev.sigstore.bundle"
_NOTHING = Dossier()


@dataclass(frozen=True, kw_only=True)
class Proof:
    image: RemoteImage
    records: tuple[Evidence, ...]
    verdict: gate.Verdict
    # A signature is attached. Whose it is, only `cosign verify` can say.
    signed: bool
    # The digest of the CycloneDX document, a blob in the same repository.
    sbom: str | None
    # What is attached, in the form in which it follows the image.
    known: Dossier = _NOTHING


def read_release(repository: str, cell: Cell, *, standin: bool = False) -> Proof | None:
    return read(Registry(repository), tags.release(cell, standin=standin), cell)


def read_candidate(repository: str, cell: Cell) -> Proof | None:
    return read(Registry(repository), tags.candidate(cell), cell)


def read(registry: Registry, selector: str, cell: Cell | None) -> Proof | None:
    """`selector` is a tag or a digest."""
    image = images.find(registry, selector)
    return of(registry, image, cell) if image else None


def target(image: RemoteImage) -> Target:
    return Target(identity=image.identity, digest=image.digest, labels=image.labels)


def of(registry: Registry, image: RemoteImage, cell: Cell | None) -> Proof:
    """By what is attached alone, so that it is the same for everyone."""
    files: list[Descriptor] = []
    records, decided, doubts = [], [], []
    for entry in referrers.attached(registry, image.digest):
        # Some clients list an artifact under the type of its empty configuration.
        if (entry.artifact_type or EMPTY).startswith((EVIDENCE, DECISION, SBOM, _SIGNATURE, EMPTY)):
            try:
                files += referrers.open_artifact(registry, entry).layers or ()
            except referrers.Lost as error:
                doubts.append(str(error))
    for file in files:
        source = f"The record {file.digest} of {image.reference}"
        try:
            if file.media_type == EVIDENCE:
                records.append(evidence.decode(registry.blob(file).content, source))
            elif file.media_type == DECISION:
                decided.append(decisions.decode(registry.blob(file).content, source))
        except BadInput as error:
            doubts.append(f"{error} It may be a failure, so this digest is not released while it is attached.")
    placed = (
        placing.without_digest(placing.bound(each, image.identity)) if target(image).is_named_by(each.image) else each
        for each in records
    )
    known = Dossier(records=tuple(placed), decisions=tuple(decided), doubts=tuple(doubts))
    return Proof(
        image=image,
        records=tuple(evidence.in_order(records)),
        verdict=known.judge(target(image), cell, registry.now()),
        signed=any(file.media_type.startswith(_SIGNATURE) for file in files),
        sbom=next((file.digest for file in files if file.media_type == SBOM), None),
        known=known,
    )


def as_known_here(registry: Registry, image: RemoteImage, cell: Cell | None) -> Proof:
    """Its verdict also counts what this machine has. Nothing is written."""
    found = of(registry, image, cell)
    verdict = (found.known + dossier.local(image.identity)).judge(target(image), cell, registry.now())
    return replace(found, verdict=verdict)


def update(registry: Registry, image: RemoteImage, cell: Cell | None, more: Dossier = _NOTHING) -> Proof:
    """Leaves the registry and this machine each knowing what the other does, and `more`."""
    found = of(registry, image, cell)
    dossier.note_digest(image.digest, image.identity)
    verdict, kept = weigh(target(image), cell, found.known + more, registry.now(), found.known.records)
    attached = {record.key for record in found.verdict.records}
    records = (record for record in kept.records if record.key not in attached)
    attach(registry, image, records, set(kept.decisions) - set(found.known.decisions))
    return replace(found, verdict=verdict)


def weigh(
    image: Target, cell: Cell | None, more: Dossier, now: datetime, accepted: Iterable[Evidence] = ()
) -> tuple[gate.Verdict, Dossier]:
    """Judges by this machine's evidence and `more`. Keeps, and returns, all that must follow the image."""
    known = dossier.local(image.identity) + more
    verdict = known.judge(image, cell, now)
    # The date of a release holds for one repository only.
    decided = [each for each in known.decisions if each.identity == image.identity and each.kind != "release"]
    # Its date will come, and it must not be believed then. What was accepted before is spared, as `now` may be wrong.
    spared = decisions.overruled(decided, "misdated") | {record.key for record in accepted if not record.failures}
    if misdated := {record.key for record in verdict.ahead} - spared:
        # No pass that is here already may look later, though its clock is a little fast.
        dates = (time for record in verdict.records if (time := runs.time_of(record)) <= now + runs.ALLOWANCE)
        decided.append(decisions.make("misdated", image.identity, max([now, *dates]), overrules=misdated))
    # While something is in doubt, the passes stay out: a later run, not shown that doubt, would release on them.
    kept = Dossier(records=verdict.failures if verdict.doubts else verdict.records, decisions=tuple(decided))
    dossier.keep(image.identity, kept.records, kept.decisions)
    return verdict, kept


def attach(
    registry: Registry, image: RemoteImage, records: Iterable[Evidence] = (), decided: Iterable[Decision] = ()
) -> None:
    files = [Document(DECISION, decisions.encode(each)) for each in sorted(decided, key=lambda each: each.date)]
    files += [Document(EVIDENCE, evidence.encode(record)) for record in evidence.limits_first(records)]
    if files:
        referrers.attach(registry, image.manifest, files)
