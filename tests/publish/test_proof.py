"""Attachments, the bill of materials and signatures."""

import json
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
import requests
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from faulty_proxy import FaultyProxy
from packageurl import PackageURL
from records import gpu_run

from builder.build.plan import plan_cell
from builder.containers import labels
from builder.containers.registry import images, referrers
from builder.containers.registry.client import Registry
from builder.containers.registry.oci import INDEX, Document, Manifest
from builder.errors import BadInput, Failed, Unavailable
from builder.gate import proof
from builder.lock.model import File
from builder.publish import history, sbom, signing

BOTH = ["preflight", "gpu"]


def index(*entries):
    return Document(INDEX, msgspec.json.encode(Manifest(schema_version=2, media_type=INDEX, manifests=entries)))


def test_attachments_made_at_once_are_all_listed(candidate, registry):
    digest = candidate()

    def attach(number):
        own = Registry(registry.repository(), push=True)
        referrers.attach(own, own.manifest(digest), [Document("text/plain", b"%d" % number)])

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(attach, range(6)))
    kinds = [entry.artifact_type for entry in referrers.attached(Registry(registry.repository()), digest)]
    assert kinds == [proof.EVIDENCE, *["text/plain"] * 6]


def test_a_registry_with_the_referrers_api(act, staged, saved, proxy, registry, cell):
    """The real registry lacks that API, so the proxy plays it, one entry to a page."""
    listed = []

    def note(request):
        status, headers, body = request.forward()
        document = Document(request.headers["Content-Type"], request.body)
        if (manifest := document.parse(Manifest)).subject and "trial" not in manifest.artifact_type:
            listed.append(msgspec.structs.replace(document.descriptor, artifact_type=manifest.artifact_type))
            headers["OCI-Subject"] = manifest.subject.digest
        return status, headers, body

    def page(request):
        path, _, number = request.path.partition("?page=")
        number = int(number or 0)
        more = {"Link": f'<{path}?page={number + 1}>; rel="next"'} if listed[number + 1 :] else {}
        return 200, {"Content-Type": INDEX, **more}, index(*listed[number : number + 1]).content

    proxy.on("^PUT .*/manifests/", note)
    proxy.on("^GET .*/referrers/", page)
    assert act("publish", *saved(gpu_run(digest=staged(to=proxy.repository()))), to=proxy.repository()).code == 0
    assert history.read_release(proxy.repository(), cell).verdict.verified
    assert (len(listed), [tag for tag in registry.tags() if tag.startswith("sha256-")]) == (2, [])


def test_an_attached_record_that_cannot_be_read_blocks(act, candidate, saved, registry, cell):
    digest = candidate()
    own = Registry(registry.repository(), push=True)
    referrers.attach(own, own.manifest(digest), [Document(proof.EVIDENCE, b'{"format": 99}')])
    done = act("publish", *saved(gpu_run(digest=digest)))
    assert (done.code, "Upgrade tf-gpu-images" in done.err, cell.tag in registry.tags()) == (1, True, False)


def test_an_index_must_hold_one_image_for_our_platform(staged, registry):
    own = Registry(registry.repository(), push=True)
    first, second = (images.find(own, staged()) for _ in range(2))

    def entry(image, architecture):
        return msgspec.structs.replace(
            image.manifest.descriptor, platform={"os": "linux", "architecture": architecture}
        )

    wrapped = index(entry(second, "unknown"), entry(first, "amd64"))
    own.tag("wrapped", wrapped)
    found = images.find(own, "wrapped")
    assert (found.identity, found.digest, found.size) == (first.identity, wrapped.digest, first.size)
    own.tag("two", index(entry(first, "amd64"), entry(second, "amd64")))
    with pytest.raises(Failed, match="exactly one"):
        images.find(own, "two")


@pytest.mark.parametrize(("body", "said"), [(b"<html>", "not a valid"), (b"{}", "not a valid"), (None, "over 8 MiB")])
def test_a_server_that_is_no_registry(run, body, said):
    with FaultyProxy(None) as server:
        server.on("", (200, {}, body or b" " * 9 * 2**20))
        done = run("inspect", f"{server.repository()}:latest")
    assert (done.code, said in done.err) == (1, True)


def test_an_upload_to_another_host_does_not_carry_the_login(proxy, registry, monkeypatch, tmp_path):
    registry.log_in(tmp_path / "docker", monkeypatch, password="secret", host=proxy.host)
    carried = []
    with FaultyProxy(None) as storage:
        storage.on("^PUT", lambda request: carried.append(request.headers["Authorization"]) or (201, {}, b""))
        proxy.on("^HEAD", (401, {"WWW-Authenticate": 'Basic realm="x"'}, b""), times=1)
        proxy.on("^POST", (202, {"Location": f"http://{storage.host}/upload"}, b""))
        Registry(proxy.repository(), push=True).put_blob(Document("text/plain", b"x"))
    assert carried == [None]


def test_the_bill_of_materials_is_valid_and_lists_every_locked_file(act, staged, saved, registry, matrix, cell):
    plan = plan_cell(matrix, cell)
    digest = staged(more_labels={labels.RECIPE: plan.recipe, labels.BASE_NAME: cell.stack.base})
    assert act("publish", *saved(gpu_run(digest=digest))).json[0]["notes"] == []
    blob = history.read_release(registry.repository(), cell).sbom
    text = requests.get(f"http://{registry.host}/v2/tf-gpu/blobs/{blob}", timeout=30).text
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(text) is None
    base, *packages = json.loads(text)["components"]
    assert (base["name"], json.loads(text)["metadata"]["component"]["version"]) == (cell.stack.base, digest)
    assert {package["hashes"][0]["content"] for package in packages} == {file.sha256 for file in plan.files}
    names = {(url.type, url.name, url.version) for url in (PackageURL.from_string(it["purl"]) for it in packages)}
    assert ("pypi", "tensorflow", "2.16.1") in names
    assert {("conda", "python"), ("pypi", "nvidia-cudnn-cu12")} <= {name[:2] for name in names}


@pytest.mark.parametrize("source", ["pypi", "git", "url"])
def test_a_python_package_is_listed_as_one_wherever_it_came_from(cell, source):
    file = File(source=source, name="own-tool", version="1.2", file="own_tool-1.2.tar", sha256="a" * 64, size=1)
    (package,) = json.loads(sbom.render(cell, "sha256:" + "b" * 64, {}, [file]))["components"]
    assert package["purl"] == "pkg:pypi/own-tool@1.2?file_name=own_tool-1.2.tar"


def test_no_bill_is_made_from_other_locks(act, local, cell, registry):
    local.build(cell, passed=BOTH, more_labels={labels.RECIPE: "other"})
    assert "not built from these locks" in act("publish").json[0]["notes"][0]
    assert history.read_release(registry.repository(), cell).sbom is None


def test_cosign_verifies_what_was_signed(act, staged, saved, registry, cell, cosign, monkeypatch):
    digest = staged()
    reference = f"{registry.repository()}:{cell.tag}"
    assert act("publish", "--sign-key", cosign.key).code == 1
    assert not cosign.verifies(f"{registry.repository()}@{digest}")

    with monkeypatch.context() as patch:
        patch.setenv("COSIGN_PASSWORD", "mistyped")
        done = act("publish", "--sign-key", cosign.key, *saved(gpu_run(digest=digest)))
    assert (done.code, "COSIGN_PASSWORD" in done.err, cell.tag in registry.tags()) == (1, True, False)

    monkeypatch.setenv(signing.KEY_VARIABLE, str(cosign.key))
    assert act("publish").code == 0
    # A later record rewrites the list that holds the signature.
    monkeypatch.delenv(signing.KEY_VARIABLE)
    assert act("publish", *saved(gpu_run(digest=digest, driver="550.0"))).code == 0
    assert cosign.verifies(reference)
    found = history.read_release(registry.repository(), cell)
    assert (found.signed, len(found.verdict.passes)) == (True, 2)


def test_signing_settings(monkeypatch, tmp_path):
    """Keyless signing needs Sigstore's services, so a script stands in for cosign."""
    assert signing.from_environment() is None
    with pytest.raises(BadInput, match="Choose one"):
        signing.configure("env://KEY", keyless=True)
    with pytest.raises(BadInput, match="not a file"):
        signing.configure(str(tmp_path / "absent.key"), keyless=False)
    monkeypatch.setenv(signing.KEYLESS_VARIABLE, "1")
    monkeypatch.delenv("REQUESTS_CA_BUNDLE", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Unavailable, match="not on PATH"):
        signing.from_environment()
    (tmp_path / "cosign").write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/called\necho "GitVersion: v$VERSION"\n')
    (tmp_path / "cosign").chmod(0o755)
    monkeypatch.setenv("VERSION", "2.4.1")
    with pytest.raises(Unavailable, match="too old"):
        signing.from_environment()
    monkeypatch.setenv("VERSION", "3.0.4")
    signing.from_environment().sign("localhost/tf@sha256:1", plain_http=False)
    assert (tmp_path / "called").read_text() == "sign --yes localhost/tf@sha256:1\n"
