"""The judges, on made-up output of the probes. The log lines are those that real releases print."""

import msgspec
import pytest

from builder.checks.preflight import compiling, loading, promises, startup, wheel
from builder.checks.preflight.output import Build, DriverFile, Imported, Library, SimulatorFault, Step, Steps, Survey
from builder.containers import labels
from builder.containers.sandbox import Completed
from builder.errors import Failed
from builder.matrix.load import load
from builder.matrix.support import cell_support

MATRIX = load()
WHEEL = wheel.Wheel(cuda="12.3", cudnn="8.9", gpu_code=("sm_50", "sm_60", "sm_70", "sm_80", "compute_90"))
LLVM_DEATH = (
    "simulated GPU: refused nvmlDeviceGetHandleByPciBusId_v2\n"
    "E0000 00:00:1.789847      80 gpu_compiler.cc:2793] LLVM Fatal Error while compiling target binary for module: "
    "cluster_0__XlaCompiledKernel_true_.1 Reason: PTX version 8.5 does not support target 'sm_100a'.\n"
    "F0000 00:00:1.789925      80 error_handler.cc:44] *** Begin stack trace ***\n" + "\tstream_executor::Frame\n" * 99
)
NVIDIA = "/site-packages/nvidia"


def survey(*files, tf="2.16.1", build=None, **packages):
    return Survey(python="3.11.9", packages={"tensorflow": tf, **packages}, build=build or Build(), cuda_files=files)


def step(name="step", log="", **fields):
    return Step(name=name, log=log, **fields)


def absent(*names):
    return {name: Library(error=f"{name}: cannot open shared object file: No such file or directory") for name in names}


def cudnn(number):
    return {"libcudnn.so.8": Library(path="/lib/libcudnn.so.8", version=number)}


def machine_code(capability):
    return step(capability, f"simulated GPU: loaded machine code for sm_{capability.replace('.', '')}\n")


def judge_compiler(*steps, files=(), ours=True, tried=(), ptxas=None):
    found = Steps(reported={each.name: each for each in (step("import"), *steps, *tried)}, ending="exited 0")
    seen = msgspec.structs.replace(survey(*files), ptxas=ptxas)
    required, unconfirmed = ([each.name for each in group] for group in (steps, tried))
    return compiling.compiler(found, required, WHEEL, seen, ours=ours, unconfirmed=unconfirmed)


@pytest.mark.parametrize(
    ("tf", "names"),
    [
        ("1.15.5", "cudart.so.10.0 cublas.so.10.0 cusolver.so.10.0 curand.so.10.0 cudnn.so.7 cupti.so.10.0"),
        ("2.3.0", "cudart.so.10.1 cublas.so.10 cufft.so.10 curand.so.10 nvrtc.so.10.1"),
        ("2.4.4", "cudart.so.11.0 cublasLt.so.11 cusolver.so.10 cufft.so.10 cusparse.so.11 nvrtc.so.11.0"),
        ("2.14.1", "cudart.so.11.0 cusolver.so.11 nvrtc.so.11.2 cupti.so.11.8 cudnn_cnn_infer.so.8"),
        ("2.22.0", "cudart.so.12 cufft.so.11 cusolver.so.11 cusparse.so.12 cupti.so.12 cudnn_graph.so.9"),
    ],
)
def test_the_libraries_of_each_cuda(tf, names):
    found = wheel.describe(survey(tf=tf), MATRIX.releases.values())
    assert {f"lib{name}" for name in names.split()} <= {*found.essential, *found.optional, *found.cudnn_parts}


def test_the_wheels_own_word_counts_before_the_matrix():
    def described(tf, **build):
        found = wheel.describe(survey(tf=tf, build=Build(**build)), MATRIX.releases.values())
        return found.cuda, found.cudnn, found.gpu_code[-1]

    assert described("2.11.0", cuda="11.2", cudnn="8") == ("11.2", "8.1", "compute_80")
    assert described("2.11.0", cuda="12.0", cudnn="8", gpu_code=("sm_86",)) == ("12.0", "8", "sm_86")
    assert described("3.0.0", cuda="13.0", cudnn="9.20", capabilities=("75", "90")) == ("13.0", "9.20", "compute_90")
    with pytest.raises(Failed, match="does not say which CUDA"):
        described("3.0.0")
    with pytest.raises(Failed, match=r"built without CUDA.*`tensorflow-gpu`"):
        described("1.15.5", for_cuda=False)


@pytest.mark.parametrize(
    ("failed", "remedy"),
    [
        (step(log="AttributeError: _ARRAY_API not found", error="SystemError"), "pip install 'numpy<2'"),
        (step(error="TypeError: Descriptors cannot not be created directly."), "protobuf<3.21"),
        (step(error="ModuleNotFoundError: No module named 'distutils'"), "setuptools"),
        (step(crash="was killed by SIGILL"), "AVX"),
        (step(error="ImportError: something new"), "Reinstall TensorFlow"),
    ],
)
def test_a_failed_import_has_its_remedy(failed, remedy):
    with pytest.raises(Failed, match=remedy):
        startup.imports(failed, survey(tf="2.10.1", numpy="2.2.6"))


@pytest.mark.parametrize("losses", [[1.0, 1.0], [1.0, float("nan")], [float("inf"), 1.0], None])
def test_a_loss_that_does_not_fall_is_no_training(losses):
    with pytest.raises(Failed):
        startup.trains(step(value=losses), survey())


@pytest.mark.parametrize(
    ("label", "wrong"), [(labels.TF, "2.16.2"), (labels.PYTHON, "3.1"), (labels.CUDA, "12.2"), (labels.CUDNN, "8.1")]
)
def test_each_version_is_compared_with_its_label(label, wrong):
    right = {labels.TAG: "t", labels.TF: "2.16.1", labels.PYTHON: "3.11", labels.CUDA: "12.3", labels.CUDNN: "8.9"}
    loaded = {"libcudart.so.12": Library(), "libnvrtc.so.12": Library(version="12.3"), **cudnn("8.9.7")}
    seen = survey(), Imported(tf="2.16.1", numpy="", uid=0, seconds=1), loaded
    assert startup.versions(right, *seen).details["cuda"] == "12.3"
    with pytest.raises(Failed, match=f"where the label says {wrong}"):
        startup.versions(right | {label: wrong}, *seen)


def test_only_a_foreign_image_may_leave_out_an_optional_library_and_none_may_have_it_broken():
    assert "the profiler" in loading.libraries(absent("libcupti.so.12"), WHEEL, survey(), ours=False).message
    with pytest.raises(Failed, match="nvidia-cuda-cupti-cu12"):
        loading.libraries(absent("libcupti.so.12"), WHEEL, survey(), ours=True)
    with pytest.raises(Failed, match=r"libnccl\.so\.2 is damaged"):
        loading.libraries({"libnccl.so.2": Library(error="invalid ELF header")}, WHEEL, survey(), ours=False)


def test_a_missing_dependency_is_named_unless_it_is_the_hosts_driver():
    def needing(name):
        return loading.libraries({"libcudnn_cnn_infer.so.8": absent(name)[name]}, WHEEL, survey(), ours=True)

    assert needing("libcuda.so")
    with pytest.raises(Failed, match=r"(?s)needs libz\.so\.1.*the system package that has libz"):
        needing("libz.so.1")


def test_cudnn_is_judged_by_tensorflows_rule():
    assert loading.cudnn(cudnn("8.10.0"), WHEEL, survey(), None).details == {"loaded": "8.10.0", "compiled": "8.9"}
    for number in ("8.8.1", "9.9.0"):
        with pytest.raises(Failed, match=r"Install cuDNN 8\.9 or a later 8\.x"):
            loading.cudnn(cudnn(number), WHEEL, survey(), None)
    with pytest.raises(Failed, match=r"has libcudnn\.so\.9, but libcudnn\.so\.8 is needed"):
        loading.cudnn(absent("libcudnn.so.8"), WHEEL, survey("/lib/libcudnn.so.9"), None)


def test_tensorflows_own_objection_to_cudnn_counts_where_no_file_names_the_minor():
    objection = step(log="Loaded runtime CuDNN library: 8.0.5 but source was compiled with: 8.1.0.  CuDNN", error="")
    with pytest.raises(Failed, match=r"compiled with 8\.1"):
        loading.cudnn(cudnn("8.0.5"), wheel.Wheel(cuda="11.2", cudnn="8", gpu_code=()), survey(), objection)


def test_no_gpu_names_every_library_and_where_it_is():
    listing = step(value=[], log="Could not load dynamic library 'libcurand.so.10'; dlerror")
    with pytest.raises(Failed) as raised:
        loading.gpu_listed(listing, absent("libcublas.so.12"), WHEEL, survey(f"{NVIDIA}/cublas/libcublas.so.12"), {})
    assert "cannot load libcublas.so.12, libcurand.so.10" in str(raised.value)
    assert f"ENV LD_LIBRARY_PATH={NVIDIA}/cublas:" in str(raised.value)
    assert "Install nvidia-curand-cu12" in str(raised.value)


@pytest.mark.parametrize(
    ("listing", "env", "fault"),
    [
        (step(value=["GPU:0"]), {"CUDA_VISIBLE_DEVICES": "-1"}, Failed),
        (step(value=[], log="simulated GPU: refused nvmlDeviceGetName"), {}, Failed),
        (step(error="RuntimeError", log="simulated GPU: refused cuDeviceGetAttribute(999)"), {}, SimulatorFault),
        (step(crash="was killed by SIGSEGV"), {}, SimulatorFault),
    ],
)
def test_whose_fault_it_is_that_no_gpu_is_listed(listing, env, fault):
    with pytest.raises(fault):
        loading.gpu_listed(listing, {}, WHEEL, survey(), env)


def test_a_foreign_image_may_have_a_compat_driver_but_no_stub_in_the_drivers_name():
    compat = DriverFile(name="libcuda.so.1", path="/compat/libcuda.so.545", stub=False)
    for_linking = DriverFile(name="libcuda.so", path="/stubs/libcuda.so", stub=True)
    assert compat.path in loading.loader_path([compat, for_linking], ours=False).message
    for driver, ours in ((compat, True), (DriverFile(name="libcuda.so.1", path=for_linking.path, stub=True), False)):
        with pytest.raises(Failed, match=driver.path):
            loading.loader_path([driver], ours=ours)


@pytest.mark.parametrize(
    ("failed", "words"),
    [
        ({"error": "libdevice not found at ./libdevice.10.bc"}, f"--xla_gpu_cuda_data_dir={NVIDIA}/cuda_nvcc`"),
        ({"log": "Can't find ptxas binary in ${CUDA_DIR}/bin.\nsimulated GPU: loaded PTX\n"}, "ENV PATH="),
        ({"log": "INTERNAL: Failed to launch ptxas", "crash": "was killed by SIGABRT"}, f"{NVIDIA}/cuda_nvcc/bin:"),
        ({"error": "No PTX compilation provider is available."}, "no ptxas"),
        ({"log": "ptxas does not support CC 7.5", "crash": "was killed by SIGABRT"}, "cannot compile for capability"),
        ({"error": "ptxas exited with non-zero error code 139"}, "cannot work with the image's ptxas"),
        ({"log": "simulated GPU: loaded machine code for sm_70\n"}, "made no machine code"),
        ({"log": "simulated GPU: loaded PTX\n"}, "made no machine code"),
    ],
)
def test_a_failed_compilation_has_its_cause(failed, words):
    files = f"{NVIDIA}/cuda_nvcc/bin/ptxas", f"{NVIDIA}/cuda_nvcc/nvvm/libdevice/libdevice.10.bc"
    with pytest.raises(Failed, match=words):
        judge_compiler(machine_code("6.0"), step("7.5", **failed), files=files)


@pytest.mark.parametrize(
    "failed", [{"crash": "was killed by SIGSEGV"}, {"error": "x", "log": "simulated GPU: refused cuLibraryLoadData"}]
)
def test_the_simulators_own_limits_are_neither_a_pass_nor_a_bad_image(failed):
    with pytest.raises(SimulatorFault, match=r"SIGSEGV|cuLibraryLoadData"):
        judge_compiler(step("7.5", **failed))


@pytest.mark.parametrize(
    ("log", "fault", "words"),
    [
        (LLVM_DEATH, Failed, r"XLA dies(?s:.*)binary\. Reason: PTX version 8\.5 does not support target 'sm_100a'\.$"),
        ("LLVM ERROR: Cannot select: intrinsic\n", Failed, "It said: LLVM ERROR: Cannot select"),
        ("2024-01-01 10:00:00.1: F xla/parse_flags_from_env.cc:221] Unknown flags\n", Failed, "said: Unknown flags"),
        ("2024-01-01 10:00:00.1: F stream_executor/cuda/cuda_driver.cc:175] Check failed\n", SimulatorFault, "broke"),
        ("simulated GPU: refused cuLinkCreate\nF0000 00:00:1.7 80 a.cc:4] Check failed\n", SimulatorFault, "cuLink"),
    ],
)
def test_xlas_own_death_is_told_from_the_simulators(log, fault, words):
    with pytest.raises(fault, match=words):
        judge_compiler(step("7.5", log, crash="was killed by SIGABRT"))


def test_unconfirmed_generations_are_tried_and_never_fail_the_image():
    support = compiling.arithmetic(WHEEL, "2.21.0", "12.9", "9.24.0")
    assert compiling.trials(support, compiling.targets(support, None)) == ["10.0", "10.3", "12.0", "12.1"]

    def table(*tried):
        compiled = judge_compiler(machine_code("7.5"), tried=tried)
        return [
            (row["level"], row["reason"])
            for row in compiling.generations(support, None, compiled).details["generations"][-2:]
        ]

    died, worked = table(step("10.0", LLVM_DEATH, crash="exited 1 before its end"), machine_code("12.0"))
    assert died[0] == "unsupported" and "does not support target 'sm_100a'" in died[1]
    assert worked[0] == "unconfirmed" and "XLA compiles for it" in worked[1]
    unknown = table(step("10.0", crash="was killed by SIGSEGV"), step("12.0", error="InternalError"))
    assert unknown == [("unconfirmed", support[capability].reason) for capability in ("10.0", "12.0")]


@pytest.mark.parametrize(
    ("ptxas", "newest", "noted"),
    [("12.3.107", "9.0", True), ("12.6.77", "12.0", True), ("12.6.85", "9.0", False), ("12.3.107", "8.9", False)],
)
def test_a_ptxas_that_miscompiles_on_hopper_is_noted(ptxas, newest, noted):
    passed = judge_compiler(machine_code("7.5"), machine_code(newest), ours=False, ptxas=ptxas)
    assert ("wrong code for Hopper" in passed.message) == noted


def test_a_claim_that_has_since_become_unconfirmed_fails_no_image():
    table = compiling.generations(compiling.arithmetic(WHEEL, "2.21.0", "12.9", "9.24.0"), {"12.0": "ptx"}, None)
    assert table.details["generations"][-1]["level"] == "unconfirmed"


def test_a_name_without_its_version_is_mended_by_a_link():
    loaded = {"libcudnn_cnn_infer.so.8": absent("libnvrtc.so")["libnvrtc.so"]}
    with pytest.raises(Failed, match=r"RUN ln -s /lib/libnvrtc\.so\.11\.2 /lib/libnvrtc\.so$"):
        loading.libraries(loaded, WHEEL, survey("/lib/libnvrtc.so.11.2"), ours=False)


def test_a_foreign_ptxas_that_is_too_old_for_one_generation_shows_in_the_table():
    compiled = judge_compiler(machine_code("7.5"), step("8.9", "ptxas too old", error="x"), ours=False)
    table = compiling.generations(compiling.arithmetic(WHEEL, "2.16.1", "12.3", "8.9.7"), None, compiled)
    rows = {row["capability"]: row for row in table.details["generations"]}
    assert (rows["7.5"]["level"], rows["8.9"]["level"]) == ("native", "unconfirmed")
    assert "XLA compiles" in rows["7.5"]["reason"] and "XLA compiles" not in rows["7.0"]["reason"]


def test_the_table_refuses_a_false_claim_and_an_image_for_no_gpu():
    with pytest.raises(Failed, match=r"claims Volta, but cuDNN 9\.24 needs"):
        compiling.generations(compiling.arithmetic(WHEEL, "2.21.0", "12.9", "9.24.0"), {"7.0": "native"}, None)
    old = wheel.Wheel(cuda="12.5", cudnn="9.3", gpu_code=("sm_60",))
    with pytest.raises(Failed, match="No GPU suits"):
        compiling.generations(compiling.arithmetic(old, "2.21.0", "12.9", "9.24.0"), None, None)


def test_every_cell_has_something_to_compile_for_and_blackwell_is_never_it():
    for cell in MATRIX.cells():
        needs = wheel.describe(survey(tf=cell.release.tf), MATRIX.releases.values())
        support = compiling.arithmetic(needs, cell.release.tf, cell.stack.cuda, cell.stack.cudnn)
        targets = compiling.targets(support, {each: cell_support(cell, each).level for each in support})
        assert "7.5" in targets and not {"10.0", "12.0"} & set(targets)
        assert targets == compiling.targets(support, None)


def test_an_image_that_works_only_for_its_own_user():
    imported = Imported(tf="2.16.1", numpy="", uid=0, seconds=1)
    with pytest.raises(Failed, match=r"(?s)not for uid 54321.*PermissionError"):
        promises.any_user(imported, step(error="PermissionError: /root/venv"))


def test_pip_check_excuses_only_what_the_project_overrides_or_holds():
    def check(*complaints):
        done = Completed(exit_code=1, stdout="\n".join(complaints), stderr="")
        return promises.pip_check(done, '{"excused": ["my-lib", "tool"]}')

    ours = ("picky 1.0 has requirement tool<2, but you have tool 3.0.", "a 1 requires My_Lib, which is not installed.")
    assert check(*ours)
    for complaints in ((*ours, "tool 3.0 requires numpy, which is not installed."), ()):
        with pytest.raises(Failed, match="pip check"):
            check(*complaints)


@pytest.mark.parametrize(
    "wrong", [{"runtime": 13020}, {"headers": 13020}, {"runtime": 12020, "headers": 12020}, {"devices": ["CPU"]}]
)
def test_a_custom_operation_must_be_for_the_stacks_own_cuda(wrong):
    right = {"headers": 12030, "runtime": 12030, "devices": ["CPU", "GPU"]}
    assert "on CUDA 12.3" in promises.custom_op(Step(name="", log="", value=right), "12.3").message
    with pytest.raises(Failed, match=r"TensorFlow has CUDA 12\.3"):
        promises.custom_op(Step(name="", log="", value=right | wrong), "12.3")
