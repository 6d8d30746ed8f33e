"""A repository as commit d8e826a left it, and what its `inspect` said. tests/released/make_registry.py made both."""

import json
from pathlib import Path

from records import gpu_run

from builder.containers.registry.client import Registry
from builder.containers.registry.oci import Document

STORED = json.loads((Path(__file__).parents[1] / "released/stored/registry-d8e826a.json").read_text())
THEN = STORED["inspected"]


def restore(repository):
    client, manifests = Registry(repository, push=True), {}
    for text in STORED["documents"]:
        if "schemaVersion" in (parsed := json.loads(text)):
            manifest = Document(parsed["mediaType"], text.encode())
            manifests[manifest.digest] = manifest
        else:
            client.put_blob(Document("", text.encode()))
    for digest, manifest in manifests.items():
        if "manifests" not in json.loads(manifest.content):
            client.put_manifest(digest, manifest)
    for tag, digest in STORED["tags"].items():
        client.put_manifest(tag, manifests[digest])


def test_it_inspects_the_same_and_its_tags_are_guarded(run, candidate, saved, shown, registry):
    restore(repository := registry.repository())
    assert {each["state"] for each in THEN.values()} == {"verified", "withdrawn", "failed"} and THEN["waived"][
        "known_bad"
    ]
    for name, then in THEN.items():
        now = json.loads(json.dumps(shown(then["digest"])).replace(repository, "REPO"))
        assert {key: now[key] for key in then} == then, name

    assert run("withdraw", f"{repository}:latest", "--reason", "It leaks memory").code == 2
    again = run("withdraw", f"{repository}:latest", "--reason", "It leaks", "--json")
    assert (again.json["digest"], registry.digest("latest")) == (THEN["withdrawn"]["digest"], THEN["waived"]["digest"])

    def publish(name, *args):
        return run("publish", "--image", name, "--to", repository, *args)

    assert "belongs to vision/trainer:v1" in publish("speech/trainer:v1").err
    passed = gpu_run(shown(candidate(own_tag="trainer-v1"))["identity"])
    assert "belongs to vision/trainer:v1" in publish("speech/trainer:v1", *saved(passed)).err
    assert publish("vision/trainer:v1", *saved(passed)).code == 0
