"""Hosted registries, played by a proxy in front of `docker-registry`. Each does what the source beside it says.

with FaultyProxy(registry) as proxy:
    hosted = GitLab(proxy, registry)
    registry.log_in(folder, monkeypatch, password=PASSWORD, host=proxy.host)
"""

import base64
import hashlib
import json
import re
import shutil
import uuid
from collections import defaultdict
from urllib.parse import parse_qs, urlsplit

from loopback_registry import USER

PASSWORD = "the-pa55word"
INDEX = "application/vnd.oci.image.index.v1+json"
EMPTY = "application/vnd.oci.empty.v1+json"
IMAGE_CONFIGS = ("application/vnd.oci.image.config.v1+json", "application/vnd.docker.container.image.v1+json")


def refusal(status, code, detail=None, **headers):
    error = {"code": code, "message": code.lower().replace("_", " "), "detail": detail}
    return status, {"Content-Type": "application/json", **headers}, json.dumps({"errors": [error]}).encode()


class Hosted:
    """The distribution standard with tokens. A token has only those of the login's rights that were asked for."""

    rights = frozenset({"pull", "push", "delete"})
    to_list, to_delete = "pull", "delete"
    has_referrers = says_subject = deletes_tags = True

    def __init__(self, proxy, registry):
        self.proxy, self.registry = proxy, registry
        self.tokens, self.referrers = {}, defaultdict(dict)
        self.uploaded = 0  # bytes
        self.pulls = []  # the manifests that were fetched with GET
        proxy.on("^GET /token", self._token)
        proxy.on(" /v2/", self._serve)

    def refuses_scope(self, actions):
        return None

    def refuses_manifest(self, name, manifest):
        return None

    def pass_on(self, request):
        return request.forward()

    def _token(self, request):
        if request.headers.get("Authorization") != "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode():
            return refusal(401, "UNAUTHORIZED", "wrong login")
        scopes = parse_qs(urlsplit(request.path).query).get("scope", [])
        actions = {action for scope in scopes for action in scope.rpartition(":")[2].split(",")}
        self.tokens[token := uuid.uuid4().hex] = actions & self.rights
        return self.refuses_scope(actions) or (200, {}, json.dumps({"token": token}).encode())

    def _needs(self, method, kind):
        if (method, kind) == ("DELETE", "manifests"):
            return self.to_delete
        return self.to_list if kind == "tags" else "pull" if method in ("GET", "HEAD") else "pull,push"

    def _serve(self, request):
        path = re.fullmatch(r"/v2/(.+?)/(manifests|blobs|tags|referrers)/([^?]*).*", request.path)
        granted = self.tokens.get(request.headers.get("Authorization", "").removeprefix("Bearer "))
        challenge = f'Bearer realm="http://{self.proxy.host}/token",service="hosted"'
        if not path:
            return None if granted is not None else refusal(401, "UNAUTHORIZED", **{"WWW-Authenticate": challenge})
        repository, kind, name = path.groups()
        needs = self._needs(request.command, kind)
        if not set(needs.split(",")) <= (granted or set()):
            challenge += f',scope="repository:{repository}:{needs}"'
            return refusal(401, "UNAUTHORIZED", [{"Action": needs}], **{"WWW-Authenticate": challenge})
        if kind == "blobs":
            self.uploaded += len(request.body)
        if kind == "referrers" and self.has_referrers:
            listed = {"schemaVersion": 2, "mediaType": INDEX, "manifests": list(self.referrers[name].values())}
            return 200, {"Content-Type": INDEX}, json.dumps(listed).encode()
        if kind == "manifests" and request.command == "PUT":
            return self.refuses_manifest(name, json.loads(request.body)) or self._put(request)
        if kind == "manifests" and request.command == "DELETE" and self.deletes_tags:
            shutil.rmtree(
                self.registry.storage / f"docker/registry/v2/repositories/{repository}/_manifests/tags/{name}"
            )
            return 202, {}, b""
        if kind == "manifests" and request.command == "GET":
            self.pulls.append(name)
        return self.pass_on(request)

    def _put(self, request):
        status, headers, body = self.pass_on(request)
        manifest, digest = json.loads(request.body), "sha256:" + hashlib.sha256(request.body).hexdigest()
        if status == 201 and (subject := manifest.get("subject")):
            entry = {"mediaType": manifest["mediaType"], "digest": digest, "size": len(request.body)}
            kind = manifest.get("artifactType") or manifest["config"]["mediaType"]
            self.referrers[subject["digest"]][digest] = entry | {"artifactType": kind}
            headers |= {"OCI-Subject": subject["digest"]} if self.says_subject else {}
        return status, headers, body


class GitLab(Hosted):
    """Its "Supported Media Types", of which these matter here, and `dbPutManifestV2`, which takes any layer.

    That it names the subject and lists nothing, and its limit on an index, are the worst case and not from a source.
    """

    has_referrers = False
    TYPES = (*IMAGE_CONFIGS, EMPTY, "application/vnd.cyclonedx+json")
    most_entries = 200

    def refuses_manifest(self, name, manifest):
        for kind in (manifest.get("artifactType"), manifest.get("config", {}).get("mediaType")):
            if kind and kind not in self.TYPES:
                return refusal(400, "MANIFEST_INVALID", f"unknown media type: {kind}")
        if len(manifest.get("manifests", ())) > self.most_entries:
            return refusal(400, "MANIFEST_REFERENCE_LIMIT")
        return None


class GitLabCom(GitLab):
    """oras-go#1396: the tag sha256-HEX is taken for the digest."""

    def pass_on(self, request):
        request.path = re.sub(r"/manifests/sha256-([0-9a-f]{64})$", r"/manifests/sha256:\1", request.path)
        return request.forward()


class GitLabWithApi(GitLab):
    """The worst case, not from a source: the API lists each attachment with neither its type nor its annotations."""

    has_referrers = True


class Acr(Hosted):
    """With a repository token. Harbor's azurecr/auth.go: listing tags is a right of its own."""

    rights = Hosted.rights | {"metadata_read"}
    to_list = "metadata_read"


class Quay(Hosted):
    """endpoints/v2/v2auth.py and manifest.py. It sends no OCI-Subject."""

    to_delete = "pull,push"
    says_subject = False

    def refuses_scope(self, actions):
        if actions - {"pull", "push", "*"}:
            return refusal(400, "INVALID_REQUEST", "Unable to decode repository and actions")
        return None


class OldQuay(Quay):
    """Without IGNORE_UNKNOWN_MEDIATYPES, it takes only the types of images."""

    has_referrers = False

    def refuses_manifest(self, name, manifest):
        known = r"application/vnd\.(oci\.image|docker)\."
        parts = [*manifest.get("layers", ()), *filter(None, [manifest.get("config")])]
        if not all(re.match(known, part["mediaType"]) for part in parts):
            return refusal(400, "MANIFEST_INVALID", {"message": "failed to parse manifest"})
        return None


class DockerHub(Hosted):
    """It counts each of `pulls`. The login may not delete."""

    rights = frozenset({"pull", "push"})
    deletes_tags = False


class Ghcr(Hosted):
    """It sends those who ask for referrers to its web site."""

    has_referrers = says_subject = deletes_tags = False

    def pass_on(self, request):
        return (303, {"Location": "/web-site"}, b"") if "/referrers/" in request.path else request.forward()


class Ecr(Hosted):
    """containers-roadmap#2783: 405 for a manifest with a subject."""

    deletes_tags = False

    def refuses_manifest(self, name, manifest):
        return refusal(405, "UNSUPPORTED", "Invalid parameter at 'ImageManifest'") if "subject" in manifest else None


class ArtifactRegistry(Hosted):
    """It takes a blob in one PUT only."""

    def pass_on(self, request):
        return refusal(405, "UNSUPPORTED") if request.command == "PATCH" else request.forward()
