"""HTTP to one repository: the choice of scheme, authentication, retries and size limits."""

import base64
import os
import re
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from email.utils import parsedate_to_datetime
from functools import cached_property
from http.cookiejar import DefaultCookiePolicy
from typing import IO, Any
from urllib.parse import urljoin, urlsplit

import msgspec
import requests
from requests.adapters import HTTPAdapter
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from builder.containers.registry import reasons
from builder.containers.registry.logins import Login, find_login
from builder.containers.registry.reference import DOCKER_HUB, Repository, is_loopback
from builder.errors import Failed, Unavailable

INSECURE_VARIABLE = "BUILD_IMAGES_INSECURE_REGISTRIES"
SIZE_LIMIT = 8 * 2**20
BUSY = (408, 429, 500, 502, 503, 504)
# Waits 0, 1, 2, 4 and 8 seconds, or what Retry-After asks for. Only an upload is not safe to repeat.
RETRY = Retry(
    total=5,
    connect=3,
    read=2,
    other=0,
    status_forcelist=BUSY,
    allowed_methods=None,
    backoff_factor=0.5,
    retry_after_max=60,
    raise_on_status=False,
)
_TIMEOUT_SECONDS = (15, 60)
_CONNECTIONS = 32


@dataclass(frozen=True, kw_only=True)
class Reply:
    status: int
    headers: Mapping[str, str]
    content: bytes
    url: str
    next_page: str | None
    secrets: tuple[str, ...] = field(default=(), repr=False)  # which a refusal might quote

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    def describe(self) -> str:
        said = reasons.stated(self.content, self.secrets)
        return f"{self.status} ({said})" if said else str(self.status)


class Busy(Unavailable):
    retry_after = 0.0


class _Token(msgspec.Struct):
    token: str = ""
    access_token: str = ""


def address(base: str, given: str) -> str:
    """Where an address that a registry gave leads."""
    try:
        return urljoin(base, given)
    except ValueError as error:
        raise _malformed(urlsplit(base).netloc) from error


def _malformed(host: str) -> Failed:
    return Failed(f"{host} pointed to an address that is malformed. Correct the registry's or its proxy's settings.")


def allows_plain_http(host: str) -> bool:
    return is_loopback(host) or host in os.environ.get(INSECURE_VARIABLE, "").replace(",", " ").split()


class Transport:
    """Threads may share one."""

    def __init__(self, repository: Repository, *, push: bool) -> None:
        self._host = repository.host
        self._repository = repository
        self._actions: tuple[str, ...] = ("pull", "push") if push else ("pull",)
        # How far the registry's clock is ahead of this machine's.
        self.skew: timedelta | None = None
        self._authorization: str | None = None
        self._secrets: tuple[str, ...] = ()
        self._guard = threading.Lock()
        self._retrying, self._once = _session(RETRY), _session(0)

    @cached_property
    def origin(self) -> str:
        host = "registry-1.docker.io" if self._host == DOCKER_HUB else self._host
        if allows_plain_http(host):
            try:
                self._send("GET", f"https://{host}/v2/")
            except _NoTls:
                return f"http://{host}"
        return f"https://{host}"

    def request(self, method: str, path: str, **options: Any) -> Reply:
        """`path` is relative to the repository, or is an address that the registry gave."""
        url = address(f"{self.origin}/v2/{self._repository.path}/", path)
        if not self._is_own(url):
            # Such as a storage service for uploads. It does not get the login.
            return self._send(method, self._checked(url), **options)
        used = self._authorization
        reply = self._send(method, url, used, **options)
        challenge = reply.headers.get("WWW-Authenticate", "")
        if (reply.status == 401 or (reply.status == 403 and challenge)) and self._is_own(reply.url):
            reply = self._send(method, url, self._answer(challenge, used), **options)
        if reply.status in (401, 403):
            raise self._denied(reply.describe())
        with suppress(ValueError, TypeError):
            skew = parsedate_to_datetime(reply.headers.get("Date", "")) - datetime.now(timezone.utc)
            # An answer that was slow, or came from a cache, looks too early.
            self.skew = skew if self.skew is None else max(skew, self.skew)
        return reply

    def _is_own(self, url: str) -> bool:
        return url.lower().startswith(tuple(f"{self.origin.lower()}{port}/" for port in ("", ":443")))

    def _checked(self, url: str) -> str:
        try:
            parts = urlsplit(url)
        except ValueError:
            parts = urlsplit("")
        plain = parts.scheme == "http" and allows_plain_http(self._host) and allows_plain_http(parts.netloc)
        if parts.scheme != "https" and not plain:
            raise Failed(
                f"{self._host} points to {parts.scheme}://{parts.netloc}, which is not HTTPS. "
                f"Correct the registry's address settings, or name both hosts in {INSECURE_VARIABLE}."
            )
        return url

    def _answer(self, challenge: str, refused: str | None) -> str:
        kind, _, rest = challenge.partition(" ")
        fields = {name.lower(): value for name, value in re.findall(r'(\w{1,20})="?((?<=")[^"]*|[^,]*)', rest)}
        with self._guard:
            actions = tuple(dict.fromkeys([*self._actions, *self._asked(fields.get("scope", ""))]))
            if self._authorization and self._authorization != refused and actions == self._actions:
                return self._authorization  # Another thread has just renewed it.
            login = find_login(self._host)
            self._secrets = (login.password, login.identitytoken) if login else ()
            if kind.lower() == "bearer":
                self._authorization = f"Bearer {self._token(fields, actions, login)}"
                self._actions = actions
            elif login:
                self._authorization = _basic(login)
            else:
                raise self._denied("401, and Docker has no login for it")
            return self._authorization

    def _asked(self, scopes: str) -> list[str]:
        """Registries name rights differently, and some refuse a name that they lack. So the challenge's are used."""
        named = (scope.rpartition(":") for scope in scopes.split())
        ours = (actions for resource, _, actions in named if resource.endswith(f":{self._repository.path}"))
        return [action for actions in ours for action in actions.split(",") if action]

    def _token(self, challenge: Mapping[str, str], actions: tuple[str, ...], login: Login | None) -> str:
        realm = self._checked(challenge.get("realm") or "")
        scope = f"repository:{self._repository.path}:{','.join(actions)}"
        wanted = {"service": challenge.get("service") or "", "scope": scope}
        if login and login.identitytoken:
            grant = {"grant_type": "refresh_token", "refresh_token": login.identitytoken, "client_id": "tf-gpu-images"}
            reply = self._send("POST", realm, data=wanted | grant, allow_redirects=False)
        else:
            reply = self._send("GET", realm, _basic(login) if login else None, params=wanted)
        if not reply.ok:
            raise self._denied(f"{reply.describe()} from its token service")
        try:
            found = msgspec.json.decode(reply.content, type=_Token)
        except ValueError:
            found = _Token()
        token = found.token or found.access_token
        if not (token and token.isascii() and token.isprintable()):
            raise self._denied("its token service gave no token")
        return token

    def _denied(self, detail: str) -> Failed:
        return Failed(
            f"Access to {self._repository} was denied: {detail}. "
            f"If that gives no other cause, check the name, and `docker login {self._host}` with an account that has "
            "the right to it."
        )

    def _send(
        self,
        method: str,
        url: str,
        authorization: str | None = None,
        into: IO[bytes] | None = None,
        once: bool = False,
        **options: Any,
    ) -> Reply:
        """A good answer goes `into` that file, if one is given, and may then be of any size. `once` bars retries."""

        # Given as `auth`, which keeps requests from putting a ~/.netrc entry in its place.
        def authorize(request: requests.PreparedRequest) -> requests.PreparedRequest:
            if authorization:
                request.headers["Authorization"] = authorization
            return request

        target = urlsplit(url).netloc
        if is_loopback(target):
            options["proxies"] = {"no_proxy": urlsplit(url).hostname}
        options.setdefault("timeout", _TIMEOUT_SECONDS)
        try:
            with (self._once if once else self._retrying).request(
                method, url, auth=authorize, stream=True, **options
            ) as response:
                if into and response.ok:
                    into.writelines(response.iter_content(2**20))
                content = b"" if into and response.ok else self._read(response)
        except requests.RequestException as error:
            raise _unreachable(target, error) from error
        except ValueError as error:  # from a redirect
            raise _malformed(target) from error
        reply = Reply(
            status=response.status_code,
            headers=response.headers,
            content=content,
            url=response.url,
            next_page=response.links.get("next", {}).get("url"),
            secrets=(*self._secrets, (authorization or "").partition(" ")[2]),
        )
        if reply.status in BUSY:
            state = "is limiting requests" if reply.status == 429 else "is failing"
            busy = Busy(f"{target} {state}: it answered {reply.describe()} to every try. Run the same command later.")
            with suppress(InvalidHeader):
                busy.retry_after = RETRY.parse_retry_after(reply.headers.get("Retry-After", "0"))
            raise busy
        return reply

    def _read(self, response: requests.Response) -> bytes:
        content = bytearray()
        for chunk in response.iter_content(2**16):
            content += chunk
            if len(content) > SIZE_LIMIT:
                raise Failed(f"{self._host} sent a document of over {SIZE_LIMIT >> 20} MiB. Check the image's name.")
        return bytes(content)


class _NoTls(Unavailable):
    pass


def _session(retries: Retry | int) -> requests.Session:
    session = requests.Session()
    # Harbor takes a client that returns its cookie for a browser, and refuses its writes for want of a CSRF token.
    session.cookies.set_policy(DefaultCookiePolicy(allowed_domains=()))
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=retries, pool_maxsize=_CONNECTIONS))
    return session


def _basic(login: Login) -> str:
    return "Basic " + base64.b64encode(f"{login.username}:{login.password}".encode()).decode()


def _unreachable(host: str, error: requests.RequestException) -> Unavailable:
    # The error's own text is left out: it holds the URL, which may carry a signature.
    text = str(error)
    if "CERTIFICATE_VERIFY_FAILED" in text:
        return Unavailable(f"The certificate of {host} is not trusted. Point REQUESTS_CA_BUNDLE at its authority.")
    if isinstance(error, requests.exceptions.SSLError):
        return _NoTls(f"{host} does not speak HTTPS. If plain HTTP is meant, name it in {INSECURE_VARIABLE}.")
    causes = {
        "ProxyError": "the proxy did not connect",
        "refused": "the connection was refused",
        "NameResolutionError": "its name does not resolve",
        "timed out": "it did not answer in time",
    }
    cause = next((cause for sign, cause in causes.items() if sign in text), "the connection broke")
    return Unavailable(f"Cannot reach the registry {host}: {cause}. Check it and the network; then run this again.")
