"""The files that indexes, pages of links and folders have of a package, and which of these places counts."""

import threading
import uuid
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from zipfile import BadZipFile, ZipFile

from packaging.utils import canonicalize_name
from packaging.version import Version

from builder.errors import BadInput, Unavailable
from builder.lock.sources import links as pages
from builder.lock.sources.links import Link
from builder.lock.sources.settings import Settings, is_public_index
from builder.lock.sources.web import Forbidden, WebSession, host
from builder.matrix.wishes import Source, Wishes
from builder.system import secrets

_ACCEPT = "application/vnd.pypi.simple.v1+json, text/html;q=0.5"


class Index:
    """The user's own indexes, and those that `wishes` name."""

    def __init__(self, settings: Settings, wishes: Wishes | None = None) -> None:
        self.settings, self.wishes = settings, wishes or Wishes()
        self.session = WebSession(
            homes=settings.indexes,
            certificates=settings.certificates,
            client_certificate=settings.client_certificate,
            proxy=settings.proxy,
        )
        main, *extra = (Source(kind="extra", address=url, place="your pip settings") for url in settings.indexes)
        # The last is the public index, or the user's mirror of it.
        self._users = sorted([*extra, main], key=lambda source: is_public_index(source.address))
        self.public = self._users[-1] = replace(self._users[-1], place="")
        self.sources = self._arranged(for_a_user=wishes is not None)
        self._locks: defaultdict[tuple[str, str], threading.Lock] = defaultdict(threading.Lock)
        self._pages: dict[tuple[str, str], list[Link]] = {}
        self._flat: dict[str, dict[str, list[Link]]] = {}
        self._answered: set[str] = set()
        self._forbidding: dict[str, bool] = {}

    def having(self, project: str, tie: Source | None = None) -> dict[Source, list[Link]]:
        """Each place that has the name, first to last."""
        return {source: links for source in self._places(tie) if (links := self.on(source, project))}

    def links(self, project: str) -> list[Link]:
        """Of the first place that has the name."""
        return next(iter(self.having(project).values()), [])

    def release(self, project: str, version: str) -> list[Link]:
        wanted = Version(version)
        return [link for link in self.links(project) if link.version == wanted]

    def on(self, source: Source, project: str) -> list[Link]:
        name = canonicalize_name(project)
        if source.files:
            return [Link(filename=file, url=url, hashes={"sha256": sha256}) for file, url, sha256 in source.files]
        if source.kind == "links":
            with self._locks[source.key, ""]:
                if source.key not in self._flat:
                    self._flat[source.key] = pages.by_project(self._read_flat(source))
            return self._flat[source.key].get(name, [])
        with self._locks[source.key, name]:
            if (source.key, name) not in self._pages:
                found = self._read(source, name)
                # One passing 404 must not hand a private name to the public index.
                self._pages[source.key, name] = found if found or source == self.public else self._read(source, name)
            return self._pages[source.key, name]

    def locate(self, project: str, filename: str, sha256: str) -> Link | None:
        """The hash vouches for a locked file, so any index may serve it, and one that is down is passed over."""
        named: list[Link] = []
        problem = None
        lines = (*self.wishes.packages, *self.wishes.constraints, *self.wishes.overrides)
        ties = [line.source for line in lines if line.source and line.name == project]
        for source in dict.fromkeys(
            [*(each for tie in ties for each in self._places(tie)), *self.sources, *self._users]
        ):
            try:
                named += [link for link in self.on(source, project) if link.filename == filename]
            except (BadInput, Unavailable) as error:
                problem = problem or error
            if exact := [link for link in named if link.hashes.get("sha256") == sha256]:
                return exact[0]
        if problem and not named:
            raise problem
        return next(iter(named), None)

    def require_answers(self) -> None:
        """To a wrong token, an index seems to lack every name. The public packages would then take their place."""
        for source in self.sources:
            doubted = source.key in self._forbidding or secrets.VARIABLE.search(source.address)
            if doubted and source.kind != "links" and source.key not in self._answered:
                with suppress(Forbidden):
                    if self.session.get(self._url(source) + "/").ok:
                        continue
                raise Unavailable(
                    f"{host(self._url(source))}, {source}, has shown no package and refuses its list of them. "
                    "Check its address and your login, or remove it."
                )

    def size(self, link: Link) -> int:
        if not pages.is_remote(link.url):
            return pages.path_of(link.url, self.wishes.folder).stat().st_size
        return link.size or int(self.session.head(link.url, allow_redirects=True).headers.get("Content-Length", 0))

    @contextmanager
    def open_wheel(self, link: Link) -> Iterator[ZipFile]:
        """Read parts of a wheel with range requests."""
        import remotezip

        try:
            with remotezip.RemoteZip(link.url, session=self.session, support_suffix_range=False) as wheel:
                yield wheel
        except (remotezip.RemoteZipError, BadZipFile) as error:
            raise Unavailable(
                f"Cannot read parts of {link.filename} from {host(link.url)}. Use an index that serves range requests."
            ) from error

    def is_private(self, source: Source) -> bool:
        return not (source.files or self._is_public(source))

    def _places(self, tie: Source | None) -> list[Source]:
        if tie and tie.files:  # A mirror may serve them, where their own addresses cannot be reached.
            return [*self.sources, tie] if all(sha256 for _, _, sha256 in tie.files) else [tie]
        return self.sources if not tie else self._users if self._is_public(tie) else [tie]

    def _is_public(self, source: Source) -> bool:
        return not source.address or source.key == self.public.key or is_public_index(source.address)

    def _arranged(self, *, for_a_user: bool) -> list[Source]:
        """The public index comes last, unless the files put the indexes in order, as uv's do."""
        named, rules = [source for source in self.wishes.sources if not source.explicit], self.wishes.rules
        flat = [source for source in named if source.kind == "links"]
        if for_a_user:  # The matrix's own locks must be served by any index.
            flat += [Source(kind="links", address=each, place="your pip settings") for each in self.settings.links]
        if "no-index" in rules or (for_a_user and self.settings.no_index):
            return flat
        extra, main = ([source for source in named if source.kind == kind] for kind in ("extra", "main"))
        listed = [*extra, *self._users[:-1], *(main or [self.public])]
        listed = [self.public if self._is_public(source) else source for source in listed]
        if "in-order" not in rules:
            listed.sort(key=lambda source: source == self.public)
        first: dict[str, Source] = {}
        return [source for source in (*flat, *listed) if first.setdefault(source.key, source) is source]

    def _url(self, source: Source) -> str:
        url = secrets.expand(source.address, source.place).rstrip("/")
        if pages.is_remote(url):
            self.session.log_in(url, source.login)
        return url

    def _read(self, source: Source, name: str) -> list[Link]:
        url = self._url(source)
        if not pages.is_remote(url):
            return pages.in_folder(pages.path_of(url, self.wishes.folder) / name)
        try:
            response = self.session.get(f"{url}/{name}/", headers={"Accept": _ACCEPT})
        except Forbidden:
            if self._forbids_what_it_lacks(source):
                return []
            raise
        except Unavailable as error:
            gone = f" If {source} is gone, remove that line." * (source not in self._users)
            raise Unavailable(f"{error}{gone}") from error
        if response.ok:
            self._answered.add(source.key)
        return pages.of_response(response) if response.ok else []

    def _forbids_what_it_lacks(self, source: Source) -> bool:
        """As PyTorch's does. An index that can say 404 means its 403."""
        if source.key not in self._forbidding:
            try:
                self.session.get(f"{self._url(source)}/no-such-{uuid.uuid4().hex}/")
                self._forbidding[source.key] = False
            except Forbidden:
                self._forbidding[source.key] = source != self.public
        return self._forbidding[source.key]

    def _read_flat(self, source: Source) -> list[Link]:
        if not pages.is_remote(url := self._url(source)):
            return pages.in_folder(pages.path_of(url, self.wishes.folder))
        if not (response := self.session.get(url + "/" * source.address.endswith("/"))).ok:
            raise Unavailable(f"{host(url)} has no page for {source}. Correct the address.")
        return pages.of_response(response)
