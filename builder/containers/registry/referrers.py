"""Files attached to an image. The referrers API lists them or, where it does not, lists under tags do."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from builder.containers.registry import artifacts, lists
from builder.containers.registry.client import Registry
from builder.containers.registry.oci import Descriptor, Document
from builder.errors import Failed

_AT_ONCE = 8
_T = TypeVar("_T")
_R = TypeVar("_R")


class Lost(Failed):
    """An attachment is listed, and is not there."""


def attached(registry: Registry, digest: str) -> list[Descriptor]:
    """An entry with no artifact type, or with the empty one, may hold a file of any type."""
    # Both are read, so that nothing is lost on the day when a registry gains the API.
    found = [*(registry.referrers(digest) or ()), *lists.entries(registry, digest)]
    return list({entry.digest: artifacts.typed(entry) for entry in found}.values())


def attach(registry: Registry, subject: Document, files: Sequence[Document]) -> None:
    """An artifact holds no time of attaching, so that attaching it again changes nothing."""
    present = {entry.digest for entry in attached(registry, subject.digest)}
    new = [file for file in dict.fromkeys(files) if present.isdisjoint(artifacts.digests(subject, file))]
    side_by_side(registry.put_blob, new)
    stored = [artifacts.put(registry, subject, file) for file in new]
    if stored and (missing := unlisted(registry, subject.digest, stored)):
        lists.add(registry, subject.digest, missing)


def unlisted(registry: Registry, digest: str, entries: Sequence[Descriptor]) -> list[Descriptor]:
    """Those that the API does not show now. A registry may say that it took a subject, and list it late or never."""
    listed = {entry.digest for entry in registry.referrers(digest) or ()}
    return [entry for entry in entries if entry.digest not in listed]


def open_artifact(registry: Registry, entry: Descriptor) -> Document:
    found = registry.manifest(entry.digest)
    if found is None:
        raise Lost(
            f"{registry.repository} lists the attachment {entry.digest} but has lost it. Keep the registry's clean-up "
            "from deleting untagged manifests; then delete the image's sha256-... tags, and stage and publish it again."
        )
    return found


def side_by_side(request: Callable[[_T], _R], items: Sequence[_T]) -> list[_R]:
    """A few go in turn: callers that ask about many images have threads of their own."""
    if len(items) <= _AT_ONCE:
        return list(map(request, items))
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return list(pool.map(request, items))
