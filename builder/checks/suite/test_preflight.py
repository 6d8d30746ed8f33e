"""The checks that need no GPU. Each hands what a probe saw to a judge in `preflight`.

A fault is reported by the check that is about it. The checks that it makes pointless are skipped.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pytest

from builder.checks.plugin import Report, Start
from builder.checks.preflight import compiling, loading, packages, promises, startup
from builder.checks.preflight.inspection import Inspection
from builder.checks.preflight.output import DriverFile, Passed, SimulatorFault, Steps, parse
from builder.checks.preflight.probing import simulated_env
from builder.checks.session import SessionOptions
from builder.containers import labels
from builder.containers.image import Image
from builder.errors import Failed


@pytest.fixture(scope="module")
def seen(image: Image, start: Start, options: SessionOptions) -> Inspection:
    return Inspection(image, start, Path(options.matrix_file) if options.matrix_file else None)


@contextmanager
def _after(check: str) -> Iterator[None]:
    """A failure inside belongs to another check."""
    try:
        yield
    except Failed:
        pytest.skip(f'Not run, since "{check}" failed.')


@pytest.fixture
def imported(seen: Inspection) -> Inspection:
    with _after("import"):
        seen.imported()
    return seen


@pytest.fixture
def for_cuda(imported: Inspection) -> Inspection:
    with _after("libraries"):
        imported.wheel()
        imported.libraries()
    return imported


@pytest.fixture
def ours(image: Image, request: pytest.FixtureRequest) -> Inspection:
    if not image.tag:
        pytest.skip("Only our own images promise this.")
    found: Inspection = request.getfixturevalue("imported")
    return found


def _tell(report: Report, passed: Passed) -> None:
    report.message, report.details = passed.message, passed.details


def test_import(seen: Inspection, report: Report) -> None:
    found = seen.imported()
    _tell(report, Passed(f"TensorFlow {found.tf} imports in {found.seconds:.1f} s"))


def test_versions(imported: Inspection, image: Image, report: Report) -> None:
    with _after("libraries"):
        loaded = imported.libraries()
    _tell(report, startup.versions(image.labels, imported.survey(), imported.imported(), loaded))


def test_cpu_training(imported: Inspection, report: Report) -> None:
    _tell(report, startup.trains(imported.startup().steps["train"], imported.survey()))


def test_libraries(imported: Inspection, image: Image, report: Report) -> None:
    _tell(report, loading.libraries(imported.libraries(), imported.wheel(), imported.survey(), ours=bool(image.tag)))


def test_loader_path(imported: Inspection, image: Image, options: SessionOptions, report: Report) -> None:
    drivers = imported.prober().survey["own-drivers"].read(list[DriverFile], "Looking for a libcuda in the image")
    if options.programs:  # The machine's own driver is in sight.
        drivers = [driver for driver in drivers if driver.stub or driver.path.startswith(f"{image.reference}/")]
    _tell(report, loading.loader_path(drivers, ours=bool(image.tag)))


def test_gpu_listed(for_cuda: Inspection, report: Report) -> None:
    try:
        _tell(report, for_cuda.gpu_listed())
    except SimulatorFault as fault:
        report.untestable(str(fault))


def test_compiler(for_cuda: Inspection, report: Report) -> None:
    try:
        with _after("gpu-listed"):
            for_cuda.gpu_listed()
        _tell(report, for_cuda.compiler())
    except SimulatorFault as fault:
        report.untestable(str(fault))


def test_cudnn(for_cuda: Inspection, report: Report) -> None:
    first_use = None
    with suppress(Failed, SimulatorFault):
        first_use = for_cuda.xla()["cudnn"]
    _tell(report, loading.cudnn(for_cuda.libraries(), for_cuda.wheel(), for_cuda.survey(), first_use))


def test_generations(for_cuda: Inspection, report: Report) -> None:
    compiled = None
    with suppress(SimulatorFault):
        with _after("gpu-listed"):
            for_cuda.gpu_listed()
        with _after("compiler"):
            compiled = for_cuda.compiler()
    _tell(report, compiling.generations(for_cuda.support(), for_cuda.claims(), compiled))


def test_any_user(ours: Inspection, options: SessionOptions, report: Report) -> None:
    with _after("cpu-training"):
        startup.trains(ours.startup().steps["train"], ours.survey())
    _tell(report, promises.any_user(ours.imported(), ours.startup().obstacle, in_folder=bool(options.programs)))


def test_bytecode(ours: Inspection, report: Report) -> None:
    _tell(report, promises.bytecode(ours.imported()))


def test_pip_check(ours: Inspection, options: SessionOptions, report: Report) -> None:
    prober = ours.prober()
    done = prober.container.run([prober.python, "-B", "-m", "pip", "check"], timeout=300)
    root = Path(options.programs or "/bin").parent
    described = prober.container.run(["cat", str(root / "opt/tf-gpu/image.json")]).stdout if done.exit_code else "{}"
    _tell(report, promises.pip_check(done, described))


def test_tensorboard(ours: Inspection, report: Report) -> None:
    _tell(report, promises.tensorboard(ours.startup().steps["tensorboard"]))


def test_tf_gpu_check(ours: Inspection, report: Report) -> None:
    done = ours.startup().container.run(["tf-gpu-check", "--json"], timeout=300, env={"CUDA_VISIBLE_DEVICES": "-1"})
    _tell(report, promises.own_check(done))


def test_packages(ours: Inspection, image: Image, options: SessionOptions, report: Report) -> None:
    prober, simulated = ours.prober(), ours.startup().no_simulator is None
    env = {
        "HOME": prober.container.folder if options.programs else "/tmp",
        **(simulated_env(image.env, "driver", folder=prober.container.folder) if simulated else {}),
    }

    def probe(asked: dict[str, Any], name: str = "packages") -> Steps:
        command = [prober.python, "-B", "-m", f"probes.{name}", json.dumps(asked)]
        # Hidden until it is asked for, since a package that finds a GPU may start to use it.
        done = prober.container.run(
            command, timeout=1800, env=env | {"CUDA_VISIBLE_DEVICES": "-1"}, workdir=prober.container.folder
        )
        return parse(done.stdout, done.describe())

    _tell(report, packages.imports(probe, ours.imported().tf, simulated=simulated))
    if ours.survey().nvcc:
        built = promises.custom_op(probe({}, "custom_op")["custom-op"], image.labels.get(labels.CUDA, ""))
        report.message += f"; {built.message}"
