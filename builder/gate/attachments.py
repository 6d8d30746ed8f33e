"""Reads the files that are attached to an image: side by side, and each only once.

An attachment costs two requests, so many are also copied into a *pack*. A pack only saves requests. The registry's
list says what is attached, and a copy is found by the hash of its content.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from weakref import WeakKeyDictionary

import msgspec

from builder.containers.registry import artifacts, referrers
from builder.containers.registry.client import Registry
from builder.containers.registry.images import RemoteImage
from builder.containers.registry.oci import EMPTY, Descriptor, Document
from builder.errors import Failed

PACK = "application/vnd.tf-gpu-images.pack+json"
FORMAT = 1
WORTH_A_PACK = 32
# With base64's third on top, this is under the largest document that is read.
_PACK_BYTES = 4 * 2**20

# Content by its digest, which cannot go stale.
_fetched: WeakKeyDictionary[Registry, dict[str, bytes]] = WeakKeyDictionary()


class _Pack(msgspec.Struct):
    format: int
    documents: list[bytes]


def find(registry: Registry, image: RemoteImage, types: tuple[str, ...]) -> tuple[list[Descriptor], list[str]]:
    """The files whose types start so, and a sentence on each that the registry lists and has lost."""

    def opened(entry: Descriptor) -> Sequence[Descriptor] | str:
        try:
            return _files(registry, entry)
        except referrers.Lost as error:
            return str(error)

    found = referrers.side_by_side(opened, _listed(registry, image, types)[0])
    files = [file for each in found if not isinstance(each, str) for file in each if file.media_type.startswith(types)]
    return files, [each for each in found if isinstance(each, str)]


def read(registry: Registry, files: Sequence[Descriptor]) -> list[bytes]:
    return referrers.side_by_side(lambda file: _once(registry, file, Registry.blob), files)


def add(registry: Registry, image: RemoteImage, files: Sequence[Document]) -> None:
    if files:
        referrers.attach(registry, image.manifest, files)
        _fetched.setdefault(registry, {}).update({file.digest: file.content for file in files})


def pack(registry: Registry, image: RemoteImage, types: tuple[str, ...]) -> None:
    """Packs the attachments of these types that no pack holds yet, if there are enough of them."""

    def documents(entry: Descriptor) -> list[bytes]:
        with suppress(referrers.Lost):
            files = [file for file in _files(registry, entry) if file.media_type in types]
            return [_fetched[registry][entry.digest], *read(registry, files)] if files else []
        return []

    listed, packed = _listed(registry, image, types)
    loose = sorted((entry for entry in listed if entry.digest not in packed), key=lambda entry: entry.digest)
    if len(wanted := list(filter(None, referrers.side_by_side(documents, loose)))) >= WORTH_A_PACK:
        parts = _parts([content for each in wanted for content in each])
        add(registry, image, [Document(PACK, msgspec.json.encode(_Pack(FORMAT, part))) for part in parts if part])


def _parts(documents: Sequence[bytes]) -> Iterator[list[bytes]]:
    part: list[bytes] = []
    size = 0
    for content in (each for each in documents if len(each) <= _PACK_BYTES):
        if (size := size + len(content)) > _PACK_BYTES:
            yield part
            part, size = [], len(content)
        part.append(content)
    yield part


def _listed(registry: Registry, image: RemoteImage, types: tuple[str, ...]) -> tuple[list[Descriptor], set[str]]:
    """The attachments that may be of these types, and the digests of all that the packs hold."""

    def unpack(entry: Descriptor) -> dict[str, bytes]:
        with suppress(Failed):  # The originals are read instead.
            files = [file for file in _files(registry, entry) if file.media_type == PACK]
            packs = (Document(PACK, each).parse(_Pack) for each in read(registry, files))
            copies = (content for each in packs if each.format == FORMAT for content in each.documents)
            return {Document("", content).digest: content for content in copies}
        return {}

    entries = referrers.attached(registry, image.digest)
    packed: dict[str, bytes] = {}
    # A list may give an artifact the type of its empty configuration. Only its manifest then tells a pack.
    for kind in (PACK, EMPTY):
        for copies in referrers.side_by_side(unpack, [each for each in entries if _type(each) == kind]):
            packed |= copies
        _fetched.setdefault(registry, {}).update(packed)
    return [entry for entry in entries if _type(entry).startswith((*types, EMPTY))], set(packed)


def _type(entry: Descriptor) -> str:
    return entry.artifact_type or EMPTY


def _files(registry: Registry, entry: Descriptor) -> Sequence[Descriptor]:
    return artifacts.files_of(Document(entry.media_type, _once(registry, entry, referrers.open_artifact)))


def _once(registry: Registry, wanted: Descriptor, fetch: Callable[[Registry, Descriptor], Document]) -> bytes:
    fetched = _fetched.setdefault(registry, {})
    if wanted.digest not in fetched:
        fetched[wanted.digest] = fetch(registry, wanted).content
    return fetched[wanted.digest]
