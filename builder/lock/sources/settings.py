"""The user's index, mirror, proxy and certificate settings. Addresses may hold passwords: never store them."""

import ast
import os
import re
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec
import tomli
import yaml

from builder.errors import BadInput
from builder.system import paths
from builder.system.files import read_text

CHANNEL = "conda-forge"


@dataclass(frozen=True, kw_only=True)
class Settings:
    indexes: tuple[str, ...] = field(repr=False)  # the main one first
    links: tuple[str, ...] = field(repr=False)  # pip's find-links
    no_index: bool
    channel: str = field(repr=False)
    proxy: str | None = field(repr=False)
    certificates: str | None
    conda_certificates: str | None
    client_certificate: str | None


def read_settings() -> Settings:
    env, conda = os.environ, _conda_settings()
    pip = _pip_settings(tuple(item for item in env.items() if item[0].startswith(("PIP_", "XDG_", "HOME"))))
    uv = _uv_settings()
    listed = [each for each in uv.index if not each.explicit]
    index = env.get("UV_DEFAULT_INDEX") or env.get("UV_INDEX_URL") or pip.get("index-url")
    index = index or next((each.url for each in listed if each.default), uv.index_url) or public_index()
    extra = " ".join(
        [env.get("UV_INDEX", ""), env.get("UV_EXTRA_INDEX_URL", ""), pip.get("extra-index-url", "")]
    ).split()
    extra += [*(each.url for each in listed if not each.default), *uv.extra_index_url]
    certificates = pip.get("cert") or env.get("REQUESTS_CA_BUNDLE") or env.get("SSL_CERT_FILE")
    certificates = certificates and os.path.expanduser(certificates)
    conda_certificates = str(env.get("CONDA_SSL_VERIFY") or conda.get("ssl_verify") or "")
    if certificates and not Path(certificates).exists():
        raise BadInput(f"The certificate file {certificates} does not exist. Correct PIP_CERT or pip's `cert`.")
    return Settings(
        indexes=tuple(dict.fromkeys(re.sub(r"^[\w-]+=", "", url).rstrip("/") + "/" for url in [index, *extra])),
        links=tuple(os.path.expanduser(each) for each in pip.get("find-links", "").split()),
        no_index=pip.get("no-index", "").lower() in ("1", "true", "yes", "on"),
        channel=_channel(conda).rstrip("/") + "/",
        proxy=pip.get("proxy"),
        certificates=certificates,
        conda_certificates=conda_certificates if os.path.exists(conda_certificates) else certificates,
        client_certificate=pip.get("client-cert"),
    )


def is_public_index(url: str) -> bool:
    """Also under the name that it had as a part of python.org."""
    public = urlsplit(public_index()).netloc
    return url.partition("://")[2].partition("/")[0].lower() in (public, public.replace(".", ".python."))


def public_index() -> str:
    from pypi_simple import PYPI_SIMPLE_ENDPOINT

    return PYPI_SIMPLE_ENDPOINT


@lru_cache(maxsize=8)
def _pip_settings(_environment: object) -> dict[str, str]:
    """Ask pip, which knows where its files are. Its variables outrank `[install]`, which outranks `[global]`."""
    env = paths.without_current_folder(os.environ)
    if named := paths.from_variable("PIP_CONFIG_FILE"):
        env["PIP_CONFIG_FILE"] = str(named)
    # Python would import from the current folder, which may be a stranger's.
    command = [sys.executable, "-m", "pip", "config", "list"]
    listed = subprocess.run(command, cwd="/", env=env, capture_output=True, text=True)
    if listed.returncode:
        raise BadInput("pip cannot read its configuration. Run `pip config list` to see why.")
    values = dict(line.partition("=")[::2] for line in listed.stdout.splitlines())
    return {
        key.removeprefix(section): ast.literal_eval(value)
        for section in ("global.", "install.", ":env:.")
        for key, value in values.items()
        if key.startswith(section)
    }


class _UvIndex(msgspec.Struct):
    url: str
    default: bool = False
    explicit: bool = False


class _UvSettings(msgspec.Struct, rename="kebab"):
    index: list[_UvIndex] = []
    index_url: str = ""
    extra_index_url: list[str] = []


def _uv_settings() -> _UvSettings:
    path = (paths.from_variable("XDG_CONFIG_HOME") or Path.home() / ".config") / "uv/uv.toml"
    try:
        return msgspec.convert(tomli.loads(read_text(path, 2**20) if path.is_file() else ""), _UvSettings)
    except ValueError as error:
        raise BadInput(f"{path} cannot be read: {error}. Correct it.") from None


def _conda_settings() -> dict[str, Any]:
    merged: dict[str, Any] = {}
    home = Path.home()
    named = filter(None, map(paths.from_variable, ("CONDARC", "MAMBARC")))
    for path in (Path("/etc/conda/.condarc"), home / ".conda/.condarc", home / ".condarc", home / ".mambarc", *named):
        if path.is_file():
            try:
                merged |= yaml.safe_load(path.read_bytes()) or {}
            except (yaml.YAMLError, TypeError, ValueError) as error:
                raise BadInput(f"{path} is not a YAML mapping. Correct it.") from error
    return merged


def _channel(conda: Mapping[str, Any]) -> str:
    if whole := os.environ.get("BUILD_IMAGES_CONDA_CHANNEL"):
        return whole
    if mirrors := (conda.get("mirrored_channels") or {}).get(CHANNEL):
        return str(mirrors[0])
    alias = os.environ.get("CONDA_CHANNEL_ALIAS") or os.environ.get("MAMBA_CHANNEL_ALIAS") or conda.get("channel_alias")
    if server := (conda.get("custom_channels") or {}).get(CHANNEL) or alias:
        return f"{os.path.expandvars(server).rstrip('/')}/{CHANNEL}"
    from rattler import Channel

    return str(Channel(CHANNEL).base_url)
