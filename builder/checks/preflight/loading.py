"""Judges whether CUDA's libraries load, and whether TensorFlow lists a GPU with them."""

import posixpath
import re
from collections.abc import Mapping, Sequence

from builder.checks.preflight.output import DriverFile, Libraries, Passed, SimulatorFault, Step, Survey
from builder.checks.preflight.wheel import Wheel
from builder.errors import Failed
from builder.matrix.rules import cudnn_satisfies

_NOT_FOUND = re.compile(r"([^\s/:]+): cannot open shared object file")
_NOT_LOADED = re.compile(r"Could not (?:load dynamic|dlopen) library '([^']+)'")
_COMPILED_WITH = re.compile(r"Loaded runtime CuDNN library: \S+ but source was compiled with: (\d+\.\d+)")
# Not NVML's calls, without which TensorFlow carries on.
_REFUSED = re.compile(r"^simulated GPU: refused (?!nvml)(\S+)", re.MULTILINE)
# NVIDIA's wheels, where the name is not the library's.
_PACKAGES = {"cudart": "cuda-runtime", "cupti": "cuda-cupti", "nvrtc": "cuda-nvrtc", "cublaslt": "cublas"}


def refused_calls(step: Step) -> list[str]:
    return list(dict.fromkeys(_REFUSED.findall(step.log)))


def simulator_fault(step: Step, doing: str) -> SimulatorFault:
    refused = ", ".join(refused_calls(step)) or "nothing"
    return SimulatorFault(
        f"The simulated GPU broke down {doing}, which says nothing about the image; a run on a real GPU covers this. "
        f"It refused {refused}. What happened: {step.problem}"
    )


def _failures(loaded: Libraries) -> dict[str, str]:
    """The error of each library that did not load. One that only waits for the host's driver is in order."""
    errors = {name: library.error for name, library in loaded.items() if library.error is not None}
    return {name: error for name, error in errors.items() if not (_absent_file(error) or "").startswith("libcuda.")}


def _absent_file(error: str) -> str | None:
    found = _NOT_FOUND.search(error)
    return found.group(1) if found else None


def _explain(errors: Mapping[str, str], wheel: Wheel, survey: Survey) -> str:
    """Why these libraries do not load, and what to do about it."""
    lines, folders, packages = [], [], []
    absent = []
    for name, error in errors.items():
        lacking = _absent_file(error)
        if lacking is None:
            lines.append(f"{name} is damaged or does not fit the others ({error[:200]}). Reinstall it.")
        elif lacking != name:
            lines.append(f"{name} needs {lacking}, which is not found.")
        absent += [lacking] if lacking else []
    for name in dict.fromkeys(absent):
        stem = name.partition(".")[0]
        copies = [path for path in survey.cuda_files if posixpath.basename(path).partition(".")[0] == stem]
        if exact := [path for path in copies if posixpath.basename(path) == name]:
            folders.append(posixpath.dirname(exact[0]))
            continue
        if copies and name.endswith(".so"):
            lines.append(f"Add to the Dockerfile:\nRUN ln -s {copies[0]} {posixpath.dirname(copies[0])}/{name}")
            continue
        if copies:
            lines.append(f"The image has {posixpath.basename(copies[0])}, but {name} is needed.")
        packages.append(_package(name, wheel))
    if folders:
        lines.append(
            "The image has the files in folders that the loader does not search. Add to the Dockerfile:\n"
            f"ENV LD_LIBRARY_PATH={':'.join(dict.fromkeys(folders))}:$LD_LIBRARY_PATH"
        )
    if packages:
        lines.append(f"Install {', '.join(dict.fromkeys(packages))}, and have its libraries on LD_LIBRARY_PATH.")
    return "\n".join(lines)


def _package(library: str, wheel: Wheel) -> str:
    stem = re.split(r"[._-]", library.removeprefix("lib"))[0].lower()
    major = wheel.cuda.partition(".")[0]
    if stem == "cudnn":
        return f"cuDNN {_cudnn_range(wheel.cudnn)} for CUDA {major}"
    if not stem.startswith(("cu", "nv", "nccl")):
        return f"the system package that has {library}"
    # NVIDIA's wheels begin at 11.7, and their names changed with 13.
    if major == "12" or wheel.cuda == "11.8":
        return f"nvidia-{_PACKAGES.get(stem, stem)}-cu{major}"
    return "NCCL" if stem == "nccl" else f"CUDA {wheel.cuda}"


def _cudnn_range(compiled: str) -> str:
    major, _, minor = compiled.partition(".")
    return f"{compiled} or a later {major}.x" if minor else major


def libraries(loaded: Libraries, wheel: Wheel, survey: Survey, *, ours: bool) -> Passed:
    """Our images promise every library. Another image may leave an optional one out, but not have it broken."""
    errors = _failures(loaded)
    left_out = [name for name in wheel.optional if not ours and _absent_file(errors.get(name, "")) == name]
    if faults := {name: error for name, error in errors.items() if name not in left_out}:
        raise Failed(f"Cannot load {', '.join(faults)}.\n{_explain(faults, wheel, survey)}")
    notes = [f"; {name} (for {wheel.optional[name]}) is not found" for name in left_out]
    paths = {name: library.path for name, library in loaded.items() if library.path}
    return Passed(f"{len(paths)} libraries load{''.join(notes)}", {"paths": paths})


def cudnn(loaded: Libraries, wheel: Wheel, survey: Survey, first_use: Step | None) -> Passed:
    """`first_use` is TensorFlow's own comparison on the simulated GPU. It knows the minor even where no file does."""
    name = wheel.cudnn_library
    library = loaded.get(name)
    if library is None or library.version is None:
        why = _explain({name: library.error or "it tells no version"} if library else {}, wheel, survey)
        raise Failed(f"TensorFlow needs cuDNN {_cudnn_range(wheel.cudnn)}, and {name} does not load.\n{why}")
    objection = _COMPILED_WITH.search(first_use.log) if first_use else None
    compiled = objection.group(1) if objection else wheel.cudnn
    if objection or not cudnn_satisfies(loaded=library.version, compiled=compiled):
        raise Failed(
            f"cuDNN {library.version} loads from {library.path}, but TensorFlow was compiled with {compiled}: it would "
            f"list the GPU and then fail at the first convolution. Install cuDNN {_cudnn_range(compiled)}."
        )
    accepted = ", and TensorFlow accepts it" if first_use and first_use.ok else ""
    message = f"cuDNN {library.version} meets the need for {_cudnn_range(compiled)}{accepted}"
    return Passed(message, {"loaded": library.version, "compiled": compiled})


def gpu_listed(step: Step, loaded: Libraries, wheel: Wheel, survey: Survey, env: Mapping[str, str]) -> Passed:
    visible = env.get("CUDA_VISIBLE_DEVICES")
    if visible is not None and (not visible or visible.startswith("-")):
        raise Failed(f"The image sets CUDA_VISIBLE_DEVICES={visible}, which hides every GPU. Remove that ENV line.")
    if step.ok and step.read(list[str], "Listing GPUs"):
        return Passed("with only the driver simulated, TensorFlow lists the GPU")
    failures = _failures(loaded)
    named = [*(name for name in wheel.essential if name in failures), *_NOT_LOADED.findall(step.log)]
    # The driver's own files are the simulator's to supply, and TensorRT is never needed.
    named = [name for name in named if not name.startswith(("libcuda.", "libnvidia-", "libnvinfer"))]
    if errors := {name: failures.get(name, f"{name}: cannot open shared object file") for name in named}:
        raise Failed(
            f"TensorFlow would list no GPU and train on the CPU: it cannot load {', '.join(errors)}.\n"
            + _explain(errors, wheel, survey)
        )
    if step.crash or refused_calls(step):
        raise simulator_fault(step, "while TensorFlow looked for GPUs")
    raise Failed(
        "TensorFlow loads its libraries but lists no GPU. Check that no CPU build was installed over it. "
        f"It said: {step.error or step.log.strip()[-600:] or 'nothing'}"
    )


def loader_path(drivers: Sequence[DriverFile], *, ours: bool) -> Passed:
    """Others' images may link against a stub named libcuda.so, or bring a compat driver on purpose."""
    faults = [driver for driver in drivers if ours or (driver.stub and driver.name == "libcuda.so.1")]
    if faults:
        fault = faults[0]
        raise Failed(
            f"The loader finds the image's own {'stub ' if fault.stub else ''}{fault.name} ({fault.path}), which can "
            "hide the host's driver. Take its folder off LD_LIBRARY_PATH and out of /etc/ld.so.conf.d, or delete it."
        )
    if own := [driver.path for driver in drivers if not driver.stub]:
        return Passed(
            f"no stub hides the host's driver, but the image brings its own, {own[0]}, which not all hosts take"
        )
    return Passed("no libcuda of the image's own hides the host's driver")
