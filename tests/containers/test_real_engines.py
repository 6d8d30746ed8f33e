"""Real Podman, and Docker 28 with CDI, with the tiny image and the simulated GPU."""

import json
import subprocess
import sys
from contextlib import contextmanager

import fake_smi
import pytest
import tiny
from loopback_registry import LoopbackRegistry
from real_engines import docker_28, podman
from records import gpu_run, preflight

from builder import cli
from builder.checks import evidence, runner, simulator
from builder.containers import engine, gpu_access, sandbox

pytestmark = pytest.mark.heavy

SHOW = "echo gpu=$GIVEN_GPU; ls /usr/local/nvidia/lib64; df -k /dev/shm"
# NVIDIA's toolkit is in neither Debian nor conda-forge. These do what it does in its CDI mode.
HOOK = """#!/bin/sh
echo "invoking the NVIDIA Container Runtime Hook directly (e.g. specifying the docker --gpus flag)" >&2
exit 1
"""
RUNTIME = """#!{python}
import json, os, sys
if "create" in sys.argv:
    path = sys.argv[sys.argv.index("--bundle") + 1] + "/config.json"
    spec = json.load(open(path))
    env = dict(entry.split("=", 1) for entry in spec["process"]["env"])
    spec["process"]["env"].append("GIVEN_GPU=" + env["NVIDIA_VISIBLE_DEVICES"].removeprefix("nvidia.com/gpu="))
    spec["mounts"].append(dict(source="{driver}", destination="/usr/local/nvidia/lib64", options=["ro", "bind"]))
    json.dump(spec, open(path, "w"))
os.execvp("runc", ["runc", *sys.argv[1:]])
"""


@contextmanager
def _docker_with_the_runtime(folder):
    runtime = RUNTIME.format(python=sys.executable, driver=simulator.built() / "driver")
    programs = {"nvidia-container-runtime-hook": HOOK, "nvidia-container-runtime": runtime}
    with docker_28(folder, programs, runtimes={"nvidia": {"path": "nvidia-container-runtime"}}) as host:
        yield host


@pytest.fixture(scope="module", params=["podman", "cdi", "runtime"])
def host(request, tmp_path_factory, client, world, image_with):
    """An engine on which `--gpus` gives no GPU, and which has the tiny image. Podman has built it itself."""
    start = {"podman": podman, "cdi": docker_28, "runtime": _docker_with_the_runtime}[request.param]
    with start(tmp_path_factory.mktemp(request.param)) as host:
        host.way, host.notebook = request.param, image_with({"python": SHOW})
        host.load(client, host.notebook)
        if host.way != "runtime":
            host.offer_gpus()
        if host.way == "podman":
            host.load(client, world.base)
            world.run("build", *tiny.CELL, "--base-image", world.base, DOCKER_HOST=host.address)
        else:
            request.getfixturevalue("built")
            host.load(client, tiny.IMAGE)
        yield host


@pytest.fixture
def run(host, world, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", host.address)
    return world.run


def assert_given(output, gpu):
    assert f"gpu={gpu}\n" in output and "libcuda.so.1" in output and " 2097152 " in output, output


def gpu_run_of(reference, gpus):
    client = engine.connect()
    return runner.run_checks(client, engine.find_image(client, reference), level="gpu", gpus=gpus)


def test_the_gpu_tests_get_the_gpu_untold(run, home, tmp_path):
    # The toy TensorFlow fails them, but only after the driver has named its GPU.
    run("test", tiny.IMAGE, "--evidence-dir", tmp_path, expect=1, BUILD_IMAGES_HOME=str(home))
    (record,) = map(evidence.read, tmp_path.glob("gpu-*.json"))
    assert [gpu.name for gpu in record.gpus] == ["Simulated GPU"]


@pytest.mark.parametrize("gpus", ["device=1", "nvidia.com/gpu=1"])
def test_the_checks_container_has_the_chosen_gpu_and_shared_memory(run, gpus):
    with gpu_access.reserved(engine.connect(), tiny.IMAGE, gpu_access.request(gpus)) as container:
        first = "export $(tr '\\0' '\\n' </proc/1/environ | grep GIVEN_GPU)"
        assert_given(container.run(["sh", "-c", f"{first}; {SHOW}"]).stdout, "1")


def test_exec_asks_in_the_same_way(run, monkeypatch, tmp_path, capfd):
    monkeypatch.chdir(tmp_path)
    command = ["exec", "--image", tiny.IMAGE, "--gpus", "device=1", "--", "sh", "-c", SHOW]
    assert cli.run(command) == 3 and "The GPU is simulated" in capfd.readouterr().err
    monkeypatch.setattr("builder.gate.first_use.require_working_gpu", lambda *_: None)
    assert cli.run(command) == 0
    assert_given(capfd.readouterr().out, "1")


def test_a_kernel_asks_in_the_same_way(run, host, tmp_path):
    done = run("kernel", host.notebook, "--gpus", "device=1", "--prefix", tmp_path, "--json")
    launch = [f"{json.loads(done.stdout)['folder']}/launch.sh", tmp_path / "connection.json"]
    assert_given(subprocess.run(launch, capture_output=True, text=True, check=True).stdout, "1")


def test_a_printed_command_works_as_it_stands(run, host, monkeypatch, tmp_path, capsys):
    if host.way == "runtime":  # which shows only once a container has been started
        gpu_access.run_arguments(engine.connect(), tiny.IMAGE, "all")
    fake_smi.install(monkeypatch, tmp_path, ("Tesla T4", "7.5"))
    assert cli.run(["recommend", "--json"]) == 0
    start, _, _ = json.loads(capsys.readouterr().out)["images"][0]["run"].rsplit(" ", 2)
    assert_given(host.run("sh", "-c", f"{start} --network none {host.notebook} python").stdout, "all")


@pytest.mark.parametrize("host", ["podman", "cdi"], indirect=True)
def test_a_gpu_that_the_cdi_list_lacks_is_the_hosts_fault(run):
    assert "nvidia-ctk cdi generate" in gpu_run_of(tiny.IMAGE, "device=7").could_not_test
    gpu_access.require_support(engine.connect(), gpu_access.request("all"))
    with pytest.raises(gpu_access.NoGpu, match=r"nvidia\.com/gpu=7"):
        gpu_access.require_support(engine.connect(), gpu_access.request("device=7"))


@pytest.mark.parametrize("host", ["podman"], indirect=True)
class TestPodman:
    def test_the_checks_containers_behave_as_on_docker(self, run, world):
        with sandbox.started(engine.connect(), world.base, files={"a": b"hello"}, user="4321", read_only=True) as it:
            done = it.run(["sh", "-c", f"cat {sandbox.FOLDER}/a; id -u; : >/tmp/a; : >/etc/a"])
            assert done.stdout == "hello4321\n" and "/etc/a" in done.stderr and "/tmp/a" not in done.stderr
            assert it.run(["no-such-command"]).exit_code == 127
            assert it.run(["sh", "-c", "sleep 777 & sleep 777"], timeout=5).stopped
            assert "777" not in it.run(["sh", "-c", "cat /proc/[0-9]*/cmdline"]).stdout
        assert not engine.connect().api.containers(all=True, filters={"name": it.id})

    def test_a_failed_builds_log_has_the_cause(self, run, world):
        done = run("build", "--tf", "2.97.0", "--base-image", world.base, expect=1)
        (log,) = (world.folder / "home/data/logs").glob("2.97.0-*.log")
        assert "nonsense" in done.stderr and "nonsense" in log.read_text()

    def test_it_publishes(self, run, host, world, tmp_path, monkeypatch):
        monkeypatch.setenv("BUILD_IMAGES_HOME", world.env["BUILD_IMAGES_HOME"])
        identity = engine.find_image(engine.connect(), tiny.IMAGE).identity
        for record in (preflight(identity), gpu_run(identity)):
            evidence.store(record, identity)
        with host.network(), LoopbackRegistry(tmp_path) as registry:
            run("publish", *tiny.CELL, "--to", registry.repository())
            shown = run("inspect", f"{registry.repository()}:{tiny.TAG}-standin", "--json")
        assert json.loads(shown.stdout)["state"] == "verified"

    @pytest.mark.parametrize("prefix", ["docker.io/library", "localhost"])
    def test_status_and_prune_find_its_images(self, run, host, prefix):
        client = engine.connect()
        kept = client.images.get(tiny.IMAGE)
        kept.tag("kept", "tiny")
        client.images.remove(tiny.IMAGE)
        host.run("podman", "tag", kept.id, f"{prefix}/{tiny.IMAGE}")
        assert json.loads(run("status", *tiny.CELL, "--json").stdout)[0]["image"] == "current"
        assert tiny.IMAGE in json.loads(run("prune", "--all", "--keep-downloads", "--json").stdout)["images"]
        assert not [name for image in client.images.list() for name in image.tags if "tf-gpu:" in name]
        kept.tag("tf-gpu", tiny.TAG)


def test_podman_4_builds_the_same_image_but_cannot_give_a_gpu(client, world, built, tmp_path_factory, monkeypatch):
    with podman(tmp_path_factory.mktemp("podman"), major=4) as old:
        old.load(client, world.base)
        old.offer_gpus()
        done = world.run("build", *tiny.CELL, "--base-image", world.base, "--json", DOCKER_HOST=old.address)
        assert json.loads(done.stdout)[0]["identity"] == json.loads(built.stdout)[0]["identity"]
        monkeypatch.setenv("DOCKER_HOST", old.address)
        assert "Podman 5.4" in gpu_run_of(world.base, "all").could_not_test


def test_a_real_image_passes_preflight_on_podman(client, real_image, tmp_path_factory, monkeypatch):
    with podman(tmp_path_factory.mktemp("podman")) as host:
        host.load(client, real_image)
        monkeypatch.setenv("DOCKER_HOST", host.address)
        assert cli.run(["test", real_image, "--level", "preflight"]) == 0
