"""The GPU tests' own code in real images: with the CPU as the device, and on two simulated GPUs."""

import json
import re
from pathlib import Path

import pytest
from added_images import removed_afterwards

from builder.checks import evidence, simulator
from builder.checks.preflight.probing import simulated_env, version_env
from builder.checks.runner import run_checks
from builder.containers import engine, labels, sandbox
from builder.system import paths

pytestmark = pytest.mark.real
FILES = {
    "tf_gpu_check": paths.PACKAGE / "checks/tf_gpu_check",
    **{name: Path(__file__).parent / name for name in ("sabotage.py", "on_simulator.py")},
}
FURTHER = [
    "--tf 1.15.5 --python 3.7",
    "--tf 2.10.1 --python 3.10 --cuda 11.2",
    "--tf 2.13.1 --python 3.10",
    "--tf 2.22.0 --python 3.12 --cuda 12.9",
]
# The calls that each test must lead to, by the start of their names.
CONVOLUTION = "cudnn(Convolution|BackendExecute)"
REACHED = {
    "devices": ["cublas"],
    "convolution": [CONVOLUTION],
    "xla": [CONVOLUTION],
    "benchmark": [CONVOLUTION],
    "training": [CONVOLUTION, "cublas"],
    "numerics": ["cufftExec", "cusolverDnSgetrf", "cusparse"],
    "mixed-precision": [CONVOLUTION, "cudnnRNNForward", "cudnnRNNBackwardWeights", "cublas(Sgemm|Gemm)Ex"],
    "all-reduce": ["ncclAllReduce"],
}


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(None, id="2.16.1"),
        *(pytest.param(selectors, id=selectors.split()[1], marks=pytest.mark.heavy) for selectors in FURTHER),
    ],
)
def release(request, client, build_real):
    if request.param:
        with removed_afterwards(client):
            yield engine.find_image(client, build_real(*request.param.split()))
    else:
        yield engine.find_image(client, request.getfixturevalue("real_image"))


def printed_by(client, image, script, *arguments, env=None):
    with sandbox.started(client, image.id, files=FILES | {"simulator": simulator.built()}) as running:
        done = running.run(["python", script, *arguments], env=env, workdir=sandbox.FOLDER, timeout=900)
    assert done.exit_code == 0, done.describe()
    return json.loads(done.stdout)


def two_simulated_gpus(image):
    env = simulated_env(image.env, "driver", "runtime", "blas") | {"SIMULATED_GPUS": "2"}
    return env | version_env(image.labels[labels.CUDA], image.labels[labels.CUDNN])


def test_they_pass_on_the_cpu_and_say_so(client, release):
    record = run_checks(client, release, level="gpu", device="cpu")
    assert [(it.name, it.outcome) for it in record.results] == [(name, "passed") for name in evidence.GPU_CHECKS]
    assert (record.device, record.gpus, record.driver) == ("cpu", (), None)
    timing = record.results[3].details["with_xla"]
    assert 0 < timing["p25_ms"] <= timing["median_ms"] <= timing["p75_ms"]
    # A GPU rounds in another order, so the tolerance must be far from used up.
    assert record.results[6].details["error"] < 0.01
    assert (record.results[7].details["participants"], record.results[7].details["nccl"]) == (1, False)


def test_the_images_own_copy_runs_for_any_user_and_does_not_pass_without_a_gpu(client, real_image):
    with sandbox.started(client, real_image, user="4321", read_only=True) as running:
        on_cpu = running.run(["tf-gpu-check", "--device", "cpu", "--only", "xla"])
        no_gpu = running.run(["tf-gpu-check", "--json"])
    assert on_cpu.exit_code == 0, on_cpu.stdout
    assert "no GPU test" in on_cpu.stdout
    record = evidence.decode(no_gpu.stdout.encode(), "stdout")
    assert (no_gpu.exit_code, record.image.tag) == (3, real_image.partition(":")[2])
    assert "no NVIDIA driver" in record.could_not_test


def test_each_fails_on_a_wrong_result(client, release):
    expected = {
        "product": "Wrong result: the matrix product",
        "not a number": "by nan",
        "placement": "Wrong device",
        "forward": "Wrong result: the convolution",
        "gradients": "Wrong result: the gradient by the images",
        "libdevice": "Wrong result: XLA's erf",
        "fusion": "Wrong result: XLA's fused convolution",
        "no xla": "XLA did not compile",
        "step": "Wrong result: the step",
        "loss": "Wrong result: the first loss",
        "no learning": "should at least have halved",
        "abort": "crashed with SIGABRT",
        "fft": "Wrong result: the FFT",
        "solve": "Wrong result: the solution",
        "sparse": "Wrong result: the sparse product",
        "lstm": "Wrong result: the model's output",
        "fit": "Wrong result: the gradient by the convolution's kernel",
        "sum": "Wrong result: the sum on CPU:0",
    }
    found = printed_by(client, release, "sabotage.py")
    for fault, words in expected.items():
        outcome, message = found[fault]
        assert outcome == "failed" and words in message, (fault, outcome, message)


def test_on_simulated_gpus_each_reaches_its_libraries_and_fails_only_at_its_comparisons(client, release):
    env = two_simulated_gpus(release)
    if not release.labels[labels.TF].startswith("1."):  # Timing algorithms that compute nothing would choose none.
        env["XLA_FLAGS"] = "--xla_gpu_autotune_level=0"
    found = printed_by(client, release, "on_simulator.py", f"{sandbox.FOLDER}/simulator", env=env)
    for name in evidence.GPU_CHECKS:
        compared, rest = found["compared"][name], found["not compared"][name]
        assert compared["outcome"] == "failed"
        assert re.match(r"Wrong result: .* differs from NumPy's", compared["message"]), compared["message"]
        assert rest["outcome"] == "passed" or "should at least have halved" in rest["message"], rest["message"]
        assert [call for call in REACHED[name] if not re.search(f"simulated GPU: took {call}", rest["log"])] == []
    summed = found["not compared"]["all-reduce"]
    assert (summed["details"]["participants"], summed["details"]["nccl"]) == (2, True)
    assert summed["log"].count("took ncclAllReduce") == 2


def test_the_command_names_the_simulated_gpus_and_does_not_pass_on_them(client, real_image):
    env = two_simulated_gpus(engine.find_image(client, real_image))
    with sandbox.started(client, real_image, files=FILES | {"simulator": simulator.built()}) as running:
        command = ["python", "-m", "tf_gpu_check", "--only", "devices", "--json"]
        done = running.run(command, env=env, workdir=sandbox.FOLDER)
    record = evidence.decode(done.stdout.encode(), done.describe())
    assert (done.exit_code, record.device) == (1, "simulated")
    assert [gpu.name for gpu in record.gpus] == ["Simulated GPU"] * 2
    assert record.failures[0].message.startswith("Wrong result: the matrix product")
