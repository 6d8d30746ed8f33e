"""A user's image, built FROM one of ours."""

import io
import re

import pytest
from records import gpu_run, preflight, typed

from builder.checks import evidence
from builder.containers import engine, labels, origin
from builder.containers.registry import images
from builder.containers.registry.client import Registry
from builder.errors import BadInput
from builder.gate import proof
from builder.publish import own


@pytest.fixture
def built(client, local, cell):
    """The cell's image, which ends with its labels as ours do, and `mine`, with only its environment changed."""
    made = []

    def build(name, dockerfile, passed):
        made.append(client.images.build(fileobj=io.BytesIO(dockerfile.encode()), tag=name, rm=True)[0].id)
        image = engine.find_image(client, name)
        for record in passed:
            evidence.store(record(image.identity), image.identity)
        return image

    start = f"FROM {local.build(cell).id}\n"
    parent = build(cell.local_image, f"{start}LABEL a=b {labels.TAG}={cell.tag}", [preflight, gpu_run])
    yield parent, build(f"my-{local.name}:latest", f"FROM {cell.local_image}\nENV MINE=1", [])
    for image_id in reversed(made):
        client.api.remove_image(image_id, force=True, noprune=True)


def test_it_passes_the_same_gate_under_its_own_tag(built, act, run, saved, local, registry, shown, elsewhere, cell):
    def command(verb, *args):
        return run(verb, "--image", mine.reference, "--to", registry.repository(), "--json", *args)

    _, mine = built
    tag, parent = f"my-{local.name}-latest", act("publish").json[0]["digest"]
    before = {name: registry.digest(name) for name in registry.released()}
    assert "no preflight evidence" in command("stage").err
    evidence.store(preflight(mine.identity), mine.identity)
    (staged,) = command("stage").json
    assert staged["tags"] == [f"candidate-{tag}"]
    assert command("publish", *saved(gpu_run(digest=parent, says={"tag": cell.tag}))).code == 1

    elsewhere()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DOCKER_HOST", f"unix://{registry.folder}/absent.sock")
        # What tf-gpu-check writes in any build of it, and in its parent, when it is told this digest.
        told = saved(typed(staged["digest"]))
        for _ in range(2):  # The second time, this machine knows whose digest that is.
            done = command("publish", *told)
            assert (done.code, "only told this image's digest" in done.err) == (1, True)
        assert (command("publish").code, shown(staged["digest"])["state"]) == (1, "preflight only")
        (done,) = command("publish", *saved(gpu_run(digest=staged["digest"], says={"tag": cell.tag}))).json
    assert done["tags"] == [f"{tag}-sha-{staged['digest'][7:19]}", tag]
    assert [shown(tag)[key] for key in ("state", "tag", "built_from", "sbom")] == ["verified", None, cell.tag, None]

    assert run("withdraw", f"{registry.repository()}:{tag}", "--reason", "x", "--json").json["remaining"] == [tag]
    assert {name: registry.digest(name) for name in before} == before
    assert (shown("latest")["state"], shown("latest")["tag"]) == ("verified", cell.tag)


def test_a_typed_digest_answers_no_failure_but_may_bring_one(run, candidate, saved, shown, registry):
    def publish(*records):
        return run("publish", "--image", "model:v1", "--to", registry.repository(), *saved(*records)).code

    digest = candidate(own_tag="model-v1")
    identity = shown(digest)["identity"]
    assert publish(gpu_run(identity), typed(digest, {"xla": "failed"}), typed(digest)) == 1
    client = Registry(registry.repository(), push=True)
    proof.attach(client, images.find(client, digest), [typed(digest)])
    assert shown(digest)["state"] == "failed"
    assert publish(gpu_run(identity)) == 0


def test_a_run_in_it_that_is_told_its_parents_digest_does_not_release_the_parent(act, candidate, saved, registry):
    told = saved(typed(candidate()))
    for _ in range(2):  # The second time, this machine knows whose digest that is.
        done = act("publish", *told)
        assert (done.code, "only told this image's digest" in done.err, registry.released()) == (1, True, [])


def test_two_names_do_not_share_a_tag(run, client, local, cell, saved, registry, elsewhere):
    def command(verb, name, *args):
        return run(verb, "--image", name, "--to", registry.repository(), "--json", *args)

    def build(team):
        image = local.build(cell, passed=["preflight", "gpu"])
        client.api.tag(image.id, f"{team}/my-{local.name}", "v1")
        return f"{team}/my-{local.name}:v1", image

    (vision, _), (speech, second), tag = build("vision"), build("speech"), f"my-{local.name}-v1"
    for step in ("stage", "publish"):
        digest = command(step, vision).json[0]["digest"]
        for verb in ("stage", "publish"):
            done = command(verb, speech)
            assert (done.code, f"belongs to {vision}" in done.err) == (1, True)
    assert command("publish", speech, *saved(gpu_run(second.identity))).code == 1
    assert {registry.digest(each) for each in (tag, f"candidate-{tag}")} == {digest}

    other = re.search(r"`docker tag \S+ (\S+)`", done.err)[1]
    client.api.tag(second.id, *other.split(":"))
    assert command("publish", other).json[0]["tags"][1] == f"speech-{tag}"
    assert command("stage", speech, "--move-tags").code == 0
    assert (command("publish", speech).code, registry.digest(tag)) == (1, digest)
    assert command("publish", speech, "--move-tags").json[0]["digest"] == registry.digest(tag) != digest

    # The next build of that name takes the tag, here from a machine that has no image.
    build("speech")
    staged = command("stage", speech).json[0]["digest"]
    elsewhere()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DOCKER_HOST", f"unix://{registry.folder}/absent.sock")
        assert f"belongs to {speech}" in command("publish", vision, "--move-tags").err
        assert command("publish", f"{registry.repository()}:candidate-{tag}").json[0]["digest"] == staged


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("model", "docker.io/library/model:latest", True),
        ("team/model:v1", "localhost/team/model:v1", True),
        ("a-b:c", "a:b-c", False),
        ("one.example.com/team/model:v1", "two.example.com/team/model:v1", False),
    ],
)
def test_which_references_of_one_tag_are_one_name(one, other, same):
    assert (own.tag_of(one), own.name_of(one) == own.name_of(other)) == (own.tag_of(other), same)


def test_it_cannot_pose_as_the_cell(built, act, run, client, local, cell, registry):
    _, mine = built
    for made in (preflight, gpu_run):
        evidence.store(made(mine.identity), mine.identity)
    client.api.tag(mine.id, local.name, cell.tag)
    assert all("built FROM it" in act(verb).err for verb in ("stage", "publish"))
    assert run("status", "--tag", cell.tag, "--json").json[0]["state"] == "untested"
    assert registry.tags() == []

    client.api.tag(mine.id, registry.repository(), f"candidate-{cell.tag}")
    client.api.push(registry.repository(), f"candidate-{cell.tag}")
    client.api.remove_image(cell.local_image)
    assert ("built FROM it" in act("publish").err, registry.released()) == (True, [])


@pytest.mark.parametrize(
    ("reference", "tag"),
    [
        ("my-model", "my-model-latest"),
        ("ghcr.io/team/model:2.16.1", "model-2.16.1"),
        ("ghcr.io/team/tf-gpu:candidate-model-v1", "model-v1"),
        ("tf-gpu:2.16.1-cuda12.3-cudnn8.9-py3.11", None),
        ("ghcr.io/team/tf-gpu:candidate-2.16.1-cuda12.3-cudnn8.9-py3.11", None),
        ("ghcr.io/team/tf-gpu:candidate-latest", None),
        ("2.16.1:py3.11", None),
        ("latest:jupyter", None),
        ("candidate:x", None),
        ("model:v1-sha-0123456789ab", None),
        ("model:standin", None),
        ("model@sha256:" + "0" * 64, None),
        ("model:" + "v" * 100, None),
    ],
)
def test_its_tag_is_never_one_of_ours(reference, tag):
    if tag:
        assert own.tag_of(reference) == tag
    else:
        with pytest.raises(BadInput, match="name of your own"):
            own.tag_of(reference)


def test_only_what_follows_our_labels_is_a_users():
    ours = ["ENV A=1", f"LABEL a=b {labels.TAG}=x"]
    assert not origin.ends_elsewhere([])
    assert not origin.ends_elsewhere([*ours, "RUN a variant", *ours])
    assert not origin.ends_elsewhere([*ours, f'/bin/sh -c #(nop) LABEL "{labels.INPUTS}"="y"'])
    assert origin.ends_elsewhere([*ours, "LABEL mine=1"])


@pytest.mark.parametrize("verb", ["stage", "publish"])
def test_selectors_or_an_image(run, verb):
    assert [run(verb, *args).code for args in ((), ("--image", "a:b", "--tf", "2.16.1"), ("--image", ""))] == [2] * 3
