"""A repository's releases, found through their permanent tags, and the order in which they came."""

from datetime import datetime
from functools import cached_property

from builder.containers.registry import images
from builder.containers.registry.client import Registry
from builder.containers.registry.images import RemoteImage
from builder.gate import rules
from builder.gate.proof import Proof, read
from builder.matrix.model import Cell
from builder.publish import tags


class History:
    """Lists the repository's tags once."""

    def __init__(self, registry: Registry, listed: list[str] | None = None) -> None:
        self._registry, self._listed = registry, listed

    @cached_property
    def tags(self) -> list[str]:
        return self._registry.tags() if self._listed is None else self._listed

    @cached_property
    def permanent(self) -> dict[str, list[str]]:
        """The starts of the digests that each release tag has had."""
        found: dict[str, list[str]] = {}
        for match in filter(None, map(tags.PERMANENT.fullmatch, self.tags)):
            found.setdefault(match[1], []).append(match[2])
        return found

    @cached_property
    def foreign(self) -> list[str]:
        """The tags that this tool did not set."""
        ours = {tag for name in self.permanent for tag in (name, *tags.possible_aliases(name))}
        return [
            tag
            for tag in self.tags
            if not (tag in ours or tags.is_fixed(tag) or tag.startswith(("parent-", "sha256-")))
        ]

    def of(self, name: str, but: RemoteImage | None = None) -> list[RemoteImage]:
        """Each image that was released under this tag."""
        starts = (start for start in self.permanent.get(name, ()) if not (but and tags.short(but.digest) == start))
        found = ((start, images.find(self._registry, f"{name}-sha-{start}")) for start in starts)
        return [image for start, image in found if image and tags.short(image.digest) == start]

    def names_of(self, image: RemoteImage) -> list[str]:
        return [name for name, starts in self.permanent.items() if tags.short(image.digest) in starts]


def released_at(proof: Proof) -> datetime:
    """Only a release that followed another is dated."""
    return max((each.date for each in proof.known.decisions if each.kind == "release"), default=rules.UNDATED)


def order(proof: Proof) -> tuple[datetime, datetime]:
    return released_at(proof), rules.parse_time(proof.image.created)


def read_release(repository: str, cell: Cell, *, standin: bool = False) -> Proof | None:
    return read(Registry(repository), tags.release(cell, standin=standin), cell)


def read_candidate(repository: str, cell: Cell) -> Proof | None:
    return read(Registry(repository), tags.candidate(cell), cell)
