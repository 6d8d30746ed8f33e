"""Compress and send an image's layers ourselves. An engine's push is several times slower, and knows no zstd."""

import hashlib
import tarfile
import tempfile
import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from io import BufferedReader
from pathlib import Path
from typing import IO, cast

import msgspec

from builder.containers import engine
from builder.containers.image import Image
from builder.containers.push import compress, manifests
from builder.containers.push.wheel_streams import WheelStreams
from builder.containers.registry import oci
from builder.containers.registry.client import Registry
from builder.containers.registry.images import RemoteImage
from builder.containers.registry.oci import Compression, Descriptor, Document
from builder.errors import Failed
from builder.system import paths

# Shared by all pushes of a run, since zstd takes about 200 MB for each layer.
_WORKERS = 2
_compressing = threading.Semaphore(_WORKERS)


class _Saved(msgspec.Struct, rename="pascal"):
    config: str


class Upload:
    """`layers` are the image's diff IDs. Those that are `there` are not sent."""

    def __init__(
        self,
        registry: Registry,
        compression: Compression,
        layers: Sequence[str],
        there: manifests.Blobs,
        wheels: Path | None,
    ) -> None:
        self._registry, self._compression, self._layers = registry, compression, layers
        self._there = there
        self._sending: dict[str, Future[Descriptor]] = {}
        self._pool = ThreadPoolExecutor(_WORKERS + 1, thread_name_prefix="upload")
        # Bounds the layers that wait on disk.
        self._room = threading.Semaphore(_WORKERS + 2)
        self._streams = WheelStreams(wheels if compression == "gzip" else None)

    def __enter__(self) -> "Upload":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._pool.shutdown(wait=isinstance(error, Exception), cancel_futures=True)

    def take_from_engine(self, client: engine.Client, image: Image) -> bytes:
        """Returns the configuration. An engine gives no single layer, and says what each file is only at the end."""
        documents = {}
        with _saved(client, image) as archive:
            for member in archive:
                if member.isfile():
                    source = cast(BufferedReader, archive.extractfile(member))
                    if source.peek(2).startswith((b'{"', b"[{")):
                        documents[member.name] = source.read()
                    else:
                        self._take(compress.unpacked(source))
        listing = Document("list of the saved image", documents.get("manifest.json", b""))
        return documents[listing.parse(list[_Saved])[0].config]

    def take_from_registry(self, image: RemoteImage) -> bytes:
        for layer, blob in image.blobs.items():
            if layer not in self._there:
                with scratch() as file:
                    self._registry.download(blob, file)
                    self._take(compress.unpacked(cast(BufferedReader, file)))
        return image.config

    def finish(self, tag: str, configuration: bytes) -> str:
        """Returns the digest."""
        blobs = {**self._there, **{layer: sent.result() for layer, sent in self._sending.items()}}
        if lacking := [layer for layer in self._layers if layer not in blobs]:
            raise Failed(f"The image's layer {lacking[0]} is damaged or missing. Remove the image, and build it again.")
        in_order = [blobs[layer] for layer in self._layers]
        return manifests.put(self._registry, tag, configuration, in_order, self._compression).digest

    def _take(self, pieces: Iterable[bytes]) -> None:
        """Only its hash tells which layer it is, so it goes to disk first."""
        self._room.acquire()
        with ExitStack() as leftovers:
            leftovers.callback(self._room.release)
            for sent in self._sending.values():
                if sent.done():
                    sent.result()
            tar = leftovers.enter_context(scratch())
            layer = _write(pieces, tar)
            if layer in self._layers and layer not in self._there and layer not in self._sending:
                self._sending[layer] = self._pool.submit(self._send, tar, leftovers.pop_all())

    def _send(self, tar: IO[bytes], leftovers: ExitStack) -> Descriptor:
        with leftovers, scratch() as packed:
            with _compressing:
                pieces = compress.zstd(tar) if self._compression == "zstd" else compress.gzip(tar, self._streams)
                digest = _write(pieces, packed)
            tar.close()
            blob = Descriptor(media_type=oci.IMAGE_TYPES[self._compression].layer, digest=digest, size=packed.tell())
            self._registry.upload(blob, packed)
            return blob


@contextmanager
def _saved(client: engine.Client, image: Image) -> Iterator[tarfile.TarFile]:
    api = client.api
    url = f"{api.base_url}/v{api.api_version}/images/{image.id}/get"
    with engine.translated_errors(), api.get(url, stream=True, timeout=api.timeout) as response:
        try:
            if not response.ok:
                raise tarfile.ReadError(response.text.strip())
            with tarfile.open(fileobj=response.raw, mode="r|", bufsize=2**18) as archive:
                yield archive
        except tarfile.ReadError as error:
            raise engine.failure(f"Docker could not hand over {image.reference}", str(error)) from error


def scratch() -> IO[bytes]:
    """It has no name, so a run that is killed leaves nothing. /tmp may be memory."""
    paths.cache_dir().mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryFile(dir=paths.cache_dir())


def _write(pieces: Iterable[bytes], file: IO[bytes]) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
        file.write(piece)
    file.flush()
    return f"sha256:{digest.hexdigest()}"
