"""Whether a record is about an image. All that the record says of its image must agree."""

from collections.abc import Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from builder.checks.evidence import Evidence, Subject
from builder.containers import labels

_LABELS = {"tag": labels.TAG, "build": labels.INPUTS, "base": labels.BASE_NAME, "base_digest": labels.BASE_DIGEST}


@dataclass(frozen=True, kw_only=True)
class Judged:
    """The image that is judged."""

    identity: str
    digest: str | None = None
    labels: Mapping[str, str]
    # False where `labels` holds only what the caller knows of them.
    whole: bool = True
    own: bool = False  # a user's image that was built FROM one of ours

    def is_named_by(self, subject: Subject) -> bool:
        """A job elsewhere knows only the digest."""
        if subject.identity:
            return subject.identity == self.identity
        return self.digest is not None and subject.digest == self.digest

    def is_hearsay(self, record: Evidence) -> bool:
        """From inside, an image looks like all that is built FROM it. So a typed digest brings only a failure."""
        # What was published with version 1 of the checks has nothing else, and stays verified.
        of_old = record.checks_version == 1 and not self.own
        return not (record.image.is_certain or record.failures or of_old)

    def disagreement(self, subject: Subject) -> str | None:
        """The first thing that the subject says and that is not true of this image."""
        facts = [(name, getattr(subject, name), self.labels.get(label)) for name, label in _LABELS.items()]
        facts.append(("stand-in label", "true" if subject.standin else None, self.labels.get(labels.STANDIN)))
        if self.digest:
            facts.append(("digest", subject.digest, self.digest))
        if subject.digest:
            facts.append(("reference's digest", subject.reference.partition("@")[2], subject.digest))
        for name, said, true in facts:
            if said and said != true and (true or self.whole):
                return f"its {name} is {said}, not {true or 'absent as in this image'}"
        return None

    def may_be(self, subject: Subject) -> bool:
        """For a subject that cannot be trusted: any one thing that it says may be the true one."""
        if subject.identity == self.identity or (subject.digest and subject.digest == self.digest):
            return True
        if subject.identity and not (subject.tag or subject.build):
            return False
        said = ((subject.tag, self.labels.get(labels.TAG)), (subject.build, self.labels.get(labels.INPUTS)))
        return all(not value or value == true or not (true or self.whole) for value, true in said)


def bound(record: Evidence, identity: str) -> Evidence:
    """The record as it is kept once it has been placed: it then follows the image to any machine and registry."""
    return replace(record, image=replace(record.image, identity=identity))


def without_digest(record: Evidence) -> Evidence:
    """For a record whose identity is beyond doubt. One image can have several digests."""
    return replace(record, image=replace(record.image, digest=None))
