"""The gate's rules, on made-up records."""

import cProfile
from datetime import datetime, timezone
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from records import A100, K80, RTX_5090, T4, from_now, gpu_run, preflight, typed

from builder import gate
from builder.checks import evidence
from builder.checks.evidence import CHECKS_VERSION, GPU_CHECKS, Gpu, Result
from builder.checks.preflight import PREFLIGHT_CHECKS, SIMULATED_CHECKS
from builder.containers.labels import CHECKS
from builder.gate import decisions
from builder.matrix.load import load
from builder.publish.tags import find_cell

ME, OTHER, DIGEST = (f"sha256:{letter * 64}" for letter in "abd")
CELL = find_cell(load(None), "2.16.1-cuda12.3-cudnn8.9-py3.11")
XLA_FAILED = {"xla": "failed"}
EXTRA = "extra:test_ours.py::test_model"


def judge(*records):
    return gate.judge(records, identity=ME, digest=DIGEST, cell=CELL)


def test_the_states():
    assert judge().state == "untested"
    assert judge(gpu_run(ME)).state == "untested"
    assert judge(preflight(ME)).state == "preflight only"
    assert judge(preflight(ME, {"import": "failed"}), gpu_run(ME)).state == "failed"
    verdict = judge(preflight(ME), gpu_run(ME))
    assert (verdict.state, verdict.reasons) == ("verified", ())


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        (gpu_run(OTHER), "another image"),
        (gpu_run(OTHER, digest=DIGEST), "another image"),
        (gpu_run(digest=OTHER), "another digest"),
        (typed(DIGEST), "only told this image's digest"),
        (gpu_run(digest=DIGEST, says={"reference": f"{evidence.JOB}a:tag"}), "only told this image's digest"),
        (gpu_run(ME, digest=OTHER), f"its digest is {OTHER}"),
        (gpu_run(digest=DIGEST, says={"reference": f"a@{OTHER}"}), "reference's digest"),
        (gpu_run(digest=DIGEST, says={"tag": "2.16.1-cuda12.3-cudnn8.9-py3.10"}), "its tag is"),
        (gpu_run(ME, started="2999-01-01T00:00:00Z"), "2999-01-01T00:00:00Z, which is in the future"),
        (gpu_run(), "neither an identity nor a digest"),
        (gpu_run(ME, checks_version=0), "older checks"),
        (gpu_run(ME, checks_version=CHECKS_VERSION + 1), "newer checks"),
        (gpu_run(ME, device="cpu"), "on the CPU"),
        (gpu_run(ME, device="simulated"), "simulated GPU"),
        (gpu_run(ME, gpus=(Gpu(name="Simulated GPU", capability="7.5"),)), "simulated GPU"),
        (gpu_run(ME, gpus=()), "names no GPU"),
        (gpu_run(ME, gpus=(K80,)), "does not claim Made-up K80"),
        (gpu_run(ME, gpus=(Gpu(name="Odd", capability="seven"),)), "does not claim Odd"),
        (gpu_run(ME, could_not_test="The GPU is busy."), "could not test (The GPU is busy)"),
        (gpu_run(ME, results=()), "no result for devices, convolution"),
        (gpu_run(ME, started="yesterday"), "when it ran"),
        (gpu_run(ME, started="2020-01-01T00:00:00"), "when it ran"),
        (gpu_run(ME, results=(*gpu_run().results, Result(name="xla", outcome="skipped"))), "xla was skipped"),
    ],
)
def test_what_is_neither_a_pass_nor_a_bad_image(record, reason):
    verdict = judge(preflight(ME), record)
    assert (verdict.state, verdict.passes) == ("preflight only", ())
    assert reason in " ".join(verdict.reasons)


@pytest.mark.parametrize("outcome", ["failed", "skipped", "untestable", None])
def test_every_check_must_pass_but_a_real_gpu_covers_the_simulator(outcome):
    for name in GPU_CHECKS:
        verdict = judge(preflight(ME), gpu_run(ME, {name: outcome}))
        assert not verdict.verified
        assert name in " ".join(verdict.reasons)
    for name in PREFLIGHT_CHECKS:
        covered = outcome == "untestable" and name in SIMULATED_CHECKS
        assert judge(preflight(ME, {name: outcome}), gpu_run(ME)).verified == covered


def test_two_partial_runs_do_not_make_a_pass():
    assert not judge(preflight(ME), gpu_run(ME, {"xla": "skipped"}), gpu_run(ME, {"training": "skipped"})).verified


def test_a_digest_counts_only_for_an_image_known_by_it():
    records = [preflight(ME), gpu_run(digest=DIGEST)]
    assert judge(*records).verified
    assert not gate.judge(records, identity=ME, cell=CELL).verified
    assert not gate.judge([preflight(ME), gpu_run()], identity=ME, cell=CELL).verified


def test_a_typed_digest_of_the_first_checks_counts_only_for_a_cell_of_their_time():
    def verified(labels, own=False):
        records = [preflight(ME), typed(DIGEST, checks_version=1)]
        return gate.judge(records, identity=ME, digest=DIGEST, cell=CELL, labels=labels, own=own).verified

    assert (verified({}), verified({}, own=True), verified({CHECKS: "2"})) == (True, False, False)


def test_passes_add_up_and_the_newest_benchmark_is_kept():
    timed = Result(name="benchmark", outcome="passed", details={"compile_seconds": 2})
    first, other = gpu_run(ME), gpu_run(digest=DIGEST, gpus=(A100, A100, K80), driver="550.0")
    again = gpu_run(ME, {"benchmark": None})
    verdict = judge(preflight(ME), replace(again, results=(*again.results, timed)), other, first)
    assert [(run.gpu, run.driver, run.benchmark) for run in verdict.passes] == [
        (T4.name, "535.0.0", timed.details),
        (A100.name, "550.0", {}),
    ]


def test_a_failure_stands_until_a_later_pass_on_the_same_gpu_and_driver():
    records = [preflight(ME), gpu_run(ME), gpu_run(ME, XLA_FAILED)]
    for no_help in ({"gpus": (A100,)}, {"driver": "550.0"}, {"device": "cpu"}, {"could_not_test": "busy"}):
        records.append(gpu_run(ME, **no_help))
        verdict = judge(*records)
        assert (verdict.state, verdict.failures) == ("failed", (records[2],))
    assert "Failed on Made-up T4 (capability 7.5) with driver 535.0.0: xla" in verdict.reasons[0]
    assert judge(*records, gpu_run(digest=DIGEST)).verified


def test_a_pass_at_the_same_instant_is_not_later():
    failure = gpu_run(ME, XLA_FAILED, started="2021-01-01T12:00:00.000000Z")
    assert judge(preflight(ME), failure, gpu_run(ME, started="2021-01-01T13:00:00+01:00")).state == "failed"


def test_a_failure_on_two_kinds_of_gpu_needs_a_pass_on_each():
    records = [preflight(ME), gpu_run(ME, XLA_FAILED, gpus=(T4, A100)), gpu_run(ME)]
    assert judge(*records).state == "failed"
    assert judge(*records, gpu_run(ME, gpus=(A100,))).verified


def test_a_crash_that_names_no_gpu_stands_until_any_later_pass():
    records = [preflight(ME), gpu_run(ME), gpu_run(ME, XLA_FAILED, gpus=(), driver=None)]
    assert judge(*records).state == "failed"
    assert judge(*records, gpu_run(ME, gpus=(A100,))).verified


def test_a_failure_outlives_its_version_of_the_checks():
    records = [preflight(ME), gpu_run(ME, {"dropped": "failed"}, checks_version=0), gpu_run(ME, gpus=(A100,))]
    assert judge(*records).state == "failed"
    assert judge(*records, gpu_run(ME)).verified


@pytest.mark.parametrize("fields", [{"gpus": (K80,)}, {"device": "cpu"}, {"image": gpu_run(OTHER).image}])
def test_a_failure_that_says_nothing_of_a_claimed_gpu_does_not_block(fields):
    assert judge(preflight(ME), gpu_run(ME), gpu_run(ME, XLA_FAILED, **fields)).verified


def test_a_failed_simulation_is_not_cured_by_a_simulator_that_cannot_run():
    name = SIMULATED_CHECKS[0]
    records = [preflight(ME, {name: "failed"}), preflight(ME, {name: "untestable"}), gpu_run(ME)]
    assert (judge(*records).state, judge(*records).preflight_passed) == ("failed", False)
    assert judge(*records, preflight(ME)).verified


def test_extra_tests_that_a_job_could_not_run_are_missing_evidence():
    records = [preflight(ME, extra_checks=(EXTRA,)), gpu_run(digest=DIGEST)]
    assert judge(*records).state == "preflight only"
    assert f"no result for {EXTRA}" in judge(*records).reasons[0]
    assert judge(*records, gpu_run(ME, {EXTRA: "passed"})).verified


def test_a_failed_extra_test_is_not_cured_by_leaving_it_out():
    records = [preflight(ME), gpu_run(ME, {EXTRA: "failed"}, extra_checks=(EXTRA,)), gpu_run(ME)]
    assert judge(*records, gpu_run(ME, {EXTRA: "passed"}, gpus=(A100,))).state == "failed"


POOL = [
    record
    for _ in range(2)
    for record in (
        preflight(ME),
        preflight(ME, {"import": "failed"}),
        gpu_run(ME),
        gpu_run(ME, XLA_FAILED),
        gpu_run(digest=DIGEST, gpus=(A100,)),
        gpu_run(ME, {EXTRA: "untestable"}, extra_checks=(EXTRA,), could_not_test="no GPU"),
        gpu_run(ME, {EXTRA: "passed"}),
        gpu_run(ME, device="cpu"),
        gpu_run(OTHER),
    )
]


@given(st.lists(st.sampled_from(POOL), max_size=14), st.lists(st.sampled_from(POOL), max_size=4))
def test_order_does_not_matter_and_the_kept_records_decide_as_all_do(records, later):
    verdict = judge(*records)
    assert judge(*reversed(records), *records) == verdict
    assert judge(*verdict.records, *later).state == judge(*records, *later).state
    assert verdict.verified == (not verdict.reasons)


def decide(kind, *overruled, **fields):
    date = datetime(2021, 1, 1, tzinfo=timezone.utc)
    return decisions.make(kind, ME, date, overrules=[each.key for each in overruled], **fields)


def test_a_waiver_covers_one_gpu_of_the_failures_that_it_names():
    def state(*decided):
        return gate.judge(records, identity=ME, cell=CELL, decisions=decided).state

    failure = gpu_run(ME, XLA_FAILED, gpus=(T4, A100))
    records = [preflight(ME), failure, gpu_run(ME, driver="550.0")]
    on_t4, on_a100 = (decide("waiver", failure, gpu=gpu.name) for gpu in (T4, A100))
    assert (state(on_t4), state(on_t4, on_a100)) == ("failed", "verified")
    assert state(on_t4, replace(on_a100, identity=OTHER)) == "failed"
    records.append(broken := preflight(ME, {"import": "failed"}))
    assert state(on_t4, on_a100, decide("waiver", broken, gpu="unknown")) == "failed"


def test_a_withdrawal_ends_only_by_an_undo_that_names_it():
    def state(*decided):
        return gate.judge([preflight(ME), gpu_run(ME)], identity=ME, cell=CELL, decisions=decided).state

    first, second = (decide("withdrawal", reason=reason) for reason in "ab")
    undo = decisions.decode(decisions.encode(decide("undo", first)), "a test")
    assert [state(first), state(undo, first), state(first, second, undo)] == ["withdrawn", "verified", "withdrawn"]


def test_stored_keys_never_change():
    """A waiver or an undo in a registry names them."""
    assert evidence.read(Path(__file__).parents[1] / "released/stored/made-up-gpu.json").key.startswith(
        "7a518f6aba5c08a7"
    )
    assert decide("withdrawal", reason="a").key.startswith("3080c4e0442f2617")


def test_a_failure_on_an_unconfirmed_gpu_does_not_block_the_claimed_ones():
    def verdict(*more):
        return gate.judge([*records, *more], identity=ME, cell=cell)

    cell = find_cell(load(None), "2.21.0-cuda12.9-cudnn9.24-py3.12")
    records = [preflight(ME), gpu_run(ME, gpus=(RTX_5090,))]
    assert verdict().verified
    records.append(gpu_run(ME, XLA_FAILED, gpus=(RTX_5090,)))
    assert verdict().state == "failed"
    found = verdict(gpu_run(ME))
    assert found.verified
    assert ([each.gpu for each in found.passes], [each.gpu for each in found.known_bad]) == ([T4.name], [RTX_5090.name])


def test_a_future_date_replaces_no_set_of_extra_tests():
    records = [preflight(ME, extra_checks=(EXTRA,)), preflight(ME, extra_checks=("x",), started=from_now(hours=8))]
    assert not judge(*records, gpu_run(ME, {"x": "passed"})).verified
    assert judge(*records, gpu_run(ME, {"x": "passed", EXTRA: "passed"})).verified


def test_a_failure_that_names_no_image_stops_those_that_it_may_be_of():
    records = [preflight(ME), gpu_run(ME)]
    assert "cannot be placed" in judge(*records, gpu_run(None, XLA_FAILED)).reasons[0]
    assert judge(*records, gpu_run(None, XLA_FAILED, says={"tag": "2.15.1-cuda12.2-cudnn8.9-py3.10"})).verified


def test_the_work_grows_in_proportion_to_the_records():
    def steps(count):
        made = [gpu_run(ME, XLA_FAILED if n % 2 else None, driver=f"535.{n % (count // 4)}") for n in range(count)]
        with cProfile.Profile() as profile:
            judge(*made, *(gpu_run(OTHER) for _ in range(count)))
        return sum(entry.callcount for entry in profile.getstats())

    assert steps(400) < 4.5 * steps(100)
