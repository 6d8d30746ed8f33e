"""One image as gzip and as zstd, what a push leaves out, and a build that is identical to a release."""

import io
import subprocess
import tarfile

import pytest
import requests
from loopback_registry import LoopbackRegistry
from plain_docker import docker_build
from real_engines import docker_28, podman
from records import gpu_run

from builder.containers import engine
from builder.containers.push import push_image
from builder.containers.registry import images
from builder.containers.registry.client import Registry

BOTH = ["preflight", "gpu"]
ZSTD = ("--compression", "zstd")
TWO_FRAMES = 2**27 + 1000  # of zstd


def uploads(proxy):
    return [line for line in proxy.seen if line.startswith("PUT") and "/blobs/uploads/" in line]


def test_one_gpu_pass_serves_both_forms_with_no_image_at_hand(act, staged, saved, shown, cell, elsewhere):
    gzip = staged()
    done = act("publish", *saved(gpu_run(digest=gzip)), *ZSTD)
    assert done.code == 0, done.err
    elsewhere()
    released, first = shown(cell.tag), shown(gzip)
    assert (released["compression"], first["compression"]) == ("zstd", "gzip")
    assert (released["state"], released["identity"]) == ("verified", first["identity"])
    assert act("publish").json[0]["digest"] == released["digest"]
    assert act("publish", "--compression", "gzip").code == 0
    assert shown("latest")["digest"] == gzip


def test_the_other_form_of_an_untested_image_is_not_made(act, staged, registry, cell):
    digest = staged()
    assert act("publish", *ZSTD).code == 1
    assert (registry.digest(f"candidate-{cell.tag}"), registry.released()) == (digest, [])


def test_a_failure_follows_a_candidate_into_its_other_form(act, local, cell, saved, elsewhere, shown):
    local.build(cell, passed=BOTH)
    gzip = act("stage").json[0]["digest"]
    here = elsewhere()
    assert act("publish", *saved(gpu_run(outcomes={"xla": "failed"}, digest=gzip))).code == 1
    elsewhere(here)
    zstd = act("stage", *ZSTD).json[0]["digest"]
    elsewhere()
    assert zstd != gzip and shown(zstd)["state"] == "failed"


def test_a_withdrawal_holds_for_both_forms(act, release, run, registry, shown, elsewhere, cell):
    gzip = release()
    zstd = act("publish", *ZSTD).json[0]["digest"]
    assert run("withdraw", f"{registry.repository()}:{cell.tag}", "--reason", "wrong sums").code == 1, "its tags stay"
    elsewhere()
    assert {shown(digest)["state"] for digest in (gzip, zstd)} == {"withdrawn"}


@pytest.fixture
def layered(client, local, cell):
    """Makes images with a large layer in common, and one of their own."""
    base, made = local.build(cell, size=2 * 10**6), []

    def build():
        name = f"{local.name}:{len(made)}"
        docker_build(name, f"FROM {base.reference}\nWORKDIR /own-{len(made)}\n")
        made.append(name)
        return engine.find_image(client, name)

    yield build
    for name in made:
        client.api.remove_image(name)


@pytest.mark.parametrize("compression", ["gzip", "zstd"])
def test_a_layer_that_the_registry_has_does_not_travel(client, layered, proxy, compression):
    first = push_image(client, layered(), proxy.repository(), "candidate-a", compression=compression)
    proxy.seen.clear()
    second = push_image(client, layered(), proxy.repository(), "candidate-b", compression=compression)
    sent = {line.rpartition("%3A")[2] for line in uploads(proxy)}
    assert [blob.digest[7:] in sent for blob in second.blobs.values()] == [False, True]
    shared = first.blobs[first.layers[0]]
    assert second.blobs[second.layers[0]] == shared
    assert not [line for line in proxy.seen if line.startswith("GET") and shared.digest in line]
    assert not [each for each in client.api.images() if proxy.host in str(each["RepoDigests"])]


def test_a_fresh_build_of_a_release_sends_nothing_and_shows_its_passes(
    act, run, release, local, cell, client, proxy, elsewhere, monkeypatch
):
    digest = release()
    image = engine.find_image(client, cell.local_image)
    elsewhere()
    monkeypatch.setattr("builder.build.cleanup.own_references", lambda _: [cell.local_image])
    status = ("status", "--tag", cell.tag, "--repo", proxy.repository())
    (row,) = run(*status, "--json").json
    twin = row["identical_to"]
    assert (row["state"], twin["state"], twin["reference"]) == (
        "untested",
        "verified",
        f"{proxy.repository()}@{digest}",
    )
    assert f"It passed on {twin['passes'][0]['gpu']}" in run(*status).out
    assert push_image(client, image, proxy.repository(), f"candidate-{cell.tag}").digest == digest
    assert uploads(proxy) == []
    local.build(cell)
    assert run(*status, "--json").json[0]["identical_to"] is None


def test_a_registry_out_of_reach_stops_no_status(run, local, cell):
    local.build(cell)
    done = run("status", "--tag", cell.tag, "--repo", "127.0.0.1:1/tf-gpu")
    assert (done.code, "Not compared with what is published" in done.err) == (0, True)


def test_a_layer_that_is_spoilt_on_its_way_is_sent_again(act, local, cell, proxy, registry):
    def spoil(request):
        request.body = b"!" + request.body[1:]

    image = local.build(cell, passed=BOTH, size=10**6)
    proxy.on("^PUT .*/blobs/uploads/", spoil, times=2, over=10**5)
    assert act("publish", *ZSTD, to=proxy.repository()).code == 0
    assert images.find(Registry(registry.repository()), "latest").identity == image.identity


@pytest.mark.parametrize("compression", ["gzip", "zstd"])
def test_other_programs_read_it(client, local, cell, registry, tmp_path, compression):
    size = TWO_FRAMES if compression == "zstd" else 1000
    image = local.build(cell, shell=True, size=size)
    pushed = push_image(client, image, registry.repository(), "candidate-a", compression=compression)
    copy = ["skopeo", "--insecure-policy", "copy", "--quiet", "--src-tls-verify=false", f"docker://{pushed.reference}"]
    subprocess.run([*copy, "--dest-decompress", f"dir:{tmp_path}/copy"], check=True)
    assert (tmp_path / "copy" / image.layers[0].removeprefix("sha256:")).exists()
    build = ["apptainer", "--silent", "build", "--disable-cache", "--no-https", "--sandbox", tmp_path / "root"]
    subprocess.run([*build, f"docker://{pushed.reference}"], check=True)
    assert (tmp_path / "root/content").stat().st_size == size
    if compression == "gzip":
        blob = requests.get(
            f"http://{registry.host}/v2/tf-gpu/blobs/{pushed.blobs[image.layers[0]].digest}", timeout=30
        )
        with tarfile.open(fileobj=io.BytesIO(blob.content), mode="r|gz") as archive:
            assert "content" in archive.getnames()
        local.remove(image)
        assert engine.pull(client, pushed.reference, "").identity == image.identity
        client.api.remove_image(pushed.reference)


@pytest.mark.heavy
@pytest.mark.parametrize("kind", ["docker-28", "containerd", "podman"])
def test_other_engines_push_and_pull_both_forms(kind, client, local, cell, system_packages, tmp_path_factory):
    image, folder = local.build(cell, shell=True, size=TWO_FRAMES), tmp_path_factory.mktemp("host")
    containerd = {"features": {"containerd-snapshotter": True}, "storage-driver": "overlayfs"}
    start = podman(folder) if kind == "podman" else docker_28(folder, **(containerd if kind == "containerd" else {}))
    with start as host, host.client() as theirs:
        with host.network():
            registry = LoopbackRegistry(tmp_path_factory.mktemp("registry"))
            registry.start()
        try:
            for compression in ("gzip", "zstd"):
                host.load(client, image.reference)
                with host.network():
                    loaded = engine.find_image(theirs, image.reference)
                    pushed = push_image(theirs, loaded, registry.repository(), "candidate-a", compression=compression)
                assert pushed.compression == compression
                theirs.api.remove_image(loaded.id, force=True)
                assert engine.pull(theirs, pushed.reference, "").identity == image.identity
                assert host.output_of(pushed.reference, "echo ran") == "ran\n"
                theirs.api.remove_image(pushed.reference, force=True)
        finally:
            registry.kill()
