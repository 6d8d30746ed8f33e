"""`build-images test`"""

from pathlib import Path
from typing import Literal

import click

from builder.checks import conclusion, evidence, runner
from builder.checks.evidence import Level
from builder.commands import options
from builder.containers import engine, gpu_access
from builder.errors import BadInput
from builder.gate import testing
from builder.matrix.load import load
from builder.system import console

time_limit = click.option(
    "--time-limit",
    type=click.IntRange(1, 3600),
    default=int(runner.TIME_LIMIT),
    show_default=True,
    metavar="SECONDS",
    help="For each GPU test and extra test.",
)


@click.command("test")
@click.argument("reference", metavar="IMAGE")
@click.option("--level", type=click.Choice(["preflight", "gpu"]), default="gpu", help="gpu (default) runs both.")
@options.gpus
@click.option("--device", type=click.Choice(["gpu", "cpu"]), default="gpu", help="cpu tries the GPU tests' own code.")
@options.extra_tests
@click.option(
    "--evidence-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="Copy the evidence here too, for `publish --evidence` on another machine.",
)
@time_limit
@options.common
def command(
    reference: str,
    level: Level,
    gpus: str,
    device: Literal["gpu", "cpu"],
    extra_tests: Path | None,
    evidence_dir: Path | None,
    time_limit: int,
    matrix_file: Path | None,
    as_json: bool,
) -> int:
    """Run preflight and the GPU tests on any image with Python and TensorFlow. Nothing is added to the image.

    Exit codes: 0 passed; 1 the image is bad; 3 this machine could not test it.
    """
    matrix = load(matrix_file)
    reference = options.image_named(reference, matrix)
    gpu_access.request(gpus)
    if level == "preflight" and device == "cpu":
        raise BadInput("--device cpu is for the GPU tests, which --level preflight leaves out. Drop one of the two.")
    if evidence_dir:
        evidence_dir.mkdir(parents=True, exist_ok=True)
    client = engine.connect()
    with engine.translated_errors():
        image = engine.require_image(client, reference)
    folder = evidence.folder(image.identity)
    log = folder / "test.log"
    steps: dict[Level, str] = {"preflight": "preflight"}
    if level == "gpu":
        steps["gpu"] = "GPU tests" if device == "gpu" else "the GPU tests' code on the CPU"

    records = []
    for step, title in steps.items():
        with console.step(reference, title):
            record = testing.run_checks(
                client,
                image,
                level=step,
                gpus=gpus,
                device=device,
                extra_tests=extra_tests,
                log=log,
                time_limit=time_limit,
                matrix_file=matrix.path,
            )
        records.append(record)
        if evidence_dir:
            runner.keep(record, evidence_dir)
        if not as_json:
            console.show(runner.describe(record))

    found = conclusion.judge(records)
    console.say(f"Evidence, JUnit XML and {log.name} are in {folder}")
    if as_json:
        console.show_json({"outcome": found.outcome, "reason": found.reason, "evidence": records})
    else:
        console.show(found.reason)
    return found.exit_code
