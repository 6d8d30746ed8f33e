"""Staging and publishing tiny images to a real registry."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from records import A100, K80, T4, gpu_run, preflight

from builder.checks import evidence
from builder.checks.evidence import Gpu
from builder.containers import engine, labels
from builder.containers.push import push_image
from builder.containers.registry import images
from builder.errors import BadInput, Failed
from builder.publish import history, tags
from builder.publish.release import publish_image

BOTH = ["preflight", "gpu"]
TAG = "2.16.1-cuda12.3-cudnn8.9-py3.11"
ALIASES = ["2.16.1-py3.11", "2.16.1", "2.16", "latest"]


def default_cell(matrix, tf):
    return next(cell for cell in matrix.cells() if cell.release.tf == tf and cell.is_default)


@pytest.fixture
def publish(client, matrix, registry, local):
    def build_and_publish(cell, **options):
        return publish_image(client, matrix, cell, local.build(cell, passed=BOTH, **options), registry.repository())

    return build_and_publish


def test_a_pull_of_any_tag_gives_the_tested_image(client, matrix, cell, local, proxy, registry):
    image = local.build(cell, passed=BOTH)
    outcome = publish_image(client, matrix, cell, image, proxy.repository())
    expected = [f"{TAG}-sha-{outcome.digest[7:19]}", TAG, *ALIASES]
    assert (list(outcome.tags), registry.released()) == (expected, sorted(expected))
    assert {registry.digest(tag) for tag in expected} == {outcome.digest}
    written = [line.rpartition("/")[2] for line in proxy.seen if line.startswith("PUT /v2/tf-gpu/manifests/")]
    assert written[-len(expected) :] == expected
    assert client.images.get(image.id).tags == [cell.local_image]

    local.remove(image)
    assert engine.pull(client, f"{registry.repository()}:{TAG}", "").identity == image.identity


def test_the_tested_image_is_pushed_even_if_its_name_has_moved(client, matrix, cell, local, registry):
    tested = local.build(cell, passed=BOTH)
    local.build(cell)
    publish_image(client, matrix, cell, tested, registry.repository())
    assert images.require(f"{registry.repository()}:{TAG}")[1].identity == tested.identity
    assert engine.find_image(client, tested.id)


def test_stage_then_publish_without_the_image_or_docker(act, staged, saved, registry, run, monkeypatch, tmp_path):
    digest = staged()
    assert (registry.digest(f"candidate-{TAG}"), registry.released()) == (digest, [])
    assert run("inspect", f"{registry.repository()}@{digest}", "--json").json["state"] == "preflight only"
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent.sock")

    done = act("publish", *saved(gpu_run(digest=digest)))
    assert (done.code, done.json[0]["reference"]) == (0, f"{registry.repository()}@{digest}")
    assert images.resolve(f"{registry.repository()}:latest") == done.json[0]["reference"]
    command = ["skopeo", "inspect", "--tls-verify=false", f"docker://{registry.repository()}:{TAG}"]
    assert json.loads(subprocess.run(command, check=True, capture_output=True).stdout)["Digest"] == digest


def test_repeating_writes_nothing(act, local, cell, proxy):
    local.build(cell, passed=BOTH)
    first = [act(verb, to=proxy.repository()).json for verb in ("stage", "publish")]
    proxy.seen.clear()
    assert [act(verb, to=proxy.repository()).json for verb in ("stage", "publish")] == first
    assert first[1][0]["ok"]
    assert {line.split()[0] for line in proxy.seen} == {"GET", "HEAD"}


def test_evidence_adds_up_over_runs_and_inspect_shows_it(act, staged, saved, registry, run, cell):
    digest = staged()
    odd = Gpu(name="A100\x1b[2J", capability="8.0")
    assert act("publish", *saved(gpu_run(digest=digest))).code == 0
    assert act("publish", *saved(gpu_run(digest=digest, gpus=(odd,), driver="550.1"))).code == 0
    shown = run("inspect", f"{registry.repository()}:2.16", "--json").json
    assert (shown["state"], shown["digest"], shown["tag"], shown["signed"]) == ("verified", digest, TAG, False)
    assert [(it["gpu"], it["driver"]) for it in shown["passes"]] == [(T4.name, "535.0.0"), (odd.name, "550.1")]
    text = run("inspect", f"{registry.repository()}:2.16").out
    assert all(word in text for word in ("verified", T4.name, "550.1"))
    assert "\x1b" not in text
    assert len(history.read_release(registry.repository(), cell).records) == 3
    assert history.read_release(registry.repository(), cell, standin=True) is None


def test_a_failure_is_remembered_in_the_registry(act, staged, saved, registry, cell):
    digest = staged()
    passing = saved(gpu_run(digest=digest, gpus=(A100,)))
    assert act("publish", *passing, *saved(gpu_run(None, {"xla": "failed"}, digest=digest))).code == 1
    again = act("publish", *passing)
    assert (again.code, registry.released()) == (1, [])
    assert "Failed on Made-up T4" in again.json[0]["error"]
    assert history.read_candidate(registry.repository(), cell).verdict.state == "failed"
    assert act("publish", *saved(gpu_run(digest=digest))).code == 0


def test_a_failure_in_the_registry_blocks_the_machine_that_built_the_image(
    client, matrix, act, saved, local, cell, registry
):
    image = local.build(cell, passed=BOTH)
    digest = act("stage").json[0]["digest"]
    assert act("publish", *saved(gpu_run(None, {"xla": "failed"}, digest=digest))).code == 1
    with pytest.raises(Failed, match="Failed on Made-up T4"):
        publish_image(client, matrix, cell, image, registry.repository())
    assert registry.released() == []


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"digest": "sha256:" + "0" * 64}, "another digest"),
        ({"checks_version": 0}, "older checks"),
        ({"device": "cpu"}, "on the CPU"),
        ({"device": "simulated"}, "simulated GPU"),
        ({"gpus": (K80,)}, "does not claim"),
        ({"outcomes": {"training": None}}, "no result for training"),
    ],
)
def test_evidence_from_elsewhere_is_refused_with_the_reason(act, candidate, saved, registry, fields, reason):
    done = act("publish", *saved(gpu_run(**{"digest": candidate()} | fields)))
    assert (done.code, registry.released()) == (1, [])
    assert reason in done.err


def test_a_file_that_is_cut_short_empty_or_absent(act, candidate, registry, tmp_path):
    whole = evidence.encode(gpu_run(digest=candidate()))
    for content, said in {whole[:-20]: "cut short", b"": "cut short", b"[]": "cut short", b"\xff\0": "packed"}.items():
        (tmp_path / "job.json").write_bytes(content)
        done = act("publish", "--evidence", tmp_path / "job.json")
        assert (done.code, f"job.json is {said}" in done.err) == (1, True)
    assert act("publish", "--evidence", tmp_path / "absent").code == 2
    (tmp_path / "empty").mkdir()
    assert "holds no record" in act("publish", "--evidence", tmp_path / "empty").err
    assert registry.released() == []


def test_extra_tests_named_at_staging_are_missed_in_a_job(act, local, cell, saved, registry, monkeypatch, tmp_path):
    image = local.build(cell)
    evidence.store(preflight(image.identity, extra_checks=("extra:test_a.py::test_b",)), image.identity)
    digest = act("stage").json[0]["digest"]
    monkeypatch.setenv("BUILD_IMAGES_HOME", str(tmp_path / "elsewhere"))
    assert "no result for extra:test_a.py::test_b" in act("publish", *saved(gpu_run(digest=digest))).err
    assert registry.released() == []


def test_the_evidence_chooses_between_a_candidate_and_another_local_image(act, staged, saved, local, cell, registry):
    digest = staged()
    image = local.build(cell, passed=["preflight"])
    assert "Another is staged" in act("publish").err
    assert act("publish", *saved(gpu_run(digest=digest))).json[0]["digest"] == digest
    newer = act("publish", *saved(gpu_run(image.identity))).json[0]["digest"]
    assert registry.digest(TAG) == newer != digest
    assert registry.digest(tags.permanent(cell, digest)) == digest


def test_staging_needs_a_passing_preflight(act, local, cell, registry):
    assert "not on this machine" in act("stage").err
    image = local.build(cell, passed=["gpu"])
    assert "no preflight evidence" in act("stage").err
    evidence.store(preflight(image.identity, {"libraries": "failed"}), image.identity)
    done = act("stage")
    assert (done.code, registry.tags()) == (1, [])
    assert "Failed in preflight: libraries" in done.err
    assert "GPU evidence" not in done.err


def test_an_image_of_another_cell_is_refused(act, local, cell, registry):
    local.build(cell, passed=BOTH, more_labels={labels.TAG: "2.15.1-cuda12.2-cudnn8.9-py3.11"})
    assert all("was built as 2.15.1" in act(verb).err for verb in ("stage", "publish"))
    assert registry.tags() == []


def test_one_failing_cell_does_not_stop_the_others(run, local, cell, registry, monkeypatch):
    monkeypatch.setenv("BUILD_IMAGES_REPO", registry.repository())
    assert run("stage", "--all").code == 1
    local.build(replace(cell, python="3.9"), passed=["preflight"])
    local.build(replace(cell, python="3.12"), passed=BOTH)
    assert [it["ok"] for it in run("stage", "--tf", "2.16.1", "--json").json] == [True, False, False, True]
    done = run("publish", "--all", "--json")
    assert (done.code, [it["ok"] for it in done.json]) == (1, [False, True])
    assert registry.released() == sorted(done.json[1]["tags"])
    assert done.json[1]["tags"][1:] == [TAG.replace("3.11", "3.12"), "2.16.1-py3.12"]


def test_a_stand_in_says_so_in_every_tag(publish, cell, registry):
    outcome = publish(cell, more_labels={labels.STANDIN: "true"})
    assert registry.released() == [f"{TAG}-standin", f"{TAG}-standin-sha-{outcome.digest[7:19]}"]


def test_aliases_never_move_to_an_older_release(publish, matrix, registry):
    def where():
        return registry.digest("2.16"), registry.digest("latest")

    patch = publish(default_cell(matrix, "2.16.2")).digest
    older = publish(default_cell(matrix, "2.16.1"))
    assert (where(), registry.digest("2.16.1")) == ((patch, patch), older.digest)
    assert "latest stays, since it points at the newer TensorFlow 2.16.2." in older.notes
    rebuilt = publish(default_cell(matrix, "2.16.2")).digest
    assert where() == (rebuilt, rebuilt)
    newer = publish(default_cell(matrix, "2.17.1")).digest
    assert where() == (rebuilt, newer)


def test_cells_published_at_once_leave_latest_on_the_newest(client, matrix, local, registry):
    cells = [default_cell(matrix, tf) for tf in ("2.18.1", "2.17.1", "2.16.2", "2.16.1")]
    built = [local.build(cell, passed=BOTH) for cell in cells]
    with ThreadPoolExecutor(4) as pool:
        done = list(
            pool.map(lambda c, image: publish_image(client, matrix, c, image, registry.repository()), cells, built)
        )
    assert (registry.digest("latest"), registry.digest("2.16")) == (done[0].digest, done[2].digest)


def test_a_plain_push_cannot_set_a_release_tag(client, local, cell, registry):
    image = local.build(cell)
    for tag in (TAG, "latest", "2.16"):
        with pytest.raises(BadInput, match="taken for a release"):
            push_image(client, image, registry.repository(), tag)
    assert push_image(client, image, registry.repository(), "parent-x").digest == registry.digest("parent-x")
    assert registry.tags() == ["parent-x"]


def test_no_repository_and_no_such_tag(run, registry):
    assert [run(verb, "--tf", "2.16.1").code for verb in ("stage", "publish")] == [2, 2]
    assert "has no 9.9" in run("inspect", f"{registry.repository()}:9.9").err
    assert "build-images status" in run("inspect", f"tf-gpu:{TAG}").err
