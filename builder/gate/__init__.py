"""What the evidence says of an image, and so whether it may be published. Does no I/O."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any, Literal

from builder.checks.evidence import CHECKS_VERSION, Evidence, Gpu, encode
from builder.containers.labels import CHECKS, TAG
from builder.gate import failures, placing
from builder.gate.decisions import Decision, overruled
from builder.gate.failures import HostFailure
from builder.gate.placing import Judged
from builder.gate.rules import UNDATED, Rules, time_of
from builder.matrix.model import Cell

State = Literal["verified", "preflight only", "failed", "untested", "withdrawn"]

_NO_EVIDENCE = "There is no {} evidence for this image."
_HOW_TO_TEST = "Use `build-images test`, or write a job with `build-images azureml` or `build-images slurm`."


@dataclass(frozen=True, kw_only=True)
class GpuPass:
    """The newest pass on one kind of GPU with one driver."""

    gpu: str
    capability: str
    driver: str | None
    started: str
    benchmark: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class KnownBad:
    """A GPU and driver on which the image failed, and which does not stop its release."""

    gpu: str
    driver: str
    failed: str
    reason: str

    def __str__(self) -> str:
        return f"Known bad on {self.gpu} with driver {self.driver}: {self.failed} failed. {self.reason}"


@dataclass(frozen=True, kw_only=True)
class Verdict:
    state: State
    # Enough to stage the image: the GPU that tests it covers what the simulated one could not.
    preflight_passed: bool
    # Why the state is not "verified", a sentence each.
    reasons: tuple[str, ...]
    passes: tuple[GpuPass, ...]
    # The failures that stand.
    failures: tuple[Evidence, ...]
    # The records that can bear on this or a later verdict, oldest first. These travel with the image.
    records: tuple[Evidence, ...]
    # The hosts of the failures, with those that are known bad.
    faults: tuple[HostFailure, ...] = ()
    known_bad: tuple[KnownBad, ...] = ()
    # Those that are not undone, oldest first.
    withdrawals: tuple[Decision, ...] = ()
    # Evidence that cannot be read or placed, and may be a failure of this image.
    doubts: tuple[str, ...] = ()
    # The runs that are dated in the future.
    ahead: tuple[Evidence, ...] = ()

    @property
    def verified(self) -> bool:
        return self.state == "verified"

    @property
    def tested(self) -> bool:
        """The checks ask for nothing more, though a withdrawal or a doubt may still stop the release."""
        return self.preflight_passed and bool(self.passes) and not self.failures

    @property
    def bad(self) -> bool:
        return self.state in ("failed", "withdrawn")


def state_of(*, failed: bool, preflight: bool, gpu: bool) -> State:
    """The one rule for a cell's state, whether evidence, a run or a results file gives the facts."""
    if failed:
        return "failed"
    return "untested" if not preflight else "verified" if gpu else "preflight only"


def is_about(record: Evidence, identity: str, digest: str | None = None) -> bool:
    """Whether it names the image. `judge` also asks whether the rest that it says agrees."""
    return Judged(identity=identity, digest=digest, labels={}).is_named_by(record.image)


def judge(
    records: Iterable[Evidence],
    *,
    identity: str,
    cell: Cell | None,
    digest: str | None = None,
    labels: Mapping[str, str] | None = None,
    decisions: Iterable[Decision] = (),
    doubts: Iterable[str] = (),
    now: datetime | None = None,
    own: bool = False,
) -> Verdict:
    """Records of other images may be among `records`. With no `cell`, every GPU counts as claimed.

    `labels` are the image's. `doubts` name what could not be read or placed, and may concern it.
    `own` is for a user's image that was built FROM one of ours.
    """
    known = labels if labels is not None else {TAG: cell.tag} if cell else {}
    image = Judged(identity=identity, digest=digest, labels=known, whole=labels is not None, own=own)
    decided = sorted({each for each in decisions if each.identity == identity}, key=lambda each: (each.date, each.key))
    rules = Rules(cell, _oldest_checks(known), now or datetime.now(timezone.utc), overruled(decided, "misdated"))
    ours, strangers = _sort_out(records, image)
    unplaced = [each for each in strangers if rules.is_failure(each) and _is_unplaced(each, image)]
    doubted = (*doubts, *(describe_unplaced(each, image.disagreement(each.image)) for each in unplaced))

    required = _extra_checks_due(ours, rules)
    clean = [record for record in ours if not rules.why_no_pass(record)]
    failed = [record for record in ours if rules.is_failure(record)]
    found = list(failures.unanswered(failed, clean, decided, rules))
    whole_runs = (
        each for each in clean if each.level == "gpu" and not (required and rules.why_no_pass(each, required))
    )
    passes = _by_gpu(whole_runs, found, rules)
    on_claimed = any(rules.support(gpu) != "unconfirmed" for gpu, _ in passes)

    def set_aside(fault: HostFailure) -> bool:
        return bool(fault.waiver or (on_claimed and fault.gpu and rules.support(fault.gpu) == "unconfirmed"))

    standing = [fault for fault in found if not set_aside(fault)]
    undone = overruled(decided, "undo")
    withdrawals = [each for each in decided if each.kind == "withdrawal" and each.key not in undone]
    preflights = [record for record in clean if record.level == "preflight"]
    preflight_passed = bool(preflights) and not any(fault.record.level == "preflight" for fault in standing)

    reasons = [f"Withdrawn on {each.date:%Y-%m-%d}: {each.reason}" for each in withdrawals]
    reasons += [*doubted, *(failures.describe(fault, rules) for fault in standing)]
    explained = {id(fault.record) for fault in standing}
    for level, name, passed in (("preflight", "preflight", preflights), ("gpu", "GPU", passes)):
        if not (ran := [record for record in ours if record.level == level]):
            reasons.append(_NO_EVIDENCE.format(name))
        elif not passed:
            whys = (rules.why_no_pass(record, required) for record in ran if id(record) not in explained)
            reasons += [f"A {name} run is not a pass: {why or 'the image failed on that host since'}." for why in whys]
    ahead = [record for record in ours if rules.is_ahead(record)]
    if standing:
        misdated = (why for record in ours if not record.failures and (why := rules.why_misdated(record)))
        reasons += [f"A run answers no failure: {why}." for why in misdated]
    if reasons:
        reasons += [_describe_stranger(record, image) for record in strangers[-5:]]

    # Where the simulated GPU could not run, only a real one makes up for it.
    complete = any(not record.gaps for record in preflights) or bool(passes)
    state = state_of(failed=bool(standing), preflight=preflight_passed and complete, gpu=bool(passes) and not doubted)
    kept = set(map(id, [*clean, *failed]))
    return Verdict(
        state="withdrawn" if withdrawals else state,
        preflight_passed=preflight_passed,
        reasons=tuple(dict.fromkeys(reasons)),
        passes=tuple(passes.values()),
        failures=tuple({id(fault.record): fault.record for fault in standing}.values()),
        records=tuple(record for record in ours if id(record) in kept or record.extra_checks),
        faults=tuple(found),
        known_bad=tuple({fault.host: _known_bad(fault) for fault in found if set_aside(fault)}.values()),
        withdrawals=tuple(withdrawals),
        doubts=doubted,
        ahead=tuple(ahead),
    )


def why_not_staged(records: Iterable[Evidence], identity: str) -> list[str]:
    """The reasons that concern preflight, which is all that a candidate needs."""
    return but_for_gpu(judge((each for each in records if each.level == "preflight"), identity=identity, cell=None))


def but_for_gpu(verdict: Verdict) -> list[str]:
    return [reason for reason in verdict.reasons if reason != _NO_EVIDENCE.format("GPU")]


def describe_unplaced(record: Evidence, why: str | None, source: str | None = None) -> str:
    source = source or f"A run of {record.started}"
    return (
        f"{source} is a failure of {failures.what_failed(record)} that cannot be placed: "
        f"{why or 'it names neither an identity nor a digest'}. Correct its `image`, or take it away and test again."
    )


def _oldest_checks(labels: Mapping[str, str]) -> int:
    """An image needs the checks of its own time, or later ones."""
    stated = labels.get(CHECKS, "1")
    return max(1, int(stated)) if re.fullmatch(r"\d{1,9}", stated, re.ASCII) else CHECKS_VERSION


def _sort_out(records: Iterable[Evidence], image: Judged) -> tuple[list[Evidence], list[Evidence]]:
    """The image's own records, each run once, and the others. Both oldest first."""
    ours, strangers = {}, []
    for record in sorted(records, key=lambda record: (time_of(record), encode(record))):
        # The identity comes from the engine, and nothing else in a failure can outweigh it.
        certain = record.image.identity and record.failures
        named = image.is_named_by(record.image) and not image.is_hearsay(record)
        if named and (certain or not image.disagreement(record.image)):
            ours[record.key] = placing.bound(record, image.identity)
        else:
            strangers.append(record)
    return list(ours.values()), list({encode(record): record for record in strangers}.values())


def _is_unplaced(record: Evidence, image: Judged) -> bool:
    subject = record.image
    return not subject.identity and subject.digest in (None, image.digest) and image.may_be(subject)


def _extra_checks_due(ours: Sequence[Evidence], rules: Rules) -> list[str]:
    """The newest set that was declared. A date that cannot be believed may add to that, and replaces nothing."""
    declaring = [record for record in ours if record.extra_checks]
    newest = max((time_of(each) for each in declaring if not rules.why_misdated(each)), default=UNDATED)
    due = (each for each in declaring if time_of(each) >= newest)
    return sorted({name for record in due for name in record.extra_checks})


def _by_gpu(
    passes: Iterable[Evidence], found: Sequence[HostFailure], rules: Rules
) -> dict[tuple[Gpu, str | None], GpuPass]:
    """A host's passes from before its failure are left out, so that a waiver brings none back."""
    failed: dict[tuple[Gpu | None, str | None], datetime] = {}
    for fault in found:
        host = fault.gpu, fault.record.driver
        failed[host] = max(fault.since, failed.get(host, UNDATED))
    return {
        (gpu, record.driver): GpuPass(
            gpu=gpu.name,
            capability=gpu.capability,
            driver=record.driver,
            started=record.started,
            benchmark=next(result.details for result in record.results if result.name == "benchmark"),
        )
        for record in passes
        for gpu in rules.usable(record)
        if all(time_of(record) > failed.get((gpu, driver), UNDATED) for driver in (None, record.driver))
    }


def _known_bad(fault: HostFailure) -> KnownBad:
    reason = f"Waived: {fault.waiver.reason}" if fault.waiver else "The cell does not claim this GPU."
    return KnownBad(gpu=fault.host[0], driver=fault.host[1], failed=failures.what_failed(fault.record), reason=reason)


def _describe_stranger(record: Evidence, image: Judged) -> str:
    subject = record.image
    if image.is_named_by(subject):
        if why := image.disagreement(subject):
            return f"Evidence that names this image but ran in another does not count: {why}."
        return (
            "A run that was only told this image's digest does not count, as tf-gpu-check cannot tell an image from "
            f"one that is built FROM it. {_HOW_TO_TEST}"
        )
    if subject.identity:
        return f"Evidence of another image does not count: its identity is {subject.identity}, not {image.identity}."
    if subject.digest:
        ours = f"not {image.digest}" if image.digest else "and this image is not staged"
        return f"Evidence for another digest does not count: it is for {subject.digest}, {ours}."
    return f"Evidence that names neither an identity nor a digest does not count. {_HOW_TO_TEST}"
