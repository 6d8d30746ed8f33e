"""Remove images that this tool made, and nothing else."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

import docker.errors
import requests

from builder.build import buildkit_cache
from builder.build.names import DOWNLOADS, PARENTS
from builder.containers import engine, labels, origin
from builder.containers.image import Image
from builder.lock.store import below
from builder.matrix.model import LOCAL_REPOSITORY, Cell


def remove(client: engine.Client, reference: str) -> bool:
    """Never by force: an image that a container or another image needs stays."""
    try:
        client.api.remove_image(reference)
    except (docker.errors.APIError, requests.ConnectionError):
        return False
    return True


def is_ours(client: engine.Client, image: Image) -> bool:
    """Whether this tool made the image for the name that it has. A user can commit, build or tag one under any name."""
    repository, _, tag = image.reference.rpartition(":")
    if repository == PARENTS and tag.startswith("base-"):
        return image.identity.startswith(f"sha256:{tag.removeprefix('base-')}")
    if repository == DOWNLOADS:
        return image.labels.get(labels.KIND) == "downloads" or image.labels.get(labels.OWNER) == tag
    if not (inputs := image.labels.get(labels.INPUTS)):
        return False
    if repository == PARENTS:
        return tag.endswith(inputs[:12]) and not origin.is_committed(client, image)
    return image.tag == tag and not origin.is_derived(client, image) and not origin.is_committed(client, image)


def ours_among(client: engine.Client, references: Iterable[str]) -> list[str]:
    images = (engine.find_image(client, reference) for reference in references)
    return [image.reference for image in images if image and is_ours(client, image)]


def drop_images(client: engine.Client, references: Iterable[str]) -> list[str]:
    """Those that are ours, and their build cache, which would keep the layers. Returns the names that went."""
    removed = [reference for reference in ours_among(client, references) if remove(client, reference)]
    buildkit_cache.release(client)
    return removed


def drop_if_untagged(client: engine.Client, image: Image) -> None:
    with suppress(docker.errors.NotFound):
        if not client.images.get(image.id).tags:
            remove(client, image.id)


def own_references(client: engine.Client) -> list[str]:
    """Our names that are in use. Labels are inherited, so only `is_ours` tells whose image has one."""
    references = []
    for names, marks in engine.image_names(client):
        for reference in names:
            repository = reference.rpartition(":")[0]
            # A base that has lost its own name is kept by ours alone, and is not ours to remove.
            if reference.startswith(f"{PARENTS}:base-") and len(names) == 1:
                continue
            if repository in (PARENTS, DOWNLOADS) or reference == f"{LOCAL_REPOSITORY}:{marks.get(labels.TAG)}":
                references.append(reference)
    return references


def only_for(references: Sequence[str], cells: Sequence[Cell]) -> list[str]:
    """The images of these cells, and those of their parents that no remaining cell is built on."""
    chosen = {cell.local_image for cell in cells}
    remaining = [name for name in references if name.startswith(f"{LOCAL_REPOSITORY}:") and name not in chosen]
    parents = {name for cell in cells for name in (cell.stack.name, f"{cell.release.tf}-{cell.stack.name}")}
    unused = {f"{PARENTS}:{parent}" for parent in parents if not any(f"{parent}-py" in name for name in remaining)}
    return [name for name in references if name in chosen or name.rpartition("-")[0] in unused]


def unused_layers(client: engine.Client, references: Sequence[str], cells: Sequence[Cell]) -> list[str]:
    """The parents with a user's packages and programs on these cells, but for those that a remaining cell is built on.

    Projects share them, and a name does not tell whose one is. So their layers are compared.
    """

    def layers(reference: str) -> list[str]:
        found: list[str] = client.images.get(reference).attrs["RootFS"]["Layers"]
        return found

    chosen = {cell.local_image for cell in cells}
    tags = "|".join(re.escape(below(cell).tag) for cell in cells if cell.customised)
    added = [name for name in references if re.fullmatch(rf"{PARENTS}:({tags})-(programs|packages\w*)-\w+", name)]
    if not added:
        return []
    staying = [layers(name) for name in references if name.startswith(f"{LOCAL_REPOSITORY}:") and name not in chosen]
    own = {name: layers(name) for name in added}
    return [name for name, lower in own.items() if not any(upper[: len(lower)] == lower for upper in staying)]
