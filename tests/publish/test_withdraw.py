"""`withdraw` and `waive`, against a real registry."""

import itertools
import shutil
import subprocess
import sys

import pytest
import surface
from records import A100, gpu_run

from builder.catalog import entries, page
from builder.checks import evidence
from builder.containers.registry.client import Registry
from builder.lock.store import Locks
from builder.publish.tags import find_cell
from builder.recommend import availability

FAILED = {"xla": "failed"}
TAG = "2.16.1-cuda12.3-cudnn8.9-py3.11"
MOVABLE = [TAG, "2.16.1-py3.11", "2.16.1", "2.16", "latest"]
WHY = "It <b>leaks</b> memory."


@pytest.fixture
def withdraw(run, registry):
    def command(name, *args, repository=None):
        reference = f"{repository or registry.repository()}{'@' if ':' in name else ':'}{name}"
        done = run("withdraw", reference, *(args or ("--reason", WHY)), "--json")
        assert done.json and done.code == bool(done.json["remaining"]), done.err
        assert not surface.lost_keys("withdraw", done.json)
        return done.json

    return command


@pytest.fixture
def listed(matrix, cell, registry):
    return lambda: entries.listings(Locks(matrix, "read"), [cell], {}, registry.repository())


@pytest.fixture
def offered(cell, registry, monkeypatch):
    monkeypatch.setattr(availability, "REGISTRY_SECONDS", 60)
    return lambda: availability.look_up([cell], registry.repository())[0]


def test_tags_go_back_to_the_newest_release_that_is_still_verified(
    act, promoted, release, withdraw, saved, shown, listed, registry, elsewhere
):
    _, good, failed, bad = promoted(), promoted(), promoted(), release()
    act("publish", *saved(gpu_run(None, FAILED, digest=failed)))
    builder = elsewhere()
    for _ in range(2):  # `latest` names another image the second time.
        assert withdraw("latest")["digest"] == bad
        assert {registry.digest(tag) for tag in MOVABLE} == {good}
    assert (shown(bad)["state"], shown(bad)["withdrawals"][0]["reason"]) == ("withdrawn", WHY)
    (listing,) = listed()
    assert (listing.state, listing.digest, listing.withdrawn[0].digest) == ("verified", good, bad)
    assert "It &lt;b&gt;leaks" in page.as_html([listing], registry.repository())

    other = elsewhere(builder)
    for to in (registry.repository(), registry.repository("other")):
        done = act("publish", "--move-tags", to=to)
        assert (done.code, WHY in done.err, "withdraw --undo" in done.err) == (1, True, True)
    elsewhere(other)
    assert (withdraw("latest", "--undo")["digest"], registry.digest("latest")) == (bad, good)
    elsewhere(builder)
    assert (act("publish").code, registry.digest("latest"), shown(bad)["state"]) == (0, bad, "verified")
    assert (withdraw(bad)["moved"].keys(), shown(bad)["state"]) == ({*MOVABLE}, "withdrawn")


def test_latest_goes_to_the_default_of_an_older_tensorflow_and_the_rest_remain(
    promoted, release, withdraw, matrix, listed, offered, registry, elsewhere
):
    older = promoted(find_cell(matrix, "2.15.1-cuda12.2-cudnn8.9-py3.10"))
    promoted(find_cell(matrix, "2.15.1-cuda12.2-cudnn8.9-py3.11"))
    promoted(find_cell(matrix, "2.16.1-cuda12.3-cudnn8.9-py3.12"))
    bad = release()
    assert not offered().withdrawn
    builder = elsewhere()
    done = withdraw(bad)
    assert (done["moved"], done["remaining"]) == ({"latest": f"{registry.repository()}@{older}"}, MOVABLE[:-1])
    assert (listed()[0].state, "docker pull" in listed()[0].command) == ("withdrawn", False)
    assert "↩ withdrawn" in page.as_markdown(listed())
    elsewhere(builder)  # whose own evidence calls the same image verified
    assert (offered().withdrawn, offered().verified, "docker pull" in offered().get) == (True, False, False)


def test_a_tag_is_deleted_where_the_registry_allows(
    run, release, promoted, matrix, withdraw, offered, proxy, registry, elsewhere
):
    """The real registry deletes only by digest, so the proxy removes the tag from its storage."""

    def delete(request):
        tags = registry.storage / "docker/registry/v2/repositories/tf-gpu/_manifests/tags"
        shutil.rmtree(tags / request.path.rpartition("/")[2])
        return 202, {}, b""

    bad = release()
    elsewhere()
    proxy.on("^DELETE ", delete)
    assert sorted(withdraw(TAG, repository=proxy.repository())["deleted"]) == sorted(MOVABLE)
    assert (withdraw(TAG)["digest"], registry.released()) == (bad, [f"{TAG}-sha-{bad[7:19]}"])
    assert offered().withdrawn
    done = run("withdraw", f"{registry.repository()}:latest", "--reason", "Another.")
    assert (done.code, "has deleted latest" in done.err, bad in done.err) == (2, True, True)
    older = promoted(find_cell(matrix, "2.15.1-cuda12.2-cudnn8.9-py3.10"))
    assert withdraw("latest")["digest"] == older, "`publish` set it since"


@pytest.mark.parametrize("first", ["latest", "its digest"])
def test_a_tag_that_a_withdrawal_moved_needs_a_digest(run, promoted, withdraw, shown, registry, elsewhere, first):
    good, bad = promoted(), promoted()
    withdraw(bad if first == "its digest" else first)
    elsewhere()
    for tag in ("latest", TAG):
        done = run("withdraw", f"{registry.repository()}:{tag}", "--reason", "A better reason.")
        assert (done.code, f"{bad}, which had" in done.err, f"{good}, which has" in done.err) == (2, True, True)
    assert (shown(good)["state"], registry.digest("latest")) == ("verified", good)
    newer = promoted()
    assert withdraw("latest", "--reason", "A better reason.")["digest"] == newer


def test_so_does_one_that_moved_to_a_later_release(run, promoted, withdraw, registry):
    first, second = promoted(), promoted()
    withdraw(second)
    withdraw(second, "--undo")
    assert run("withdraw", f"{registry.repository()}:latest", "--reason", WHY).code == 2
    withdraw(first)
    done = run("withdraw", f"{registry.repository()}:latest", "--reason", WHY)
    assert (done.code, f"{first}, which had" in done.err, registry.digest("latest")) == (2, True, second)


def test_a_withdrawal_that_moved_other_tags_is_not_in_the_way(promoted, withdraw, matrix):
    default = find_cell(matrix, "2.15.1-cuda12.2-cudnn8.9-py3.10")
    old, new = promoted(default), promoted(default)
    withdraw(old)
    withdraw(promoted(find_cell(matrix, "2.16.1-cuda12.3-cudnn8.9-py3.12")))
    assert withdraw("latest")["digest"] == new


def test_a_tag_of_the_teams_own_that_stays_is_an_error(run, promoted, registry):
    good, bad = promoted(), promoted()
    client = Registry(registry.repository(), push=True)
    for tag, digest in (("production", bad), ("staging", good)):
        client.tag(tag, client.manifest(digest))
    done = run("withdraw", f"{registry.repository()}@{bad}", "--reason", WHY, "--json")
    assert (done.code, done.json["remaining"], "withdrawn image: production." in done.err) == (1, ["production"], True)


@pytest.mark.heavy
def test_killed_at_each_write_and_finished_by_a_second_run(
    release, withdraw, shown, proxy, registry, tmp_path, elsewhere
):
    first, good, bad = (release() for _ in range(3))
    shutil.copytree(registry.storage, tmp_path / "before")
    command = [sys.executable, "-m", "builder", "withdraw", f"{proxy.repository()}:latest", "--reason", WHY]

    def kill(request):
        answer = request.forward()
        if next(writes) == last:
            process.kill()
        return answer

    proxy.on("^(PUT|POST|PATCH|DELETE) ", kill)
    for last in itertools.count():
        shutil.rmtree(registry.storage)
        shutil.copytree(tmp_path / "before", registry.storage)
        elsewhere()
        writes = itertools.count()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        code = process.wait(120)
        if any(registry.digest(tag) != bad for tag in MOVABLE):
            assert shown(bad)["state"] == "withdrawn"
        if last % 2:
            elsewhere()
        assert withdraw("latest")["digest"] == bad
        assert {registry.digest(tag) for tag in MOVABLE} == {good}
        assert [shown(each)["state"] for each in (first, good, bad)] == ["verified", "verified", "withdrawn"]
        if code == 0:
            break
        assert code == -9
    # Two uploads of two requests, three attachments with their lists, and the tags.
    assert last == 4 + 6 + len(MOVABLE)


@pytest.mark.parametrize(
    ("args", "said"),
    [
        (("withdraw", "127.0.0.1:1/tf-gpu:latest"), "Say why"),
        (("withdraw", "127.0.0.1:1/tf-gpu:latest", "--reason", " "), "say why"),
        (("withdraw", "127.0.0.1:1/tf-gpu:latest", "--reason", "x" * 1001), "up to 1000"),
        (("withdraw", "127.0.0.1:1/tf-gpu", "--reason", "x"), "names no published image"),
        (("withdraw", TAG, "--reason", "x"), "names no published image"),
        (("waive", "127.0.0.1:1/tf-gpu:latest", "--gpu", "T4", "--driver", "535"), "--reason"),
    ],
)
def test_bad_input(run, args, said):
    done = run(*args)
    assert (done.code, said in done.err) == (2, True)


def test_a_waiver_lists_the_host_as_known_bad_and_is_no_pass(
    act, run, candidate, saved, shown, listed, offered, registry, elsewhere
):
    def waive(gpu, driver):
        return run("waive", f"{registry.repository()}@{digest}", "--gpu", gpu, "--driver", driver, "--reason", WHY)

    digest = candidate()
    assert "No failure on a GPU is known" in waive("T4", "535").err
    done = act("publish", *saved(gpu_run(digest=digest), gpu_run(None, FAILED, digest=digest)))
    assert f"waive {registry.repository()}@{digest} --gpu 'Made-up T4' --driver 535.0.0 --reason" in done.err
    for wrong in (waive("A100", "535"), waive("T4", "53"), waive("T", "535")):
        assert (wrong.code, "--gpu 'Made-up T4' --driver 535.0.0" in wrong.err) == (2, True)
    elsewhere()
    assert [waive("t4", "535").code for _ in range(2)] == [0, 0]
    elsewhere()
    assert (act("publish").code, registry.released()) == (1, [])

    done = act("publish", *saved(*(gpu_run(digest=digest, driver=driver) for driver in ("550.1", "570.1"))))
    assert (done.code, WHY in done.json[0]["notes"][0]) == (0, True)
    found = shown("latest")
    assert [each["driver"] for each in found["passes"]] == ["550.1", "570.1"]
    assert [(each["gpu"], each["driver"]) for each in found["known_bad"]] == [("Made-up T4", "535.0.0")]
    for text in (run("inspect", f"{registry.repository()}:latest").out, offered().status, page.as_html(listed(), None)):
        assert "leaks" in text and "nown bad on Made-up T4 with driver 535.0.0" in text
    assert act("publish", *saved(gpu_run(None, FAILED, digest=digest))).code == 1, "a new failure stands again"


def test_a_failure_that_never_left_this_machine_can_be_waived(act, run, local, cell, shown):
    image = local.build(cell, passed=["preflight"])
    for made in (gpu_run(image.identity, FAILED), gpu_run(image.identity, gpus=(A100,))):
        evidence.store(made, image.identity)
    assert f"waive {cell.local_image} --gpu" in act("publish").err
    done = run("waive", cell.local_image, "--gpu", "T4", "--driver", "535.0.0", "--reason", WHY, "--json")
    assert (done.code, surface.lost_keys("waive", done.json)) == (0, set())
    assert WHY in run("status", "--tag", cell.tag).out
    assert (act("publish").code, len(shown("latest")["known_bad"])) == (0, 1)
