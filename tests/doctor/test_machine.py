"""`doctor` with no file. The probe really runs; TensorFlow is a small imitation except in the heavy test."""

import json
import os
import subprocess
import sys
import venv
from types import SimpleNamespace

import fake_smi
import pytest
import surface
import uv

from builder import cli
from builder.checks import simulator
from builder.containers import engine
from builder.doctor import docker_support, host, pythons
from builder.doctor.diagnosis import diagnose
from builder.doctor.machine import _host_hits
from builder.matrix.hardware import smi
from builder.matrix.load import load

MATRIX = load()
T4 = ("Tesla T4", "7.5")
IMITATION = """
import os
from types import SimpleNamespace as Space
__version__ = {version!r}
{on_import}
seen = {gpus} and os.environ.get("CUDA_VISIBLE_DEVICES", "0") == "0"
sysconfig = Space()
test = Space(is_built_with_cuda=lambda: {cuda})
config = Space(experimental=Space(list_physical_devices=lambda kind: [Space(name="/physical_device:GPU:0")] * seen))
"""


@pytest.fixture(autouse=True)
def machine(tmp_path, monkeypatch):
    """A T4, no Docker, and none of the user's kernels."""
    fake_smi.install(monkeypatch, tmp_path, T4)
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-socket")
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path / "jupyter"))
    monkeypatch.setattr(host, "ROOT", tmp_path / "root")
    for name in (
        "CUDA_VISIBLE_DEVICES",
        "KUBERNETES_SERVICE_HOST",
        "TF_USE_LEGACY_KERAS",
        "JUPYTER_PATH",
        "LD_LIBRARY_PATH",
    ):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def environment(tmp_path):
    def make(name="env", *, version="2.16.1", cuda=True, gpus=True, on_import=""):
        venv.create(tmp_path / name, symlinks=True)
        if version:
            source = IMITATION.format(version=version, cuda=cuda, gpus=gpus, on_import=on_import)
            (next((tmp_path / name).glob("lib/*/site-packages")) / "tensorflow.py").write_text(source)
        return tmp_path / name

    return make


@pytest.fixture
def doctor(capsys):
    def run(*args):
        code = cli.run(["doctor", "--json", *map(str, args)])
        return code, json.loads(capsys.readouterr().out)

    return run


def add_kernel(tmp_path, name, argv, **more):
    folder = tmp_path / "jupyter/kernels" / name
    folder.mkdir(parents=True)
    (folder / "kernel.json").write_text(json.dumps({"argv": list(map(str, argv)), "language": "python", **more}))


def test_healthy_without_docker_and_nothing_is_written(doctor, environment, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    folder = environment()
    before = set(folder.rglob("*"))
    code, found = doctor("--python", folder)
    assert (code, found["cause"]) == (0, "healthy")
    assert found["machine"]["gpus"] == [{"name": "Tesla T4", "capability": "7.5", "brand": "datacenter"}]
    assert "not running" in found["machine"]["docker"]["detail"]
    assert not surface.lost_keys("doctor", found)
    assert set(folder.rglob("*")) == before


@pytest.mark.parametrize(
    ("cause", "tensorflow"),
    [
        ("cpu-build", {"cuda": False, "gpus": False}),
        ("python-deps", {"on_import": "import a_package_that_is_absent"}),
        ("cuinit-failed", {"gpus": False, "on_import": "os.write(2, b'failed call to cuInit: CUDA_ERROR_UNKNOWN')"}),
        ("unsupported-platform", {"on_import": "os.kill(os.getpid(), 4)"}),
        ("system-libs-too-old", {"on_import": "raise ImportError('libm.so.6: version GLIBC_2.29 not found')"}),
        ("inconclusive", {"gpus": False}),
        ("inconclusive", {"on_import": "os.abort()"}),
        ("inconclusive", {"version": None}),
    ],
)
def test_cause_in_python(doctor, environment, cause, tensorflow):
    assert doctor("--python", environment(**tensorflow))[1]["cause"] == cause


@pytest.mark.parametrize("value", ["", "-1", "1", "NoDevFiles"])
def test_hidden(doctor, environment, monkeypatch, value):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", value)
    code, found = doctor("--python", environment())
    assert (code, found["cause"], found["lines"]) == (1, "gpu-hidden", [f"CUDA_VISIBLE_DEVICES={value!r}"])


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        ("Failed to initialize NVML: Driver/library version mismatch", "driver-mismatch"),
        ("NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.", "no-driver"),
        ("words that no driver has said before", "no-driver"),
    ],
)
def test_a_failing_nvidia_smi(doctor, environment, monkeypatch, tmp_path, error, cause):
    fake_smi.install(monkeypatch, tmp_path, error=error)
    _, found = doctor("--python", environment(version=None))
    assert (found["cause"], found["lines"]) == (cause, [error])


def test_a_listed_gpu_that_the_wheel_has_no_code_for(doctor, environment, monkeypatch, tmp_path):
    fake_smi.install(monkeypatch, tmp_path, ("Tesla K80", ""), driver="470.82.01", knows_capability=False)
    _, found = doctor("--python", environment())
    assert (found["cause"], found["image"]["tf"]) == ("gpu-too-old", "2.11.1")


def test_a_kernel_can_be_broken_beside_a_working_shell(doctor, environment, monkeypatch, tmp_path):
    good, bad = environment("good"), environment("bad", cuda=False, gpus=False)
    monkeypatch.setenv("PATH", f"{good}/bin{os.pathsep}{os.environ['PATH']}")
    add_kernel(tmp_path, "a-cpu", [bad / "bin/python", "-m", "ipykernel_launcher"])
    add_kernel(tmp_path, "b-hidden", [good / "bin/python"], env={"CUDA_VISIBLE_DEVICES": "-1"})
    add_kernel(tmp_path, "c-container", ["touch", tmp_path / "started"])
    add_kernel(tmp_path, "d-removed", [tmp_path / "gone/bin/python"])
    _, found = doctor()
    assert (found["cause"], found["machine"]["about"]) == ("cpu-build", "kernel a-cpu")
    causes = {entry["name"]: entry["cause"] for entry in found["machine"]["pythons"]}
    assert causes[f"{good}/bin/python"] == "healthy"
    assert [causes[f"kernel {name}"] for name in ("b-hidden", "c-container", "d-removed")] == ["gpu-hidden", None, None]
    assert not (tmp_path / "started").exists()
    assert doctor("--python", good)[1]["cause"] == "healthy"


def test_a_python_that_hangs_is_stopped(environment, monkeypatch, capsys):
    monkeypatch.setattr(pythons, "PROBE_SECONDS", 1)
    assert cli.run(["doctor", "--python", str(environment(on_import="import time; time.sleep(60)"))]) == 0
    assert "no answer in 1 s" in capsys.readouterr().out


def test_a_python_that_is_not_there_is_bad_input(tmp_path):
    assert cli.run(["doctor", "--python", str(tmp_path / "absent")]) == 2


@pytest.fixture
def root(tmp_path):
    def write(files):
        for name, content in files.items():
            (tmp_path / "root" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "root" / name).write_text(content)

    return write


SIGNED = {
    "proc/sys/kernel/osrelease": "6.8.0-9\n",
    "lib/modules/6.8.0-9/modules.dep": "updates/dkms/nvidia.ko.zst:\n",
    "sys/firmware/efi/efivars/SecureBoot-8be4": "\x06\0\0\0\x01",
}
NO_ANSWER = "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver."
NVSWITCH = {"dev/nvidia-nvswitch0": "", "proc/1/comm": "systemd\n"}


@pytest.mark.parametrize(
    ("files", "smi_says", "cause"),
    [
        (SIGNED, NO_ANSWER, "secure-boot"),
        (SIGNED | {"sys/firmware/efi/efivars/SecureBoot-8be4": "\x06\0\0\0\0"}, NO_ANSWER, "no-driver"),
        (SIGNED | {"lib/modules/6.8.0-9/modules.dep": ""}, NO_ANSWER, "no-driver"),
        (NVSWITCH, None, "fabric-manager"),
        (NVSWITCH | {"proc/7/comm": "nv-fabricmanage\n"}, None, "inconclusive"),
        (NVSWITCH | {".dockerenv": ""}, None, "inconclusive"),
        ({".dockerenv": ""}, "Failed to initialize NVML: Unknown Error", "container-lost-gpu"),
        ({"proc/cpuinfo": "flags : fpu sse2 sse4_2\n"}, None, "unsupported-platform"),
        ({"proc/cpuinfo": "flags : fpu sse2 avx avx2\n"}, None, "inconclusive"),
    ],
)
def test_what_the_kernels_files_show(root, monkeypatch, tmp_path, files, smi_says, cause):
    root(files)
    fake_smi.install(monkeypatch, tmp_path, T4, error=smi_says)
    assert diagnose(list(_host_hits(smi.read(), pythons.users_python(None))), MATRIX).cause == cause


def install(folder, *packages):
    for package in packages:
        (next(folder.glob("lib/*/site-packages")) / f"{package}.dist-info").mkdir()
    return folder


def test_faults_that_will_show_later(doctor, environment, root, monkeypatch, tmp_path):
    root({".dockerenv": ""})
    fake_smi.install(monkeypatch, tmp_path, T4, T4)
    monkeypatch.setattr(host.shutil, "disk_usage", lambda _: SimpleNamespace(total=64 * 2**20))
    _, found = doctor("--python", install(environment(), "nvidia_nccl_cu11-2.16.5", "nvidia_nccl_cu12-2.21.5"))
    assert (found["cause"], found["also"]) == ("healthy", ["shm-too-small", "cuda-wheel-conflict"])


def test_keras_2_is_asked_for_and_absent(doctor, environment, monkeypatch):
    monkeypatch.setenv("TF_USE_LEGACY_KERAS", "1")
    folder = install(environment(), "keras-3.3.0")
    assert doctor("--python", folder)[1]["cause"] == "keras-mismatch"
    assert doctor("--python", install(folder, "tf_keras-2.16.0"))[1]["cause"] == "healthy"


def test_docker_from_the_snap(client, doctor, environment, monkeypatch):
    info = client.info() | {"DockerRootDir": "/var/snap/docker/common/var-lib-docker"}
    monkeypatch.setattr(client, "info", lambda: info)
    monkeypatch.setattr(engine, "connect", lambda: client)
    _, found = doctor("--python", environment(version=None))
    assert found["cause"] == "container-runtime-setup"
    assert found["remedy"].startswith("Docker from the snap")


def test_docker_without_the_toolkit(client, doctor, environment, monkeypatch, tmp_path):
    monkeypatch.setattr(engine, "connect", lambda: client)
    monkeypatch.setattr(docker_support, "_HOOKS", ("a-made-up-hook",))
    monkeypatch.setattr(docker_support, "_CDI_FOLDERS", (tmp_path,))
    bare = environment("bare", version=None)
    assert doctor("--python", bare)[1]["cause"] == "no-container-toolkit"
    _, found = doctor("--python", environment())
    assert (found["cause"], found["also"]) == ("healthy", ["no-container-toolkit"])
    (tmp_path / "nvidia.yaml").touch()
    assert doctor("--python", bare)[1]["machine"]["docker"]["gpu_support"] is True


@pytest.mark.parametrize(
    ("tf", "some"),
    [
        ("1.15.5", {"libcublas.so.10.0", "libcudnn.so.7"}),
        ("2.3.4", {"libcudart.so.10.1", "libcublas.so.10"}),
        ("2.4.4", {"libcudart.so.11.0", "libcusolver.so.10", "libcufft.so.10"}),
        ("2.14.1", {"libcudart.so.11.0", "libcusolver.so.11", "libcudnn.so.8"}),
        ("2.22.0", {"libcudart.so.12", "libcusolver.so.11", "libcufft.so.11", "libcudnn.so.9"}),
    ],
)
def test_library_names(tf, some):
    assert some <= set(pythons.sonames(MATRIX.releases[tf]))


@pytest.mark.heavy
def test_the_real_and_cuda_2_16_1_is_diagnosed_and_its_remedy_works(system_packages, doctor, tmp_path, monkeypatch):
    """Downloads about 3 GB, unless AND_CUDA_VENV names an environment that has it."""
    folder = os.environ.get("AND_CUDA_VENV") or tmp_path / "real"
    if not os.path.exists(folder):
        subprocess.run([uv.find_uv_bin(), "venv", "--python", sys.executable, folder], check=True)
    install = [uv.find_uv_bin(), "pip", "install", "--system-certs", "--no-cache", "--python", folder]
    subprocess.run([*install, "tensorflow[and-cuda]==2.16.1"], check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(simulator.built() / "driver"))

    code, found = doctor("--python", folder)
    assert (code, found["cause"], found["image"]["tf"]) == (1, "missing-cuda-libs", "2.16.1")
    assert "libcudnn.so.8" in "".join(found["lines"])

    export = found["remedy"].splitlines()[-1]
    again = ["sh", "-c", f'{export}; "$0" -m builder doctor --json --python "$1"', sys.executable, folder]
    assert json.loads(subprocess.run(again, check=True, stdout=subprocess.PIPE).stdout)["cause"] == "healthy"
