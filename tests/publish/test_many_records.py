"""An image with many records: each is fetched once, and a pack of them changes only the number of requests."""

import msgspec
import pytest
from records import gpu_run

from builder.containers.registry import referrers
from builder.containers.registry.client import Registry
from builder.containers.registry.oci import Document, Manifest
from builder.gate import attachments

COUNT = 12


@pytest.fixture
def digest(act, candidate, saved, proxy, monkeypatch):
    """Of a release with a failure that a later pass has answered. Its records fill several packs."""
    monkeypatch.setattr(attachments, "WORTH_A_PACK", COUNT)
    monkeypatch.setattr(attachments, "_PACK_BYTES", 16_000)
    digest = candidate()
    runs = [gpu_run(None, {"xla": "failed"} if number == 0 else None, digest=digest) for number in range(COUNT - 1)]
    assert act("publish", *saved(*runs), to=proxy.repository()).code == 0
    return digest


def test_packs_save_requests_and_show_the_same(act, run, digest, proxy, registry):
    def inspect():
        proxy.seen.clear()
        found = run("inspect", f"{proxy.repository()}:latest", "--json").json
        assert len(set(proxy.seen)) == len(proxy.seen)
        return found, len(proxy.seen)

    packed, few = inspect()
    assert (packed["state"], len(packed["evidence"]), few < COUNT) == ("verified", COUNT, True)
    proxy.seen.clear()
    assert act("publish", to=proxy.repository()).code == 0
    assert [line for line in proxy.seen if not line.startswith(("GET", "HEAD"))] == []

    client = Registry(registry.repository(), push=True)
    packs = [each for each in referrers.attached(client, digest) if each.artifact_type == attachments.PACK]
    assert len(packs) > 1
    for each in packs:
        proxy.on(f"^GET .*/{each.digest}", (404, {}, b""))
    referrers.attach(client, client.manifest(digest), [Document(attachments.PACK, b"damaged")])
    loose, many = inspect()
    assert (loose, many > 2 * COUNT) == (packed, True)


def test_a_pack_neither_hides_a_record_nor_brings_one_back(act, digest, saved, shown, registry):
    act("publish", *saved(gpu_run(None, {"xla": "failed"}, digest=digest)))
    assert shown(digest)["state"] == "failed"
    client = Registry(registry.repository(), push=True)
    listed = client.manifest(tag := digest.replace(":", "-"))
    packs = tuple(each for each in listed.parse(Manifest).manifests if each.artifact_type == attachments.PACK)
    index = msgspec.structs.replace(listed.parse(Manifest), manifests=packs)
    client.tag(tag, Document(listed.media_type, msgspec.json.encode(index)))
    assert (bool(packs), shown(digest)["evidence"]) == (True, [])


def test_publish_reads_an_attachment_once(act, promoted, proxy, registry):
    listed = referrers.attached(Registry(registry.repository()), promoted())
    assert act("publish", to=proxy.repository()).code == 0
    assert [sum(each.digest in line for line in proxy.seen) for each in listed] == [1, 1]
