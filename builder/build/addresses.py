"""Where a builder that has none of the user's logins can download a locked file."""

import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from urllib.parse import quote, unquote, urlsplit, urlunsplit

from builder.errors import Unavailable
from builder.lock.fetch import Fetcher
from builder.lock.model import File, Located
from builder.lock.sources.links import is_remote
from builder.lock.sources.settings import read_settings
from builder.lock.sources.web import WebSession, host, netloc
from builder.system.secrets import redact

# A part of an index's path reads like no word if it is long, and keeps changing between digits and the two cases.
_LONG_PART = re.compile(r"(?<=[^/]/)[^/]{10,}")
_CHANGE = re.compile(r"(?=[a-zA-Z]\d|\d[a-zA-Z]|[a-z][A-Z])")


@dataclass(frozen=True, kw_only=True)
class Address:
    url: str  # if public, with no credential
    public: bool


def without_credentials(url: str) -> str:
    """Drops a login, a signed query and conda's /t/TOKEN/. Escapes what a Dockerfile would not take as text."""
    parts = urlsplit(url)
    path = re.sub(r"^(/conda)?/t/[^/]+(?=/)", r"\1", parts.path)
    return urlunsplit((parts.scheme, quote(netloc(url), safe=":[]"), quote(path, safe="/%+!@:=,"), "", ""))


def find(fetcher: Fetcher, files: Iterable[File]) -> dict[File, Address]:
    """A file that no server holds, such as one made from a git commit, is left out."""
    settings = read_settings()

    def stranger(certificates: str | None) -> WebSession:
        return WebSession(homes=(), certificates=certificates, client_certificate=None, proxy=settings.proxy)

    sessions = {"pypi": stranger(settings.certificates), "conda": stranger(settings.conda_certificates)}

    def tokens(file: File) -> list[str]:
        named = [source.address for source in file.wishes.sources] if isinstance(file, Located) else []
        homes = (*settings.indexes, *settings.links, settings.channel, *named)
        parts = (part for home in homes for part in _LONG_PART.findall(unquote(home)))
        return [part for part in parts if len(_CHANGE.findall(part)) > 1]

    def one(file: File) -> Address | None:
        session, given = fetcher.locate(file)
        if not is_remote(given):
            return None
        url = without_credentials(given)
        # Anyone can download from an address that holds a token, so that alone does not make it public.
        if (
            redact(url) == url
            and not any(token in unquote(url) for token in tokens(file))
            and _is_public(sessions[file.source], url)
        ):
            return Address(url=url, public=True)
        # With the login, a file that is missing and a server that is down show as what they are.
        with session.get(given, headers={"Range": "bytes=0-0"}, stream=True) as response:
            if not response.ok:
                raise Unavailable(f"{host(url)} does not have {file.basename}. Use a full mirror.")
        return Address(url=url, public=False)

    served = [file for file in files if file.source in sessions]
    pool = ThreadPoolExecutor(8)
    try:
        return {file: found for file, found in zip(served, pool.map(one, served), strict=True) if found}
    finally:
        pool.shutdown(cancel_futures=True)


def _is_public(session: WebSession, url: str) -> bool:
    """A server may refuse a stranger, deny that the file exists, or send them to a page to log in on."""
    try:
        # An `auth` that does nothing keeps ~/.netrc out.
        with session.get(url, headers={"Range": "bytes=0-0"}, auth=lambda request: request, stream=True) as response:
            return response.ok and not (response.history and "html" in response.headers.get("Content-Type", ""))
    except Unavailable:
        return False
