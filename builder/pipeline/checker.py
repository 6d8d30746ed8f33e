"""Which checks a cell still needs. An unchanged image is not checked again."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from builder import gate
from builder.checks import conclusion, evidence, runner
from builder.checks.evidence import CHECKS_VERSION, GPU_CHECKS, Evidence, Level, Result
from builder.containers import engine
from builder.containers.image import Image
from builder.errors import Failed, Unavailable
from builder.gate import dossier, testing
from builder.pipeline.outcome import Outcome
from builder.pipeline.results import Entry
from builder.publish.report import not_verified, ways_out
from builder.system import console


@dataclass(frozen=True, kw_only=True)
class Checker:
    client: engine.Client
    gpus: str = "all"
    extra_tests: Path | None = None
    also_on_cpu: bool = False
    again: bool = False
    need_gpu: bool = False
    matrix_file: Path | None = None
    time_limit: float = runner.TIME_LIMIT
    # By stack, since a driver may suit one base and not another.
    _no_gpu: dict[str, str] = field(default_factory=dict)

    def preflight(self, outcome: Outcome, image: Image) -> None:
        if not (self._may_reuse and self._preflight_stands(outcome, image)):
            record = self._run(outcome, image, "preflight", "preflight")
            outcome.notes += [f"{outcome.cell.tag}: {note}." for each in record.results for note in _notes(each)]
            if reasons := gate.why_not_staged(evidence.stored(image.identity), image.identity):
                outcome.preflight = "failed"
                raise _failure(outcome, "preflight", record, reasons)
            if (found := conclusion.judge([record])).outcome == "could-not-test":
                outcome.why_no_preflight = found.reason
                return
        outcome.preflight = "passed"

    def on_cpu(self, outcome: Outcome, image: Image) -> None:
        if not self.also_on_cpu:
            return
        earlier = [record for record in evidence.stored(image.identity) if record.device == "cpu"]
        if not (self._may_reuse and earlier and _passed_on_cpu(earlier[-1])):
            record = self._run(outcome, image, "the GPU tests' code on the CPU", "gpu", device="cpu")
            if not _passed_on_cpu(record):
                outcome.cpu = "failed"
                raise _failure(outcome, "the GPU tests' code on the CPU", record, [])
        outcome.cpu = "passed"

    def on_gpu(self, outcome: Outcome, image: Image) -> None:
        """A pass here covers what preflight could not run. Without one, that gap stops the cell."""
        self._on_gpu(outcome, image)
        if outcome.why_no_preflight:
            if outcome.gpu != "passed":
                raise Unavailable(outcome.why_no_preflight)
            outcome.preflight = "passed"
        verdict = self._verdict(outcome, image)
        outcome.notes += [f"{outcome.cell.tag}: {host}" for host in verdict.known_bad]
        if outcome.gpu == "passed" and not verdict.verified:
            raise not_verified(outcome.cell, verdict, image.reference)

    def _on_gpu(self, outcome: Outcome, image: Image) -> None:
        stack = outcome.cell.stack.name
        if not (self._may_reuse and self._verdict(outcome, image).tested):
            if stack in self._no_gpu:
                outcome.why_no_gpu = self._no_gpu[stack]
                return
            record = self._run(outcome, image, "GPU tests", "gpu")
            if record.could_not_test and not record.failures:
                outcome.why_no_gpu = record.could_not_test
                if not record.gpus:
                    self._no_gpu[stack] = record.could_not_test
                return
            if not (verdict := self._verdict(outcome, image)).tested:
                outcome.gpu = "failed"
                raise _failure(
                    outcome, "the GPU tests", record, list(verdict.reasons), ways_out(verdict, image.reference)
                )
        outcome.gpu = "passed"

    def satisfied_by(self, entry: Entry) -> bool:
        wanted = [entry.preflight, *([entry.cpu] * self.also_on_cpu), *([entry.gpu] * self.need_gpu)]
        return self._may_reuse and not entry.failure and all(check == "passed" for check in wanted)

    @property
    def _may_reuse(self) -> bool:
        # A team's own tests have no version, so we cannot tell whether they changed.
        return not self.again and not self.extra_tests

    def _preflight_stands(self, outcome: Outcome, image: Image) -> bool:
        records = evidence.stored(image.identity)
        alone = gate.judge((each for each in records if each.level == "preflight"), identity=image.identity, cell=None)
        return alone.state == "preflight only" or self._verdict(outcome, image).tested

    def _verdict(self, outcome: Outcome, image: Image) -> gate.Verdict:
        return dossier.verdict_here(image, outcome.cell)

    def _run(
        self, outcome: Outcome, image: Image, what: str, level: Level, device: Literal["gpu", "cpu"] = "gpu"
    ) -> Evidence:
        with console.step(outcome.cell.tag, what):
            return testing.run_checks(
                self.client,
                image,
                level=level,
                gpus=self.gpus,
                device=device,
                # They are written for a GPU.
                extra_tests=None if device == "cpu" else self.extra_tests,
                log=outcome.log,
                time_limit=self.time_limit,
                matrix_file=self.matrix_file,
            )


def _notes(result: Result) -> list[str]:
    return list(result.details.get("notes", ())) if result.name == "packages" else []


def _passed_on_cpu(record: Evidence) -> bool:
    passed = {result.name for result in record.results if result.outcome == "passed"}
    return record.checks_version == CHECKS_VERSION and passed.issuperset(GPU_CHECKS)


def _failure(outcome: Outcome, what: str, record: Evidence, reasons: list[str], ways: Sequence[str] = ()) -> Failed:
    by_message = {result.message: result.name for result in reversed(record.failures)}
    lines = [f"{name}: {message}" for message, name in reversed(by_message.items())] or reasons
    return Failed("\n  ".join([f"{outcome.cell.tag} did not pass {what} (see {outcome.log})", *lines, *ways]))
