"""Which failures no later pass has answered, host by host. Takes time in proportion to the records."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from builder.checks.evidence import GPU_CHECKS, Evidence, Gpu
from builder.checks.preflight import PREFLIGHT_CHECKS
from builder.gate.decisions import Decision
from builder.gate.rules import UNDATED, Rules, names, time_of

UNKNOWN = "unknown"
# Stands for a check that every run has.
_THE_RUN = ""


@dataclass(frozen=True, kw_only=True)
class HostFailure:
    """A failure on one GPU model and driver. Preflight, and a run that crashed early, name no GPU."""

    record: Evidence
    gpu: Gpu | None
    waiver: Decision | None
    # Its date, or when it was waived or first seen, if that is earlier.
    since: datetime

    @property
    def host(self) -> tuple[str, str]:
        """As `waive` takes it."""
        return self.gpu.name if self.gpu else UNKNOWN, self.record.driver or UNKNOWN


def unanswered(
    failures: Sequence[Evidence], clean: Iterable[Evidence], decisions: Sequence[Decision], rules: Rules
) -> Iterator[HostFailure]:
    if not failures:
        return
    last_passed: dict[tuple[str, Gpu | None, str | None, str], datetime] = {}
    for record in clean:  # oldest first
        hosts = [(None, None), *((gpu, driver) for gpu in rules.usable(record) for driver in (None, record.driver))]
        passed = [_THE_RUN, *(result.name for result in record.results if result.outcome == "passed")]
        last_passed |= dict.fromkeys(
            ((record.level, *host, name) for host in hosts for name in passed), time_of(record)
        )
    waivers = {(key, each.gpu): each for each in decisions if each.kind == "waiver" for key in each.overrules}
    seen = {key: each.date for each in reversed(decisions) if each.kind == "misdated" for key in each.overrules}

    for record in failures:
        # A check of ours that has since been dropped cannot be run again.
        current = {*PREFLIGHT_CHECKS, *GPU_CHECKS, *record.extra_checks}
        due = [_THE_RUN, *(result.name for result in record.failures if result.name in current)]
        key, time = record.key, time_of(record)
        on_gpu = record.level == "gpu"
        gpus: Sequence[Gpu | None] = (rules.usable(record) if on_gpu else ()) or [None]
        for gpu in gpus:
            waiver = waivers.get((key, gpu.name if gpu else UNKNOWN)) if on_gpu else None
            since, driver = (
                min(time, seen.get(key, time), waiver.date if waiver else time),
                record.driver if gpu else None,
            )
            if any(last_passed.get((record.level, gpu, driver, name), UNDATED) <= since for name in due):
                yield HostFailure(record=record, gpu=gpu, waiver=waiver, since=since)


def what_failed(record: Evidence) -> str:
    said = record.failures[0].message.strip().partition("\n")[0][:200].rstrip(".")
    return ", ".join(result.name for result in record.failures) + (f" ({said})" if said else "")


def describe(fault: HostFailure, rules: Rules) -> str:
    record = fault.record
    if record.level == "preflight":
        where, remedy = "in preflight", "a later preflight that passes"
    elif fault.gpu:
        where = f"on {names([fault.gpu])} with driver {fault.host[1]}"
        remedy = "a later pass on the same GPU and driver"
    else:
        where, remedy = "on a GPU that the run did not get to name", "a later pass"
    if any(result.name in record.extra_checks for result in record.failures):
        remedy += " that holds the same extra tests"
    text = f"Failed {where}: {what_failed(record)}. This stands until {remedy}."
    if why := rules.why_misdated(record):
        return f"{text} But {why}, so a pass is later only if it runs after `publish` has first seen this failure."
    return text
