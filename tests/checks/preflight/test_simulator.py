"""The simulator's build, and its libraries as a program meets them."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from builder.checks import simulator
from builder.errors import Unavailable
from builder.system import paths


@pytest.fixture(scope="module")
def built(system_packages, tmp_path_factory):
    """Built by three runs at once, as by the cells of a matrix."""
    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor() as pool:
        patch.setenv("BUILD_IMAGES_HOME", str(tmp_path_factory.mktemp("simulator")))
        (folder,) = set(pool.map(lambda _: simulator.built(), range(3)))
    return folder


def ask(built, expression, **env):
    """Evaluates an expression in a process that has the simulated driver as `cuda`. Returns its value and the log."""
    script = f"from ctypes import *; import json; cuda = CDLL('libcuda.so.1'); print(json.dumps({expression}))"
    env |= {"LD_LIBRARY_PATH": f"{built}/driver:{built}/runtime", "LD_PRELOAD": f"{built}/refusals.so"}
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True, check=True)
    return json.loads(done.stdout), done.stderr


def test_concurrent_builds_leave_one_whole_folder(built):
    assert list(built.parent.iterdir()) == [built]


def test_a_built_simulator_needs_no_compiler(built, monkeypatch):
    monkeypatch.setenv("BUILD_IMAGES_HOME", str(built.parents[2]))
    monkeypatch.setenv("PATH", os.devnull)
    assert simulator.built() == built


def test_it_asks_for_no_version_of_glibc(built):
    for library in built.rglob("*.so*"):
        assert b".gnu.version_r" not in library.read_bytes(), library


def test_it_says_what_it_is(built):
    name = "(cuda.cuDeviceGetName(name := create_string_buffer(64), 64, 0), name.value.decode())"
    minor = "(cuda.cuDeviceGetAttribute(byref(minor := c_int()), 76, 0), minor.value)"
    found, log = ask(built, f"[{name}, {minor}, bool(cuda.tf_gpu_simulated)]", SIMULATED_CAPABILITY="89")
    assert (found, log) == ([[0, "Simulated GPU"], [0, 9], True], "")


@pytest.mark.parametrize(("env", "count"), [({}, 1), ({"SIMULATED_GPUS": "2"}, 2)])
def test_it_has_as_many_gpus_as_it_is_told(built, env, count):
    counted = "(cuda.cuDeviceGetCount(byref(count := c_int())), count.value)[1]"
    refused = f"[cuda.cuDeviceGet(byref(c_int()), index) for index in ({count - 1}, {count})]"
    assert ask(built, f"[{counted}, {refused}]", **env)[0] == [count, [0, 1]]


@pytest.mark.parametrize(("visible", "answer"), [("0", 0), ("", 100), ("-1", 100)])
def test_it_honours_cuda_visible_devices(built, visible, answer):
    assert ask(built, "cuda.cuInit(0)", CUDA_VISIBLE_DEVICES=visible)[0] == answer


@pytest.mark.parametrize(("held", "read"), [([0], [0]), ([1], [1]), ([5], [0]), ([5, 7], [5, 7])])
def test_a_truth_value_that_no_kernel_wrote_is_still_one(built, held, read):
    copy = f"cuda.cuMemcpyDtoHAsync_v2(host := (c_byte * {len(held)})(9), bytes({held}), c_size_t({len(held)}))"
    assert ask(built, f"({copy}, list(host))")[0] == [0, read]


def test_it_refuses_by_name_what_it_does_not_know(built):
    calls = "cuda.cuFirst, cuda.cuSecond, CDLL('libcudnn.so.9').cudnnThird"
    found, log = ask(built, f"[call() for call in reversed([{calls}])] + [cuda.cuDeviceGetAttribute(None, 999, 0)]")
    assert found == [9, 801, 801, 801]
    refused = ["cudnnThird", "cuSecond", "cuFirst", "cuDeviceGetAttribute(999)"]
    assert log.splitlines() == [f"simulated GPU: refused {name}" for name in refused]


def test_it_invents_no_calls_for_other_libraries(built):
    assert ask(built, "[hasattr(CDLL('libm.so.6'), name) for name in ('cos', 'cuInit')]")[0] == [True, False]


@pytest.mark.parametrize(
    ("image", "told"),
    [
        (b"\x7fELF\x02\x01\x01\x33\x07".ljust(48, b"\0") + b"\x4b\x05", "machine code for sm_75"),
        (b"\x7fELF\x02\x01\x01\x41\x08".ljust(48, b"\0") + b"\x02\x78", "machine code for sm_120"),
        (b".version 8.0", "PTX"),
    ],
)
def test_it_tells_what_code_it_was_handed(built, image, told):
    assert ask(built, f"cuda.cuModuleLoadData(byref(c_void_p()), {image!r})") == (0, f"simulated GPU: loaded {told}\n")


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ({"PATH": os.devnull, "CC": ""}, "no C compiler"),
        ({"CC": "no-such-compiler"}, "is not installed"),
        ({"CC": "'cc"}, "is not a command"),
        ({"CC": "false"}, "false failed"),
        ({"CC": """sh -c 'for last; do :; done; echo Mach-O >"$last"'"""}, "another platform"),
    ],
)
def test_a_host_that_cannot_build_it_is_told_what_to_install(monkeypatch, env, cause):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(Unavailable, match=f"{cause}.*apt install gcc"):
        simulator.built()
    assert not list(paths.cache_dir().glob("simulator/*"))
