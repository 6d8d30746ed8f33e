"""Has another checkout publish, waive and withdraw, and prints what its registry then holds and what `inspect` says.

python tests/released/make_registry.py CHECKOUT > tests/released/stored/registry-COMMIT.json
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path[:0] = [str(ROOT), str(ROOT / "tests/helpers")]

import candidates  # noqa: E402
from loopback_registry import LoopbackRegistry  # noqa: E402
from records import A100, gpu_run, preflight  # noqa: E402

from builder.checks import evidence  # noqa: E402

TAG, OLDER = "2.16.1-cuda12.3-cudnn8.9-py3.11", "2.15.1-cuda12.2-cudnn8.9-py3.10"


def make(checkout, registry):
    repository = registry.repository()

    def run(*args):
        home = tempfile.mkdtemp(dir=registry.folder)
        env = os.environ | {"BUILD_IMAGES_HOME": home, "DOCKER_HOST": f"unix://{home}/none"}
        command = [sys.executable, "-m", "builder", *args, "--json"]
        done = subprocess.run(command, cwd=checkout, env=env, stdout=subprocess.PIPE, text=True)
        return json.loads(done.stdout.replace(repository, "REPO"))

    def publish(tag, name=None, fails=False):
        image = candidates.push(repository, tag, own_tag=name and name.partition("/")[2].replace(":", "-"))
        tested = evidence.Subject(identity=image.identity, reference=name or f"tf-gpu:{tag}")
        records = [preflight(image.identity, image=tested), gpu_run(digest=image.digest)]
        folder = Path(tempfile.mkdtemp(dir=registry.folder))
        for record in records + [gpu_run(None, {"xla": "failed"}, digest=image.digest, gpus=(A100,))] * fails:
            evidence.save(record, folder)
        run("publish", *(("--image", name) if name else ("--tag", tag)), "--to", repository, "--evidence", folder)
        return image

    made = {"older": publish(OLDER), "undone": publish(TAG), "waived": publish(TAG, fails=True)}
    run("waive", made["waived"].reference, "--gpu", "A100", "--driver", "535", "--reason", "A bad host")
    run("publish", "--tag", TAG, "--to", repository)
    run("withdraw", made["undone"].reference, "--reason", "A mistake")
    run("withdraw", made["undone"].reference, "--undo")
    made["withdrawn"] = publish(TAG)
    run("withdraw", f"{repository}:latest", "--reason", "It leaks")
    made |= {"failed": publish(TAG, fails=True), "own": publish(TAG, "vision/trainer:v1")}
    blobs = registry.storage.glob("docker/registry/v2/blobs/**/data")
    return {
        "format": 1,
        "tags": {tag: registry.digest(tag) for tag in registry.tags()},
        "documents": sorted(path.read_text() for path in blobs),
        "inspected": {name: run("inspect", image.reference) for name, image in made.items()},
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, LoopbackRegistry(Path(scratch)) as running:
        print(json.dumps(make(sys.argv[1], running), separators=(",", ":")))
