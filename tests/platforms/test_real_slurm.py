"""The scripts under real Slurm and Apptainer, on a node whose driver is the simulated one."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from real_slurm import define, slurm

from builder import cli
from builder.checks import simulator

pytestmark = pytest.mark.heavy

TF_GPU_CHECK = """
[ -e /.singularity.d/libs/libcuda.so.1 ] || exit 3
[ "$3" != --output ] || echo "$CUDA_VISIBLE_DEVICES" >"$4"
"""
SHOW = 'echo "got $SLURM_JOB_NUM_NODES $CUDA_VISIBLE_DEVICES $SLURM_CPUS_ON_NODE"'


@pytest.fixture(scope="module")
def cluster(image_with, client, system_packages, tmp_path_factory):
    folder = tmp_path_factory.mktemp("slurm")
    local = "tf-gpu:slurm-test"
    client.images.get(image_with({"tf-gpu-check": TF_GPU_CHECK})).tag(local)
    with slurm(folder) as host:
        helpers = Path(shutil.which("apptainer")).resolve().parent
        host.env = {"PATH": f"{os.environ['PATH']}:{helpers}", "APPTAINER_USERNS": 1, "SIF_DIR": folder / "images"}
        host.write("/etc/ld.so.conf.d/driver.conf", f"{simulator.built()}/driver\n")
        host.run("ldconfig")
        assert cli.run(["slurm", local, "--output", str(folder / "own")]) == 0
        # The private host has its own /run, where the engine's socket may be.
        subprocess.run([folder / "own/pull.sh"], env=os.environ | {k: str(v) for k, v in host.env.items()}, check=True)
        client.images.remove(local)
        yield host


def submit(cluster, options, *command, expect=0):
    """What the job printed, and Slurm's record of it."""
    job = cluster.run("sbatch", "--parsable", "--wait", *options.split(), *command, expect=expect).stdout.strip()
    said = "".join(path.read_text() for path in cluster.folder.glob(f"slurm-{job}[._]*"))
    return said, cluster.run("scontrol", "show", "job", job).stdout


@pytest.mark.parametrize(
    ("options", "gpus", "cores", "memory"),
    [
        ("--gpus=1 --cpus-per-task=4 --mem=16G", 1, 4, "16G"),
        ("--gpus-per-node=2", 2, 1, "1000M"),
        ("--gpus=2 --cpus-per-task=3", 2, 3, "3000M"),
        ("--gpus=t4:1 --mem-per-cpu=2G", 1, 1, "2G"),
        ("--gres=gpu:t4:3 --cpus-per-gpu=2", 3, 6, "6000M"),
        ("--gpus-per-task=2 --ntasks-per-node=1 --ntasks=1 --mem=3G", 2, 1, "3G"),
        # With no option for GPUs, the job is queued again for one and keeps the rest.
        ("--cpus-per-gpu=3 --mem-per-cpu=2G", 1, 3, "6G"),
    ],
)
def test_sbatchs_options_do_what_they_say(cluster, options, gpus, cores, memory):
    said, record = submit(cluster, options, "own/job.sbatch", "sh", "-c", SHOW)
    nodes, devices, cpus = re.search(r"^got (\d+) (\S+) (\d+)$", said, re.MULTILINE).groups()
    assert (int(nodes), len(devices.split(",")), int(cpus)) == (1, gpus, cores)
    assert f"mem={memory}," in record


def test_a_job_that_cannot_get_a_gpu_stops_and_names_the_option(cluster):
    said, _ = submit(cluster, "--no-requeue", "own/job.sbatch", "sh", "-c", SHOW, expect=3)
    assert "sbatch --gpus=1" in said and "got" not in said


def test_as_a_part_of_another_job_it_never_has_that_job_run_again(cluster):
    said, record = submit(cluster, "", "--wrap", "own/job.sbatch true", expect=3)
    assert "no GPU" in said and "Restarts=0" in record


@pytest.mark.parametrize(("options", "gpus"), [("--gpus-per-node=2 --mem-per-cpu=1G", 2), ("", 1)])
def test_each_task_of_the_check_gets_its_gpus(cluster, options, gpus):
    images = [f"127.0.0.1:1/tf-gpu@sha256:{letter * 64}" for letter in "ab"]
    assert cli.run(["slurm", *images, "--output", str(cluster.folder / "check")]) == 0
    (sif,) = (cluster.folder / "images").glob("*slurm-test*")
    for image in images:
        define(shutil.copy(sif, sif.with_name(f"tf-gpu-{image[-12:]}.sif")), image)
    cluster.run("rm", "-rf", "evidence")
    submit(cluster, options, "check/check.sbatch")
    assert [len(path.read_text().split(",")) for path in cluster.folder.glob("evidence/*.json")] == [gpus, gpus]
