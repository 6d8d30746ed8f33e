"""Files attached to an image, through the referrers API or, where a registry lacks it, the fallback tag."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import msgspec

from builder.containers.registry.client import Registry
from builder.containers.registry.oci import EMPTY, INDEX, MANIFEST, Descriptor, Document, Manifest
from builder.errors import Failed

_NO_CONFIG = Document(EMPTY, b"{}")
_TRIES = 3
_AT_ONCE = 8

_T = TypeVar("_T")
_R = TypeVar("_R")


class Lost(Failed):
    """An attachment is listed, and is not there."""


def fallback_tag(digest: str) -> str:
    return digest.replace(":", "-")


def attached(registry: Registry, digest: str) -> list[Descriptor]:
    # Both are read, so that nothing is lost on the day when a registry gains the API.
    found = [*(registry.referrers(digest) or ()), *_fallback(registry, digest)]
    return list({entry.digest: entry for entry in found}.values())


def attach(registry: Registry, subject: Document, files: Sequence[Document]) -> None:
    """An artifact holds no time of attaching, so that attaching it again changes nothing."""
    present = {entry.digest for entry in attached(registry, subject.digest)}
    if new := [file for file in files if _artifact(subject, file).digest not in present]:
        side_by_side(registry.put_blob, [_NO_CONFIG, *new])
    unlisted = []
    for file in files:
        artifact = _artifact(subject, file)
        if artifact.digest in present:
            continue
        present.add(artifact.digest)
        if not registry.put_manifest(artifact.digest, artifact):
            unlisted.append(msgspec.structs.replace(artifact.descriptor, artifact_type=file.media_type))
    if unlisted:
        _list_under_fallback(registry, subject.digest, unlisted)


def open_artifact(registry: Registry, entry: Descriptor) -> Document:
    found = registry.manifest(entry.digest)
    if found is None:
        raise Lost(
            f"{registry.repository} lists the attachment {entry.digest} but has lost it. Keep the registry's clean-up "
            "from deleting untagged manifests; then delete the image's sha256-... tag, and stage and publish it again."
        )
    return found


def side_by_side(request: Callable[[_T], _R], items: Sequence[_T]) -> list[_R]:
    """A few go in turn: callers that ask about many images have threads of their own."""
    if len(items) <= _AT_ONCE:
        return list(map(request, items))
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return list(pool.map(request, items))


def _artifact(subject: Document, file: Document) -> Document:
    manifest = Manifest(
        schema_version=2,
        media_type=MANIFEST,
        artifact_type=file.media_type,
        config=_NO_CONFIG.descriptor,
        layers=(file.descriptor,),
        subject=subject.descriptor,
    )
    return Document(MANIFEST, msgspec.json.encode(manifest))


def _fallback(registry: Registry, digest: str) -> Sequence[Descriptor]:
    index = registry.manifest(fallback_tag(digest))
    return (index.parse(Manifest).manifests if index else None) or ()


def _list_under_fallback(registry: Registry, digest: str, entries: Sequence[Descriptor]) -> None:
    """Another machine may rewrite the list at the same time, so it is read back."""
    with registry.exclusive(fallback_tag(digest)):
        for tries_left in range(_TRIES, -1, -1):
            listed = _fallback(registry, digest)
            missing = [entry for entry in entries if entry.digest not in {other.digest for other in listed}]
            if not missing:
                return
            if tries_left:
                index = Manifest(schema_version=2, media_type=INDEX, manifests=(*listed, *missing))
                registry.put_manifest(fallback_tag(digest), Document(INDEX, msgspec.json.encode(index)))
    raise Failed(f"Something keeps overwriting {registry.repository}:{fallback_tag(digest)}. Run this again later.")
