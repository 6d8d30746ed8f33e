"""A simulated NVIDIA driver, built from the C files in src/ with the host's compiler.

The built folder holds:

    refusals.so   preloaded; makes every call that the libraries below lack fail by name
    driver/       libcuda and NVML: all that TensorFlow needs, besides the image's own libraries, to list a GPU
    runtime/      cudart and cuDNN, whose real versions refuse that driver: needed to reach XLA's compiler
    blas/         cuBLAS, cuFFT, cuSOLVER, cuSPARSE and NCCL, likewise: to take the GPU tests to their comparisons
"""

import hashlib
import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from builder.errors import Unavailable
from builder.system import paths

_SOURCES = Path(__file__).parent / "src"
_OUTPUTS = {
    "refusals.c": ["refusals.so"],
    "driver.c": ["driver/libcuda.so.1"],
    "nvml.c": ["driver/libnvidia-ml.so.1"],
    "runtime.c": [f"runtime/libcudart.so.{version}" for version in ("10.0", "10.1", "11.0", "12", "13")],
    "cudnn.c": [f"runtime/libcudnn.so.{version}" for version in ("7", "8", "9")],
    "libraries.c": ["blas/libnccl.so.2"],
}
# Further names of that last library.
_ALIASES = [
    f"blas/lib{name}.so.{version}"
    for name in ("cublas", "cublasLt", "cufft", "cusolver", "cusparse")
    for version in ("10.0", "10", "11", "12")
]
# -O2 is needed for the tail call in refusals.c.
_FLAGS = ["-O2", "-std=gnu11", "-fPIC", "-fno-builtin", "-fno-stack-protector", "-shared", "-nostdlib", "-Wl,-z,lazy"]
_REMEDY = (
    "Install a C compiler for x86-64 Linux (`apt install gcc`, `dnf install gcc`). "
    "On another kind of machine, install Zig and set CC='zig cc -target x86_64-linux-gnu'."
)


def built() -> Path:
    """The folder with the whole simulator. Raises Unavailable where it cannot be built."""
    folder = paths.cache_dir() / "simulator" / _fingerprint()
    if folder.is_dir():
        return folder
    compiler = _compiler()
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            draft = Path(scratch, "draft")
            for source, outputs in _OUTPUTS.items():
                for output in outputs:
                    _compile(compiler, _SOURCES / source, draft / output)
            for alias in _ALIASES:
                (draft / alias).symlink_to("libnccl.so.2")
            draft.rename(folder)
    except OSError as error:
        # The rename fails when a concurrent run was first.
        if not folder.is_dir():
            raise Unavailable(f"Cannot build the simulated GPU in {folder.parent}: {error}") from error
    return folder


def _fingerprint() -> str:
    digest = hashlib.sha256(repr((_OUTPUTS, _ALIASES, _FLAGS)).encode())
    for source in sorted(_SOURCES.iterdir()):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


def _compiler() -> list[str]:
    chosen = os.environ.get("CC", "").strip()
    try:
        candidates = [shlex.split(chosen)] if chosen else [["cc"], ["gcc"], ["clang"]]
    except ValueError as error:
        raise Unavailable(f"CC={chosen} is not a command ({error}). {_REMEDY}") from error
    for command in candidates:
        if shutil.which(command[0]):
            return command
    problem = f"CC={chosen} is not installed" if chosen else "this machine has no C compiler"
    raise Unavailable(f"Cannot build the simulated GPU: {problem}. {_REMEDY}")


def _compile(compiler: list[str], source: Path, output: Path) -> None:
    output.parent.mkdir(parents=True, exist_ok=True)
    command = [*compiler, *_FLAGS, f"-Wl,-soname,{output.name}", str(source), "-o", str(output)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode or not output.is_file():
        said = done.stderr.strip()[-500:] or "no output"
        raise Unavailable(f"Cannot build the simulated GPU: {compiler[0]} failed ({said}). {_REMEDY}")
    header = output.read_bytes()[:20]
    if header[:5] != b"\x7fELF\x02" or header[18:] != b"\x3e\x00":
        raise Unavailable(f"Cannot build the simulated GPU: {compiler[0]} builds for another platform. {_REMEDY}")
