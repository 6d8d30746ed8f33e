"""Run the checks on this machine, and note what their result means for the evidence that is here."""

from datetime import datetime, timezone
from pathlib import Path
from typing import Literal

from builder.checks import runner
from builder.checks.evidence import Evidence, Level
from builder.containers import engine
from builder.containers.image import Image
from builder.gate import decisions, dossier, rules


def run_checks(
    client: engine.Client,
    image: Image,
    *,
    level: Level,
    gpus: str = "all",
    device: Literal["gpu", "cpu"] = "gpu",
    extra_tests: Path | None = None,
    log: Path | None = None,
    time_limit: float = runner.TIME_LIMIT,
    matrix_file: Path | None = None,
) -> Evidence:
    """A bad image and a host with no GPU are both told by the evidence. An interrupted run leaves none."""
    record = runner.run_checks(
        client,
        image,
        level=level,
        gpus=gpus,
        device=device,
        extra_tests=extra_tests,
        log=log,
        time_limit=time_limit,
        matrix_file=matrix_file,
    )
    if record.failures and (level == "preflight" or record.device == "gpu"):
        _void_passes_ahead_of(record, image.identity, datetime.now(timezone.utc))
    return record


def _void_passes_ahead_of(failure: Evidence, identity: str, ended: datetime) -> None:
    """A host's passes that are here when it fails came before that, whatever their dates."""
    keys = [
        record.key
        for record in dossier.local(identity).records
        if not record.failures and record.level == failure.level and rules.time_of(record) > ended
        if not failure.gpus or (record.driver == failure.driver and set(record.gpus) & set(failure.gpus))
    ]
    if keys:
        dossier.keep(identity, decided=[decisions.make("misdated", identity, ended, overrules=keys)])
