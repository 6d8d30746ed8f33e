"""The manifests and blobs of one repository."""

import hashlib
import io
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from typing import IO

import msgspec
from filelock import BaseFileLock

from builder.containers.registry import transport
from builder.containers.registry.oci import INDEX, MANIFEST_TYPES, Descriptor, Document, Manifest
from builder.containers.registry.reference import DIGEST, Repository, parse_repository
from builder.containers.registry.transport import Busy, Reply, Transport, address
from builder.errors import Error, Failed, Unavailable
from builder.system import mutex

_MOST_PAGES = 100
_UPLOADS = 4
# To send each piece, and for the answer: a registry may first copy a large layer to its storage.
_UPLOAD_SECONDS = (60, 600)
# The Date of an answer has whole seconds, and takes time to arrive.
_SAME_TIME = timedelta(seconds=30)
_ACCEPT = {"Accept": ", ".join(MANIFEST_TYPES)}
_REFUSALS = (400, 405, 413, 415, 422)
# What only sending it again can mend.
_SPOILT = re.compile(rb"BLOB_UPLOAD_(INVALID|UNKNOWN)|(DIGEST|RANGE|SIZE)_INVALID")


class Refused(Failed):
    """The registry takes no such thing, whoever sends it."""


class _Tags(msgspec.Struct):
    tags: list[str] | None = None


@dataclass
class _Body:
    """Starts from the beginning each time that a request is repeated."""

    file: IO[bytes]
    size: int

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> Iterator[bytes]:
        self.file.seek(0)
        return iter(lambda: self.file.read(2**20), b"")


class Registry:
    """Threads may share one."""

    def __init__(self, repository: Repository | str, *, push: bool = False) -> None:
        self.repository = parse_repository(repository) if isinstance(repository, str) else repository
        self._transport = Transport(self.repository, push=push)
        self._manifests: dict[str, Document] = {}  # by digest

    @property
    def plain_http(self) -> bool:
        return self._transport.origin.startswith("http://")

    def check_access(self) -> None:
        self._expect(self._transport.request("GET", "/v2/"), "answer as a container registry")

    def check_push(self) -> None:
        """Whether the login has the rights that publishing takes. It starts an upload, and cancels it."""
        started = self._transport.request("POST", "blobs/uploads/")
        self._expect(started, "start an upload")
        if location := started.headers.get("Location"):
            with suppress(Error):
                self._transport.request("DELETE", address(started.url, location))
        self.tags()

    def now(self) -> datetime:
        """By the registry's clock, which is the one that all machines share. It is known after the first request."""
        skew = self._transport.skew
        return datetime.now(timezone.utc) + (skew if skew and abs(skew) > _SAME_TIME else timedelta())

    def tags(self) -> list[str]:
        found: list[str] = []
        page = "tags/list"
        for _ in range(_MOST_PAGES * 10):
            reply = self._transport.request("GET", page)
            if reply.status == 404:
                return found
            self._expect(reply, "list its tags")
            found += Document("list of tags", reply.content).parse(_Tags).tags or ()
            if not reply.next_page:
                return found
            page = address(reply.url, reply.next_page)
        raise Failed(f"{self.repository} has over {_MOST_PAGES * 10} pages of tags. Delete some from the registry.")

    def delete_tag(self, name: str) -> bool:
        """Returns whether it is gone. Many registries delete only whole images, which is never asked of them."""
        with suppress(Failed):  # The login may lack the right.
            self._transport.request("DELETE", f"manifests/{name}")
        return self.digest_of(name) is None

    def exclusive(self, tag: str) -> BaseFileLock:
        """Registries cannot compare and swap. This machine's runs, at least, take turns to read and rewrite a tag."""
        name = hashlib.sha256(f"{self.repository}:{tag}".encode()).hexdigest()[:16]
        return mutex.exclusive(f"registry-{name}")

    def manifest(self, selector: str) -> Document | None:
        """`selector` is a tag or a digest. None is fetched twice: Docker Hub counts a GET as a pull, and no HEAD."""
        pinned = ":" in selector
        digest = "" if pinned and selector not in self._manifests else self._head(selector)
        found = None if digest is None else self._manifests.get(digest) or self._get(selector)
        return self._verified(found, selector) if found and pinned else found

    def put_manifest(self, selector: str, manifest: Document) -> None:
        headers = {"Content-Type": manifest.media_type}
        reply = self._transport.request("PUT", f"manifests/{selector}", data=manifest.content, headers=headers)
        self._expect(reply, f"accept the manifest {selector}")

    def tag(self, name: str, manifest: Document) -> None:
        # Not written twice, since some registries are set to refuse any change to a tag.
        if self.digest_of(name) != manifest.digest:
            self.put_manifest(name, manifest)
            if (found := self.digest_of(name)) != manifest.digest:
                raise Failed(
                    f"{self.repository}:{name} reads back as {found or 'missing'}, not {manifest.digest}. "
                    "See whether another run publishes there too, and run this again."
                )

    def blob(self, descriptor: Descriptor) -> Document:
        reply = self._transport.request("GET", f"blobs/{descriptor.digest}")
        self._expect(reply, f"give the blob {descriptor.digest}")
        return self._verified(Document(descriptor.media_type, reply.content), descriptor.digest)

    def download(self, blob: Descriptor, file: IO[bytes]) -> None:
        """For a layer, which the caller checks as it unpacks. Leaves `file` at its start."""
        self._expect(self._transport.request("GET", f"blobs/{blob.digest}", into=file), f"give the blob {blob.digest}")
        file.seek(0)

    def has_blob(self, digest: str) -> bool:
        return self._transport.request("HEAD", f"blobs/{digest}").ok

    def put_blob(self, blob: Document) -> None:
        """Many images share small blobs. While a registry takes one a second time, it may deny that it has it."""
        with self.exclusive(f"blobs ending in {blob.digest[-2:]}"):
            self.upload(blob.descriptor, io.BytesIO(blob.content))

    def upload(self, blob: Descriptor, content: IO[bytes]) -> None:
        """The registry holds the content to its digest. An upload that broke off is spoilt, so a new one is started."""
        tried = 0
        while not self.has_blob(blob.digest) and (failure := self._upload_once(blob, content)):
            tried += 1
            if tried < _UPLOADS:
                asked = failure.retry_after if isinstance(failure, Busy) else 0
                time.sleep(max(asked, transport.RETRY.backoff_factor * 2**tried))
            elif not self.has_blob(blob.digest):  # The registry may have finished what its gateway gave up on.
                raise failure

    def _upload_once(self, blob: Descriptor, content: IO[bytes]) -> Error | None:
        """Returns a failure that another try may get past, and raises any other."""
        started = self._transport.request("POST", "blobs/uploads/")
        self._expect(started, "start an upload")
        try:
            reply = self._transport.request(
                "PUT",
                address(started.url, started.headers.get("Location", "")),
                params={"digest": blob.digest},
                data=_Body(content, blob.size),
                headers={"Content-Type": "application/octet-stream"},
                timeout=_UPLOAD_SECONDS,
                once=True,
            )
        except Unavailable as error:
            return error
        if not reply.ok and (reply.status in (404, 416) or _SPOILT.search(reply.content)):
            return self._failure(reply, "accept an upload")
        self._expect(reply, "accept an upload")
        return None

    def referrers(self, digest: str) -> list[Descriptor] | None:
        """None where the registry lacks the referrers API."""
        found: list[Descriptor] = []
        page = f"referrers/{digest}"
        for number in range(_MOST_PAGES):
            reply = self._transport.request("GET", page, headers={"Accept": INDEX}, allow_redirects=False)
            # GHCR's 303 leads to GitHub's web site, which has no list and soon answers 429.
            if reply.status in (301, 302, 307, 308):
                reply = self._transport.request("GET", page, headers={"Accept": INDEX})
            if number == 0 and reply.status in (303, 400, 404, 405, 406, 501):
                return None
            self._expect(reply, f"list what is attached to {digest}")
            found += Document(INDEX, reply.content).parse(Manifest).manifests or ()
            if not reply.next_page:
                return found
            page = address(reply.url, reply.next_page)
        raise Failed(f"Over {_MOST_PAGES} pages of artifacts are attached to {digest}. Delete some from the registry.")

    def digest_of(self, tag: str) -> str | None:
        digest = self._head(tag)
        if digest == "":
            found = self._get(tag)
            return found.digest if found else None
        return digest

    def _head(self, selector: str) -> str | None:
        """None if it is not there. Empty where only a GET can tell, or can give the reason for a refusal."""
        with suppress(Failed):
            reply = self._transport.request("HEAD", f"manifests/{selector}", headers=_ACCEPT)
            if reply.status == 404:
                return None
            if reply.ok and re.fullmatch(DIGEST, digest := reply.headers.get("Docker-Content-Digest", "")):
                return digest
        return ""

    def _get(self, selector: str) -> Document | None:
        reply = self._transport.request("GET", f"manifests/{selector}", headers=_ACCEPT)
        if reply.status == 404:
            return None
        self._expect(reply, f"give the manifest {selector}")
        found = Document(reply.headers.get("Content-Type", "").partition(";")[0], reply.content)
        self._manifests[found.digest] = found
        return found

    def _verified(self, found: Document, digest: str) -> Document:
        if found.digest != digest:
            raise Failed(f"{self.repository} gave other content for {digest}. The registry or a proxy is damaged.")
        return found

    def _expect(self, reply: Reply, action: str) -> None:
        if not reply.ok:
            raise self._failure(reply, action)

    def _failure(self, reply: Reply, action: str) -> Failed:
        remedy = {
            404: "Check the repository's name. Some registries need it to be created first.",
            413: "Raise the limit on size in the registry or its proxy.",
        }.get(reply.status, "Put that right in the registry's settings, or use another registry.")
        kind = Refused if reply.status in _REFUSALS else Failed
        return kind(f"{self.repository} did not {action}: it answered {reply.describe()}. {remedy}")
