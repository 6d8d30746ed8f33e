"""Push through the engine, where it keeps the layers compressed."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import docker.errors
import requests

from builder.containers import engine, phrases
from builder.containers.image import Image
from builder.containers.registry.logins import find_login
from builder.containers.registry.reference import DIGEST, Repository
from builder.errors import Error, Failed, Unavailable


def is_quicker(client: engine.Client) -> bool:
    """The classic store would compress again each layer that it did not itself push or download."""
    with engine.translated_errors():
        return engine.has_containerd_store(client)


def push(client: engine.Client, image: Image, repository: Repository, tag: str) -> str | None:
    login = find_login(repository.host)
    auth = {**asdict(login), "serveraddress": repository.host} if login else {}
    name = f"{repository}:{tag}"
    with engine.translated_errors():
        client.api.tag(image.id, str(repository), tag, force=True)
        try:
            events = list(_without_progress(client.api.push(name, stream=True, decode=True, auth_config=auth)))
        finally:
            _untag(client, image, name)
    if problem := engine.stream_error(events):
        raise _failure(repository, problem)
    said = "\n".join(str(event.get("status")) for event in events)
    found = re.search(rf"digest: ({DIGEST})", said)
    return found[1] if found else None


def _without_progress(events: Iterable[dict[str, Any]]) -> Iterable[dict[str, Any]]:
    return (event for event in events if not event.get("progressDetail"))


def _untag(client: engine.Client, image: Image, name: str) -> None:
    with suppress(docker.errors.DockerException, requests.RequestException):
        # Removing an image's last tag would remove the image.
        if len(client.images.get(image.id).tags) > 1:
            client.api.remove_image(name, noprune=True)


def _failure(repository: Repository, problem: str) -> Error:
    what = "Docker said"
    # The query of an upload's address is a signed state.
    problem = re.sub(r"\?[^\s\"]+", "", problem)[:500].rstrip(".")
    if phrases.says(problem, phrases.PUSH_DENIED):
        return Failed(f"{what}: {problem}. Run `docker login {repository.host}` with an account that may push there.")
    if phrases.says(problem, phrases.REGISTRY_UNTRUSTED):
        return Unavailable(f"{what}: {problem}. The engine needs it in /etc/docker/certs.d or `insecure-registries`.")
    if phrases.says(problem, phrases.REGISTRY_OUT_OF_REACH):
        return Unavailable(f"{what}: {problem}. Run the same command again.")
    if phrases.says(problem, phrases.BLOB_MISSING):
        return Unavailable(
            f"{what}: {problem}. Its containerd store skipped a layer that it had under another digest. "
            "Remove the images that share this one's base, then pull the base and build again."
        )
    return engine.failure(what, f"{problem}. Run the same command again once that is put right.")
