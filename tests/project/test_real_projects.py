"""Projects in real images, from their files to a command."""

import subprocess
import sys
from contextlib import nullcontext

import pytest
from added_images import removed_afterwards
from user import USER_ENV

from builder.lock import model

WORKER = """
import json, os, sys
cluster = {"worker": ["127.0.0.1:24001", "127.0.0.1:24002"]}
os.environ["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": int(sys.argv[1])}})
import tensorflow as tf
with tf.distribute.MultiWorkerMirroredStrategy().scope():
    model = tf.keras.Sequential([tf.keras.layers.Dense(1, input_shape=(2,))])
    model.compile("sgd", "mse")
model.fit(tf.data.Dataset.from_tensors((tf.ones((8, 2)), tf.ones((8, 1)))).repeat(4), verbose=0)
"""


@pytest.fixture
def execute(request, project, standin_base, client):
    """Gives the lock's cell and what was said. The project's own layers are removed afterwards."""

    def tool(*args):
        command = [sys.executable, "-m", "builder", *args]
        return subprocess.run(
            command, cwd=project(), env=USER_ENV, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )

    def execute(script, *options, expect=0, **files):
        project(**files)
        done = tool("exec", "--gpus", "none", "--base-image", standin_base, *options, "--", "bash", "-ec", script)
        assert done.returncode == expect, done.stdout + done.stderr
        return model.read(project() / "tf-gpu.lock"), done.stderr

    with removed_afterwards(client) if "heavy" in request.keywords else nullcontext():
        yield execute
        tool("prune", "--project", ".")


@pytest.mark.real
@pytest.mark.builds
def test_a_small_project_with_a_native_library(execute, real_image):
    script = 'python -c \'import magic; assert magic.from_buffer(b"%PDF-1.4").startswith("PDF")\''
    lock, _ = execute(script, requirements_txt="tensorflow-gpu==2.16.1\npython-magic")
    assert real_image.endswith(lock.cell) and lock.programs == ("libmagic",)


@pytest.mark.heavy
def test_a_package_that_does_not_import_fails_the_image(execute):
    _, said = execute("true", requirements_txt="tensorflow==2.16.1\ntflearn", expect=1)
    assert "tflearn does not import" in said


@pytest.mark.heavy
def test_opencv_programs_and_a_package_that_is_compiled(execute):
    script = "python -c 'import cv2, netifaces'; ffmpeg -version; git --version"
    script += "; echo 'graph {}' | dot -Tpng; ! command -v gcc"
    requirements = "tensorflow[and-cuda]==2.16.1\nopencv-python\nnetifaces"
    lock, _ = execute(f"({script}) >/dev/null", requirements_txt=requirements, apt_txt="ffmpeg git graphviz")
    assert not [file for file in lock.files if file.name.startswith("nvidia")]


@pytest.mark.heavy
def test_companions_of_tensorflows_time(execute):
    names = "tensorflow==2.16.1 tensorflow-probability tensorflow-text tensorflow-datasets transformers"
    execute("python -c 'from transformers import TFBertModel'", requirements_txt=names.replace(" ", "\n"))


@pytest.mark.heavy
def test_pytorch_beside_tensorflow(execute):
    script = "python -c 'import torch, tensorflow'; python -c 'import tensorflow, torch'"
    _, said = execute(script, requirements_txt="tensorflow==2.16.1\ntorch==2.5.1")
    assert "other order" not in said


@pytest.mark.heavy
def test_an_old_patch_with_pips_options(execute):
    files = {"requirements_txt": "-c c.txt\n-e .\ntensorflow-gpu==2.4.1\npandas", "c_txt": "pandas<1.3"}
    lock, _ = execute("python -c 'import pandas, tqdm'", pyproject_toml='[project]\ndependencies = ["tqdm"]', **files)
    assert lock.cell.startswith("2.4.1-")


@pytest.mark.heavy
def test_a_conda_environment(execute):
    listed = "python=3.8, tensorflow-gpu=2.6, cudatoolkit=11.2, scikit-learn, ffmpeg, {pip: [tensorflow-hub]}"
    lock, _ = execute("python -c 'import sklearn'; ffmpeg -version", environment_yml=f"dependencies: [{listed}]")
    assert lock.cell == "2.6.5-cuda11.2-cudnn8.1-py3.8"


@pytest.mark.heavy
def test_a_range_in_pyproject(execute):
    text = '[project]\nrequires-python = ">=3.10,<3.12"\ndependencies = ["tensorflow>=2.15,<2.18", "pandas"]'
    assert execute("python -c 'import pandas'", pyproject_toml=text)[0].cell.startswith("2.17.1-")


@pytest.mark.heavy
def test_two_workers_fit_with_keras_2(execute):
    script = "python worker.py 1 & python worker.py 0; wait $!"
    execute(script, "--keras", "2", requirements_txt="tensorflow==2.16.1", worker_py=WORKER)


@pytest.mark.heavy
def test_set_up_code_runs_in_the_sandbox_on_the_oldest_python(system_packages, project):
    folder = project(requirements_txt="tensorflow==1.15.5\ndocopt==0.6.2")
    subprocess.run([sys.executable, "-m", "builder", "lock", "--project", folder, "--python", "3.6"], check=True)
    assert "docopt-0.6.2.tar.gz" in [file.file for file in model.read(folder / "tf-gpu.lock").files]
