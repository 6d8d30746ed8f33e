"""The conda-forge channel, or the user's mirror of it."""

import time
import uuid
from pathlib import Path

import requests
import urllib3
import zstandard

from builder.errors import Unavailable
from builder.lock.sources.settings import Settings
from builder.lock.sources.web import WebSession, host, netloc
from builder.system import paths

_FRESH_SECONDS = 3600


class Channel:
    def __init__(self, settings: Settings) -> None:
        self.url = settings.channel
        self.session = WebSession(
            homes=[self.url],
            certificates=settings.conda_certificates,
            client_certificate=settings.client_certificate,
            proxy=settings.proxy,
        )

    def repodata(self, platform: str) -> Path:
        path = paths.cache_dir() / "repodata" / f"{uuid.uuid5(uuid.NAMESPACE_URL, netloc(self.url))}-{platform}.json"
        if path.exists() and time.time() - path.stat().st_mtime < _FRESH_SECONDS:
            return path
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = path.with_suffix(f".{uuid.uuid4().hex}")
        try:
            self._download(f"{self.url}{platform}/repodata.json", scratch)
            scratch.replace(path)
        except (zstandard.ZstdError, requests.RequestException, urllib3.exceptions.HTTPError) as error:
            raise Unavailable(f"The package list from {host(self.url)} came damaged. Try again.") from error
        finally:
            scratch.unlink(missing_ok=True)
        return path

    def _download(self, url: str, target: Path) -> None:
        with target.open("wb") as file:
            if (response := self.session.get(url + ".zst", stream=True)).ok:
                zstandard.ZstdDecompressor().copy_stream(response.raw, file)
            elif (response := self.session.get(url, stream=True)).ok:
                file.writelines(response.iter_content(2**20))
            else:
                raise Unavailable(f"{host(self.url)} has no conda channel there. Check your conda mirror setting.")
