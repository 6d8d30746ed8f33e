"""Lists of attachments that are kept under tags.

The standard's tag is sha256-HEX. What a registry will not keep there goes to sha256-HEX.1, sha256-HEX.2 and so on.
"""

import itertools
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from builder.containers.registry.client import Refused, Registry
from builder.containers.registry.oci import INDEX, Descriptor, Document, Manifest
from builder.errors import Failed

_TRIES = 3
# A registry may limit the entries of an index.
_PAGE = 100

Entries = Sequence[Descriptor]


def entries(registry: Registry, digest: str) -> list[Descriptor]:
    return [*(_standard(registry, digest) or ()), *itertools.chain(*_further(registry, digest))]


def add(registry: Registry, digest: str, new: Entries) -> None:
    """Another machine may rewrite a list at the same time, so it is read back."""
    with registry.exclusive(_tag(digest)):
        for tries_left in range(_TRIES, -1, -1):
            standard, further = _standard(registry, digest), _further(registry, digest)
            listed = {entry.digest for entry in itertools.chain(standard or (), *further)}
            missing = [entry for entry in new if entry.digest not in listed]
            if not missing:
                return
            if tries_left:
                _write(registry, digest, standard, further, missing)
    raise Failed(f"Something keeps overwriting {registry.repository}:{_tag(digest)}. Run this again later.")


def index(listed: Entries) -> Document:
    return Document(INDEX, msgspec.json.encode(Manifest(schema_version=2, media_type=INDEX, manifests=tuple(listed))))


def _write(registry: Registry, digest: str, standard: Entries | None, further: list[Entries], new: Entries) -> None:
    if standard is not None:
        with suppress(Refused):
            registry.put_manifest(_tag(digest), index([*standard, *new]))
            return
    rest = [*further[-1], *new] if further else new
    for number, start in enumerate(range(0, len(rest), _PAGE), start=len(further) or 1):
        registry.put_manifest(_tag(digest, number), index(rest[start : start + _PAGE]))


def _tag(digest: str, number: int = 0) -> str:
    return digest.replace(":", "-") + (f".{number}" if number else "")


def _standard(registry: Registry, digest: str) -> Entries | None:
    """None where that tag is no list. GitLab.com is reported to answer it with the image itself."""
    found = registry.manifest(_tag(digest))
    if found is None:
        return ()
    return None if found.digest == digest else found.parse(Manifest).manifests


def _further(registry: Registry, digest: str) -> list[Entries]:
    pages: list[Entries] = []
    while found := registry.manifest(_tag(digest, len(pages) + 1)):
        if len(pages) == 1000:
            raise Failed(f"{registry.repository} has lists of attachments without end. Check the registry's proxy.")
        pages.append(found.parse(Manifest).manifests or ())
    return pages
