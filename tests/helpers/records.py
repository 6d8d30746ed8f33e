"""Evidence made up for tests. Each record is later than the one before."""

import itertools
from datetime import datetime, timedelta, timezone

from builder.checks.evidence import CHECKS_VERSION, FORMAT, GPU_CHECKS, JOB, Evidence, Gpu, Result, Subject
from builder.checks.preflight import PREFLIGHT_CHECKS

T4 = Gpu(name="Made-up T4", capability="7.5")
A100 = Gpu(name="Made-up A100", capability="8.0")
K80 = Gpu(name="Made-up K80", capability="3.7")
RTX_5090 = Gpu(name="Made-up RTX 5090", capability="12.0")

_minutes = itertools.count()


def preflight(identity, outcomes=None, **fields):
    """`outcomes` maps a check to another outcome than "passed", or to None to leave it out."""
    defaults = {"level": "preflight", "device": "simulated", "image": Subject(identity=identity)}
    return _record(PREFLIGHT_CHECKS, outcomes, defaults | fields)


def from_now(**offset):
    """A date for `started`."""
    return (datetime.now(timezone.utc) + timedelta(**offset)).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def typed(digest, outcomes=None, **fields):
    """What `tf-gpu-check --digest` writes when it is run by hand."""
    return gpu_run(None, outcomes, digest=digest, says={"reference": f"made-up@{digest}"}, **fields)


def gpu_run(identity=None, outcomes=None, *, digest=None, says=None, **fields):
    """With a digest alone, it is from one of our jobs. `says` is what else the record says of its image."""
    started_as = {"reference": f"{JOB}made-up@{digest}"} if digest and not identity else {}
    subject = Subject(identity=identity, digest=digest, **started_as | (says or {}))
    defaults = {"level": "gpu", "device": "gpu", "image": subject}
    host = {"gpus": (T4,), "driver": "535.0.0", "libcuda": "/made-up/libcuda.so.1"}
    return _record(GPU_CHECKS, outcomes, defaults | host | fields)


def _record(names, outcomes, fields):
    outcomes = dict.fromkeys(names, "passed") | (outcomes or {})
    started = datetime(2020, 1, 1) + timedelta(minutes=next(_minutes))
    defaults = {
        "format": FORMAT,
        "checks_version": CHECKS_VERSION,
        "started": started.strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        "seconds": 1.0,
        "results": tuple(Result(name=name, outcome=outcome) for name, outcome in outcomes.items() if outcome),
    }
    return Evidence(**defaults | fields)
