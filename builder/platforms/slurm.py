"""The scripts that run images under Slurm, with Apptainer."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from builder.checks import evidence
from builder.errors import BadInput
from builder.platforms.output import render
from builder.platforms.targets import Target

PULL, JOB, CHECK = "pull.sh", "job.sbatch", "check.sbatch"
_RESOURCES = ("--gpus=1", "--cpus-per-task=4", "--mem=16G")


def files(targets: Sequence[Target]) -> dict[str, str]:
    """One image gets a script for the user's own work; images in a registry get the array that tests them."""
    local = [target.reference for target in targets if not target.digest]
    if local and len(targets) > 1:
        raise BadInput(
            f"{local[0]} is only on this machine, and evidence from a cluster names a digest. "
            "Push it with `build-images stage --to REPO`, or name it alone."
        )
    written = {PULL: render(PULL, pulls=[(_sif(target), _source(target)) for target in targets], local=bool(local))}
    if len(targets) == 1:
        written[JOB] = render(JOB, sif=_sif(targets[0]), resources=shlex.join(_RESOURCES))
    if not local:
        written[CHECK] = render(CHECK, targets=targets, job=evidence.JOB, resources=shlex.join(_RESOURCES))
    return written


def commands(written: Sequence[str], folder: Path) -> list[str]:
    """What to run next, as lines of shell."""
    lines = ["# Once, where the image can be reached:", shlex.join(["bash", str(folder / PULL)])]
    if JOB in written:
        lines += ["# Your own work:", shlex.join(["sbatch", *_RESOURCES, str(folder / JOB), "python", "train.py"])]
    if CHECK in written:
        lines += ["# The GPU tests, which leave their evidence in ./evidence:"]
        lines += [shlex.join(["sbatch", *_RESOURCES, str(folder / CHECK)])]
    return lines


def _sif(target: Target) -> str:
    return f"{target.stem}.sif"


def _source(target: Target) -> str:
    return f"docker://{target.reference}" if target.digest else f"docker-daemon:{target.reference}"
