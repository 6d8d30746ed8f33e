"""What was decided about an image after its tests. Like evidence, a decision travels with the image.

One decision overrules a record or another decision by naming its key, so no two clocks are compared.
"""

import hashlib
from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Literal

import msgspec

from builder.checks import evidence

FORMAT = 1

Kind = Literal["withdrawal", "undo", "waiver", "misdated", "release"]


class Decision(msgspec.Struct, frozen=True, kw_only=True):
    """An "undo" ends withdrawals, and a "waiver" sets failures aside. "misdated" names runs that were seen before
    their own date: a pass is void, and a failure takes this date. A "release" says when the image took its tag
    over from another."""

    format: int
    kind: Kind
    identity: str
    date: Annotated[datetime, msgspec.Meta(tz=True)]
    reason: str = ""
    overrules: tuple[str, ...] = ()  # keys
    gpu: str | None = None  # of a waiver
    tag: str | None = None  # by which a withdrawal was asked for

    @property
    def key(self) -> str:
        return hashlib.sha256(encode(self)).hexdigest()


def make(
    kind: Kind,
    identity: str,
    date: datetime,
    *,
    reason: str = "",
    overrules: Iterable[str] = (),
    gpu: str | None = None,
    tag: str | None = None,
) -> Decision:
    keys = tuple(sorted(overrules))
    return Decision(
        format=FORMAT, kind=kind, identity=identity, date=date, reason=reason, overrules=keys, gpu=gpu, tag=tag
    )


def encode(decision: Decision) -> bytes:
    return msgspec.json.encode(decision)


def decode(content: bytes, source: str) -> Decision:
    return evidence.decode_as(Decision, FORMAT, content, source)


def overruled(decisions: Iterable[Decision], kind: Kind) -> set[str]:
    return {key for decision in decisions if decision.kind == kind for key in decision.overrules}
