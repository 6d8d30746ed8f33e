"""Time `publish` and `inspect` on an image with 1,000 records, beside another checkout of this project."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT), str(ROOT / "tests/helpers")]

import candidates  # noqa: E402
from loopback_registry import LoopbackRegistry  # noqa: E402
from records import gpu_run, preflight  # noqa: E402

from builder.checks import evidence  # noqa: E402

TAG = "2.16.1-cuda12.3-cudnn8.9-py3.11"


def measure(other: Path, count: int, runs: int) -> dict[str, dict[str, float]]:
    """The median wall seconds of each command, by checkout. They take turns, so a busy moment falls on both."""
    checkouts = {"other": other, "this": ROOT}
    times: dict[str, dict[str, list[float]]] = {}
    with tempfile.TemporaryDirectory() as name, LoopbackRegistry(folder := Path(name)) as registry:

        def timed(measure: str, checkout: str, *args: str) -> object:
            # Each run is on a machine that has seen nothing.
            env = os.environ | {"BUILD_IMAGES_HOME": tempfile.mkdtemp(dir=folder), "DOCKER_HOST": f"unix://{name}/none"}
            command, started = [sys.executable, "-m", "builder", *args, "--json"], time.perf_counter()
            done = subprocess.run(command, cwd=checkouts[checkout], env=env, capture_output=True, text=True)
            times.setdefault(measure, {}).setdefault(checkout, []).append(time.perf_counter() - started)
            if done.returncode:
                sys.exit(done.stderr)
            return json.loads(done.stdout)

        for checkout in checkouts:
            image = candidates.push(registry.repository(checkout), TAG)
            passes = (gpu_run(digest=image.digest, driver=f"535.{number % 20}") for number in range(count - 1))
            for record in (preflight(image.identity), *passes):
                evidence.save(record, folder / checkout)
            publish = ("publish", "--tag", TAG, "--to", registry.repository(checkout))
            timed("publish, attaching the records", checkout, *publish, "--evidence", str(folder / checkout))
            timed("publish again", checkout, *publish)

        def inspect(measure: str, writer: str) -> None:
            for _ in range(runs):
                reference = f"{registry.repository(writer)}:{TAG}"
                first, second = (timed(measure, each, "inspect", reference) for each in checkouts)
                if first != second:
                    sys.exit("The two checkouts do not show the same.")

        inspect("inspect what this published", "this")
        inspect("inspect what the other published", "other")
        timed("publish that again", "this", "publish", "--tag", TAG, "--to", registry.repository("other"))
        del times["publish that again"]
        inspect("inspect that, once this has published it again", "other")
    return {name: {each: statistics.median(found[each]) for each in found} for name, found in times.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="the checkout to compare with")
    parser.add_argument("--records", type=int, default=1000)
    parser.add_argument("--runs", type=int, default=3, help="of each `inspect`")
    options = parser.parse_args()
    print("  other    this  share")
    for name, seconds in measure(options.other, options.records, options.runs).items():
        print(f"{seconds['other']:5.1f} s {seconds['this']:5.1f} s   {seconds['this'] / seconds['other']:.2f}  {name}")
