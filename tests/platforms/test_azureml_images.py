"""Real images, run on the CPU as Azure ML would run them: as an endpoint, and as the workers of one job."""

import json
import socket
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import azure_job
import pytest
import requests
from waiting import until
from yaml import safe_load

pytestmark = pytest.mark.heavy
MODELS = "/var/azureml-app/azureml-models"
SAVE = """
import os, numpy, tensorflow as tf
for name in ("keras", "h5", "saved", "several"):
    os.makedirs(f"/models/{name}/1/model")
one = tf.keras.Sequential([tf.keras.Input((2,)), tf.keras.layers.Dense(1)])
one.set_weights([numpy.array([[2], [3]]), numpy.array([1])])
one.save("/models/keras/1/model/it.keras")
one.save("/models/h5/1/model/it.h5")
one.export("/models/saved/1/model")
inputs = {name: tf.keras.Input((1,), name=name) for name in ("b", "a")}
layers = {"sum": tf.keras.layers.Add(), "difference": tf.keras.layers.Subtract()}
tf.keras.Model(inputs, {name: layer([inputs["a"], inputs["b"]]) for name, layer in layers.items()}).save(
    "/models/several/1/model/it.keras"
)
"""
# Each worker's data tells one weight alone, so both come out right only if the two really train together.
TRAIN = """
import json, os, tensorflow as tf
strategy = tf.distribute.MultiWorkerMirroredStrategy()
index = json.loads(os.environ["TF_CONFIG"])["task"]["index"]
with strategy.scope():
    model = tf.keras.Sequential([tf.keras.Input((2,)), tf.keras.layers.Dense(1, use_bias=False)])
    optimizer = tf.keras.optimizers.SGD(0.25)

def step():
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum((model(tf.one_hot([index], 2)) - [2.0, 3.0][index]) ** 2)
    gradients = tf.distribute.get_replica_context().all_reduce("SUM", tape.gradient(loss, model.trainable_variables))
    optimizer.apply_gradients(zip(gradients, model.trainable_variables))

train = tf.function(lambda: strategy.run(step))
for _ in range(60):
    train()
print("weights", [round(float(each), 2) for each in model.get_weights()[0].flat])
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def running(client, image, command=None, **options):
    container = client.containers.run(image, command, detach=True, network_mode="host", **options)
    try:
        yield container
    finally:
        container.remove(force=True)


@pytest.fixture(scope="module")
def serving(build_real):
    return build_real("--tf", "2.16.1", "--python", "3.11", "--variant", "serving")


@pytest.fixture(scope="module")
def models(client, serving):
    volume = client.volumes.create()
    try:
        mounts = [f"{volume.name}:/models"]
        client.containers.run(serving, ["python", "-c", SAVE], volumes=mounts, network_mode="none", remove=True)
        yield volume.name
    finally:
        volume.remove()


@contextmanager
def endpoint(client, image, models, name):
    """Started with the image's own command, and reached by the routes that environment.yml names."""
    routes = safe_load(next(Path("azureml").glob("*/environment.yml")).read_text())["inference_config"]
    urls = {route: "http://127.0.0.1:{port}{path}".format(**place) for route, place in routes.items()}
    variables = {"TF_GPU_ALLOW_CPU": "1", "AZUREML_MODEL_DIR": f"{MODELS}/{name}/1"}
    confined = {"user": "4321:4321", "read_only": True, "tmpfs": {"/tmp": "mode=1777"}}
    with running(client, image, environment=variables, volumes=[f"{models}:{MODELS}:ro"], **confined) as container:

        def ready():
            container.reload()
            assert container.status != "exited", container.logs().decode()
            with suppress(requests.RequestException):
                return requests.get(urls["readiness_route"], timeout=60).ok

        until(ready, 300)
        assert requests.get(urls["liveness_route"], timeout=60).ok
        yield lambda body: requests.post(urls["scoring_route"], json=body, timeout=60)


@pytest.fixture
def files(run):
    run("azureml", f"127.0.0.1:1/tf-gpu:2.16.1-serving@sha256:{'a' * 64}", "--nodes", "2")
    return next(Path("azureml").glob("tf-gpu-*"))


def on_a_node(files):
    """The training job, its command, and the mount that brings its inputs."""
    job = safe_load((files / "train.yml").read_text())
    return job, azure_job.command_of(job, lambda path, _: f"/inputs/{path}", "/tmp"), f"{files.absolute()}:/inputs:ro"


@pytest.mark.parametrize("name", ["keras", "h5", "saved"])
def test_a_saved_model_is_scored_over_http(client, serving, models, files, name):
    with endpoint(client, serving, models, name) as score:
        for wrong in ({}, [], {"instances": []}, {"instances": [[1, 2, 3]]}, {"instances": [["a", "b"]]}):
            answer = score(wrong)
            assert (answer.status_code, "instances" in answer.json()["message"]) == (400, True), answer.text
        assert score({"instances": [[1, 1], [0, 2.5]]}).json() == {"predictions": [[6.0], [8.5]]}


def test_several_inputs_and_outputs_go_by_name(client, serving, models, files):
    with endpoint(client, serving, models, "several") as score:
        answer = score({"instances": [{"a": [5], "b": [2]}]})
        assert answer.json() == {"predictions": [{"sum": [7.0], "difference": [3.0]}]}


def test_neither_the_server_nor_a_training_job_starts_on_the_cpu(client, serving, files):
    _, command, inputs = on_a_node(files)
    for given, says in ((None, "TF_GPU_ALLOW_CPU=1"), (["bash", "-c", command], "Could not test")):
        with running(client, serving, given, environment={"CUDA_VISIBLE_DEVICES": ""}, volumes=[inputs]) as container:
            assert container.wait(timeout=300)["StatusCode"] == 3
            assert says in container.logs().decode()


def test_two_workers_train_one_model(client, serving, files, tmp_path):
    job, command, inputs = on_a_node(files)
    (tmp_path / "train.py").write_text(TRAIN)
    cluster = {"worker": [f"127.0.0.1:{free_port()}" for _ in range(job["distribution"]["worker_count"])]}
    with ExitStack() as stack:
        workers = []
        for index in range(len(cluster["worker"])):
            config = {"cluster": cluster, "task": {"type": "worker", "index": index}, "environment": "cloud"}
            options = {"environment": {"TF_CONFIG": json.dumps(config)}, "volumes": [f"{tmp_path}:/code:ro", inputs]}
            past_the_gpu_check = ["bash", "-c", f"tf-gpu-check() {{ :; }}; {command}"]
            workers.append(
                stack.enter_context(running(client, serving, past_the_gpu_check, working_dir="/code", **options))
            )
        for worker in workers:
            worker.wait(timeout=600)
            assert "weights [2.0, 3.0]" in worker.logs().decode()
