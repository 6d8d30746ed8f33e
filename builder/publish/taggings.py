"""How an image came by a tag, or lost it. A registry keeps no history of its tags, so that is attached to the image."""

import msgspec

from builder.containers.registry.client import Registry
from builder.containers.registry.images import RemoteImage
from builder.containers.registry.oci import Document
from builder.errors import Failed
from builder.gate import attachments

TAGGING = "application/vnd.tf-gpu-images.tagging+json"
FORMAT = 1


class Tagging(msgspec.Struct, frozen=True, kw_only=True):
    format: int
    tags: tuple[str, ...]
    name: str | None = None  # of the user's own image, from which the tag was made
    withdrawn: str | None = None  # the digest from which a withdrawal took the tags. Both images have such a note.


def of(registry: Registry, image: RemoteImage) -> list[Tagging]:
    files, _ = attachments.find(registry, image, (TAGGING,))
    found = [Document(TAGGING, content).parse(Tagging) for content in attachments.read(registry, files)]
    if any(each.format != FORMAT for each in found):
        raise Failed(f"A later release has tagged {image.reference}, in a format of its own. Upgrade tf-gpu-images.")
    return found


def note(
    registry: Registry, image: RemoteImage, *tags: str, name: str | None = None, withdrawn: str | None = None
) -> None:
    tagging = Tagging(format=FORMAT, tags=tuple(sorted(tags)), name=name, withdrawn=withdrawn)
    attachments.add(registry, image, [Document(TAGGING, msgspec.json.encode(tagging))])
