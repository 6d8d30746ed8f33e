"""The main job from end to end. The toy TensorFlow cannot pass preflight, so that evidence is made up where needed."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import fake_gpu
import pytest
import records
import tiny
from plain_docker import docker_build
from user import USER_ENV

from builder.build import cleanup
from builder.checks import evidence
from builder.containers import engine
from builder.containers.layers import exchange
from builder.matrix.load import load as load_matrix
from builder.matrix.select import Selectors, select
from builder.pipeline import results
from builder.pipeline.job import Options, Pipeline

WITH_GPU = {"program": (fake_gpu.__file__,)}


@pytest.fixture
def job(built, world, home):
    """The selectors of the tiny cell, and results that no other test shares."""

    def run(*args, **options):
        done = world.run(*args, "--base-image", world.base, BUILD_IMAGES_HOME=str(home), **options)
        return json.loads(done.stdout)[0] if "--json" in args else done

    return run


@pytest.fixture
def image(built, client):
    image = engine.find_image(client, tiny.IMAGE)
    evidence.store(records.preflight(image.identity), image.identity)
    return image


def test_a_failed_preflight_ends_the_cell(job, registry):
    cell = job(*tiny.CELL, "--push", registry.repository(), "--json", expect=1, **WITH_GPU)
    assert (cell["state"], cell["preflight"], cell["gpu"]) == ("failed", "failed", "not run")
    assert "failed" in Path(cell["log"]).read_text()
    assert list(evidence.folder(cell["identity"]).glob("preflight-*.xml"))
    assert registry.tags() == []


@pytest.mark.parametrize("damage", [lambda content: content[:200], lambda content: bytes(len(content))])
def test_a_damaged_pass_counts_for_nothing_and_is_kept(job, image, damage):
    (path,) = evidence.folder(image.identity).glob("*.json")
    path.write_bytes(damaged := damage(path.read_bytes()))
    done = job(*tiny.CELL, expect=1)
    assert f"Ignored: {path} is cut short or is not evidence" in done.stderr
    assert "did not pass preflight" in done.stderr and path.read_bytes() == damaged


def test_with_no_gpu_nothing_is_published(job, image, registry):
    # No host has this GPU.
    no_gpu = (*tiny.CELL, "--gpus", "device=99")
    assert "not GPU-tested: " in job(*no_gpu).stdout
    job(*no_gpu, "--require-gpu", expect=3)
    assert "Nothing was published" in job(*no_gpu, "--push", registry.repository(), expect=3).stderr
    assert registry.tags() == []


def test_what_passed_is_pushed_and_a_pull_gives_the_tested_image(job, image, registry, client, world):
    assert json.loads(world.run("changed", *tiny.CELL, "--standin", "--repo", registry.repository(), "--json").stdout)
    cell = job(*tiny.CELL, "--push", registry.repository(), "--json", **WITH_GPU)
    name = f"{registry.repository()}:{tiny.TAG}-standin"
    assert cell["published"] == f"{registry.repository()}@{registry.digest(tiny.TAG + '-standin')}"
    assert not {tiny.TAG, "latest", "2.98"} & set(registry.tags())
    try:
        assert engine.pull(client, name, "").identity == image.identity
    finally:
        client.api.remove_image(name)
    assert world.run("changed", *tiny.CELL, "--standin", "--repo", registry.repository()).stdout == ""


def test_a_run_with_rm_is_recorded_and_resumes(built, world, client, tmp_path, monkeypatch):
    monkeypatch.setenv("BUILD_IMAGES_HOME", world.env["BUILD_IMAGES_HOME"])
    extra = world.extra("dropped")
    (cell,) = json.loads(world.run("build", *extra, "--json").stdout)
    evidence.store(records.preflight(cell["identity"]), cell["identity"])
    args = (*extra, "--gpus", "device=99", "--rm", "--record", tmp_path / "results.json", "--json")
    world.run(*args)
    assert engine.find_image(client, cell["image"]) is None
    assert engine.find_image(client, tiny.IMAGE), "an image from before the run, which it was not asked about"
    entry = results.read(tmp_path / "results.json")[cell["tag"]]
    assert (entry.preflight, entry.gpu, entry.standin) == ("passed", "not run", True)
    assert "All were built on a stand-in base. None ran on a real GPU." in (tmp_path / "results.json").read_text()
    assert json.loads(world.run(*args).stdout)[0]["build"] == "done earlier"
    assert not entry.is_current("another recipe")


def parents(client):
    return [name for name in cleanup.own_references(client) if cleanup.is_parent_of(name, tiny.TAG)]


def test_a_parent_is_built_alone_and_pushed_where_it_is_missing(built, world, registry, client):
    cleanup.drop_images(client, parents(client))
    args = ("build", *tiny.CELL, "--base-image", world.base, "--share-parents", registry.repository(), "--json")
    first = world.run(*args, "--parents-only")
    (name,), (cell,) = parents(client), json.loads(first.stdout)
    assert (cell["image"], cell["build"], "push to" in first.stderr) == (name, "built", True)
    assert [tag for tag in registry.tags() if tiny.STACK in tag] == [f"parent-{name.partition(':')[2]}"]
    for flags, image in (["--parents-only"], name), ([], tiny.IMAGE):
        again = world.run(*args, *flags)
        (cell,) = json.loads(again.stdout)
        assert (cell["image"], cell["build"], "push to" in again.stderr) == (image, "unchanged", False)
    assert cleanup.drop_images(client, [name]) == [name]


@pytest.mark.parametrize("jobs", [1, 2])
def test_rm_sends_a_stack_once_and_leaves_no_image(world, client, registry, monkeypatch, jobs):
    for name, value in world.env.items():
        monkeypatch.setenv(name, value)
    # A base of its own, so that no other image holds these layers.
    base, sent, load = f"rm-test:{jobs}", Counter(), exchange.Loader.load
    docker_build(base, f"FROM {world.base}\nRUN touch /{jobs}\n")

    def counted(self, name, image, held):
        sent.update(layer.diff_id for layer in image.layers[held:])
        return load(self, name, image, held)

    monkeypatch.setattr(exchange.Loader, "load", counted)
    matrix, before = load_matrix(world.folder / "matrix.yaml"), set(cleanup.own_references(client))
    cells = select(matrix, Selectors(tf=["2.98.0"], extra_requirements=("numpy",)))
    options = Options(base_image=base, remove=True, jobs=jobs, share_parents=registry.repository())
    try:
        outcomes = Pipeline(client, matrix, options).run(cells)
        assert [(each.build, each.error) for each in outcomes] == [("built", None)] * 2
        assert set(sent.values()) == {1} and len(set(outcomes[0].image.layers) & set(outcomes[1].image.layers)) > 3
        left = set(cleanup.own_references(client)) - before
        # A parent stays while its release has another image.
        others = tiny.IMAGE in before
        assert not [name for name in left if tiny.STACK in name and not (others and name in parents(client))]
    finally:
        cleanup.drop_images(client, parents(client))
        client.api.remove_image(base)


@pytest.mark.real
def test_the_real_cell_ends_not_gpu_tested(real_run):
    outcome = real_run.outcome
    assert (outcome["state"], outcome["build"], outcome["preflight"]) == ("not GPU-tested", "unchanged", "passed")
    assert real_run.code == 3 and outcome["why_no_gpu"] and real_run.pushed == []


@pytest.mark.heavy
def test_a_cuda_11_cell_from_conda_packages(standin_base):
    cell = ["--tag", "2.11.1-cuda11.2-cudnn8.1-py3.9", "--base-image", standin_base, "--gpus", "device=99"]
    command = [sys.executable, "-m", "builder", *cell, "--test-on-cpu", "--retest", "--json"]
    (outcome,) = json.loads(subprocess.run(command, env=USER_ENV, check=True, stdout=subprocess.PIPE).stdout)
    assert (outcome["state"], outcome["preflight"], outcome["cpu"]) == ("not GPU-tested", "passed", "passed")
