"""The steps of the Azure ML and cluster guides, in order. Only the platform and the GPU's answers are faked."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

# The real tf-gpu-check, with a run on a made-up GPU in the place of TensorFlow's.
TF_GPU_CHECK = f"""#!{sys.executable}
import os, sys
from builder.checks.tf_gpu_check import __main__, record, supervisor
driver = record.Driver("/made-up/libcuda.so.1", 0, "535.0.0", "12.2", (record.Gpu("Made-up T4", "7.5"),))
results = [record.Result(name, os.environ["OUTCOME"], "made up", 1.0) for name in record.TESTS]
supervisor.run = lambda *args: record.Run("gpu", driver, results)
sys.exit(__main__.main())
"""
PROGRAMS = {
    "tf-gpu-check": TF_GPU_CHECK,
    "apptainer": """#!/bin/sh
case $1 in
  pull) echo "bootstrap: docker from: ${3#docker://}" >"$2" ;;
  inspect) cat "$3" ;;
  exec) shift 4; exec "$@" ;;
esac""",
    "az": f"""#!{sys.executable}
import os, subprocess, sys, yaml
if sys.argv[3] == "create":
    job = yaml.safe_load(open(sys.argv[5]))
    os.mkdir("job")
    subprocess.run(job["command"], shell=True, cwd="job", env=os.environ | job["environment_variables"], stdout=2)
    print("a-job")
elif sys.argv[3] == "download":
    os.renames("job", sys.argv[7] + "/artifacts")
""",
}
STEPS = {
    "azureml": ("azureml/jobs.sh submit && azureml/jobs.sh collect", "azureml/evidence"),
    "slurm": ("slurm/pull.sh && SLURM_ARRAY_TASK_ID=0 SLURM_JOB_GPUS=0 slurm/check.sbatch", "evidence"),
}


@pytest.mark.parametrize("platform", STEPS)
@pytest.mark.parametrize(("outcome", "own"), [("passed", False), ("passed", True), ("failed", False)])
def test_a_jobs_evidence_decides_the_release(
    run, client, local, cell, registry, tmp_path, monkeypatch, platform, outcome, own
):
    def act(verb, *args):
        chosen = ("--image", f"my-{local.name}:v1") if own else ("--tag", cell.tag)
        return run(verb, *chosen, "--to", registry.repository(), "--json", *args)

    tag = f"my-{local.name}-v1" if own else cell.tag
    monkeypatch.chdir(tmp_path)
    image = local.build(cell, passed=["preflight"])
    client.api.tag(image.id, f"my-{local.name}", "v1")
    staged = act("stage")
    local.remove(image)
    Path("staged.json").write_text(staged.out)
    assert run(platform, "--candidates", "staged.json").code == 0

    Path("bin").mkdir()
    for name, script in PROGRAMS.items():
        Path("bin", name).write_text(script)
        Path("bin", name).chmod(0o755)
    steps, folder = STEPS[platform]
    env = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "SIF_DIR": "images", "OUTCOME": outcome}
    subprocess.run(steps, shell=True, env=os.environ | env, timeout=120)
    assert len(list(Path(folder).glob("*.json"))) == 1

    published = act("publish", "--evidence", folder)
    if outcome == "passed":
        assert published.code == 0, published.err
        assert registry.digest(tag) == json.loads(staged.out)[0]["digest"]
    else:
        assert (published.code, tag in registry.tags()) == (1, False)
        assert "Made-up T4" in published.out + published.err
