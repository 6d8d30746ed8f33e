"""Images of different names can come to one tag. The tag belongs to the name that had it first."""

from contextlib import suppress
from dataclasses import replace

from builder.containers.image import Image
from builder.containers.registry import images
from builder.containers.registry.client import Registry
from builder.containers.registry.images import RemoteImage
from builder.errors import BadInput
from builder.gate import proof
from builder.matrix.model import Cell
from builder.publish import moves, own, taggings, tags
from builder.publish.history import History
from builder.publish.own import OwnImage
from builder.publish.report import refusal


def of(registry: Registry, image: RemoteImage, tag: str) -> set[str]:
    """Those under which the image got this tag. Where none was noted, the names that it was tested by tell."""
    if noted := {each.name for each in taggings.of(registry, image) if each.name and tag in each.tags}:
        return noted
    tested = set()
    for reference in {record.image.reference for record in proof.of(registry, image, None).records}:
        with suppress(BadInput):
            if own.tag_of(reference) == tag and not own.names_candidate(reference):
                tested.add(own.name_of(reference))
    return tested


def settled(registry: Registry, cell: Cell, staged: RemoteImage | None, local: Image | None) -> Cell:
    """REPO:candidate-TAG stands for the name under which that image was staged."""
    is_staged = staged and (local is None or local.identity == staged.identity)
    if staged and is_staged and isinstance(cell, OwnImage) and own.names_candidate(cell.reference):
        return replace(cell, name=min(of(registry, staged, cell.tag), default=cell.name))
    return cell


def why_not_its_candidate(registry: Registry, cell: Cell, staged: RemoteImage) -> list[str]:
    """Empty unless it is known to have been staged under another name."""
    if isinstance(cell, OwnImage) and (had := of(registry, staged, cell.tag)) and cell.name not in had:
        return _taken(cell, staged, had)
    return []


def require_free(action: str, registry: Registry, cell: Cell, identity: str) -> None:
    """Refuses to take a tag from an image of another name."""
    if not isinstance(cell, OwnImage):
        return
    holders, history = [images.find(registry, tags.candidate(cell))], History(registry)
    for tag in (tags.release(cell), tags.release(cell, standin=True)):
        # A withdrawal may have deleted the tag, and an undo would bring it back.
        holders += [holder] if (holder := images.find(registry, tag)) else history.of(tag)
    for holder in holders:
        if holder and holder.identity != identity and cell.name not in (had := of(registry, holder, cell.tag)):
            raise refusal(action, cell, _taken(cell, holder, had))


def note(registry: Registry, cell: Cell, image: RemoteImage, *, handed_over: bool) -> None:
    """An image that is given twice, under two names, leaves the tag with the first."""
    if isinstance(cell, OwnImage):
        noted = any(each.name and cell.tag in each.tags for each in taggings.of(registry, image))
        if handed_over or not noted:
            taggings.note(registry, image, cell.tag, name=cell.name)


def _taken(cell: OwnImage, holder: RemoteImage, had: set[str]) -> list[str]:
    whose, other = " and ".join(sorted(had)) or "an image of unknown name", own.longer_name(cell.reference)
    return [
        f"{cell.name} would get the tag {cell.tag}, which belongs to {whose} ({holder.reference}).",
        f"Give it another name with `docker tag {cell.reference} {other}`, and use --image {other}.",
        f"To hand the tag over to it, add {moves.FLAG} on the machine that has the image.",
    ]
