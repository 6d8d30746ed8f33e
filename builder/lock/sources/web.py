"""HTTP with retries, in which no error message carries a password."""

import os
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from builder.errors import BadInput, Unavailable
from builder.system.secrets import redact

CONNECT_SECONDS = 20
STALL_SECONDS = 60.0
BACKOFF_SECONDS = 1.0


class Forbidden(Unavailable):
    """The server answered 403."""


def netloc(url: str) -> str:
    return urlsplit(url).netloc.rpartition("@")[2]


def host(url: str) -> str:
    """For a message."""
    return redact(netloc(url))


class WebSession(requests.Session):
    def __init__(
        self, *, homes: Iterable[str], certificates: str | None, client_certificate: str | None, proxy: str | None
    ) -> None:
        """`homes` are the configured addresses. A password in one is sent to that server, and to no other."""
        super().__init__()
        self._logins: dict[tuple[str, str], dict[str, tuple[str, str]]] = {}
        for url in homes:
            self.log_in(url)
        self._options: dict[str, Any] = {"verify": certificates or True, "cert": client_certificate}
        if proxy:
            self._options["proxies"] = {"http": proxy, "https": proxy}
        retry = Retry(3, backoff_factor=BACKOFF_SECONDS, status_forcelist=(408, 429, 500, 502, 503, 504), other=0)
        for scheme in ("http://", "https://"):
            self.mount(scheme, HTTPAdapter(max_retries=retry, pool_maxsize=16))

    def log_in(self, url: str, variables: str = "") -> None:
        """With what the address holds, or else the two variables whose names begin with `variables`."""
        try:
            login, origin = requests.utils.get_auth_from_url(url), _origin(url)
        except ValueError:
            raise BadInput("The address of an index is malformed. Correct it.") from None
        if variables and not login[1]:
            login = os.environ.get(f"{variables}_USERNAME", login[0]), os.environ.get(f"{variables}_PASSWORD", "")
        if any(login):
            self._logins[origin] = self._logins.get(origin, {}) | {urlsplit(url).path: login}

    def _login_for(self, url: str) -> tuple[str, str] | None:
        """One server may hold several indexes, each with a token of its own."""
        logins, path = self._logins.get(_origin(url), {}), urlsplit(url).path
        return (
            logins[max(logins, key=lambda home: len(os.path.commonpath([home or "/", path or "/"])))]
            if logins
            else None
        )

    def request(self, method: str | bytes, url: str | bytes, *args: Any, **options: Any) -> requests.Response:
        url = str(url)
        # Given for each request, since requests lets its own variables outrank a session's settings.
        options = {"timeout": (CONNECT_SECONDS, STALL_SECONDS), **self._options, **options}
        options.setdefault("auth", self._login_for(url))
        try:
            response = super().request(method, url, *args, **options)
        except requests.exceptions.SSLError as error:
            raise Unavailable(
                f"The certificate of {host(url)} is not trusted. Point PIP_CERT at your certificate authority's file."
            ) from error
        except requests.RequestException as error:
            cause = re.search(r"too many \d+ error|timed out|\[Errno -?\d+\] [\w ]+", str(error))
            raise Unavailable(
                f"Cannot reach {host(url)}: {cause[0] if cause else type(error).__name__}. "
                "Check the network and your index, mirror and proxy settings."
            ) from error
        except ValueError as error:  # from a redirect
            raise Unavailable(f"{host(url)} pointed to an address that is malformed. Use another mirror.") from error
        if response.status_code in (401, 403, 407):
            raise (Forbidden if response.status_code == 403 else Unavailable)(
                f"{host(url)} refused the request ({response.status_code}). "
                "Check the user and password in its address or in ~/.netrc."
            )
        if not response.ok and response.status_code not in (404, 416):
            raise Unavailable(f"{host(url)} answered {response.status_code}. Try again, or use another mirror.")
        return response


def _origin(url: str) -> tuple[str, str]:
    return urlsplit(url).scheme, netloc(url)
