"""What the probes print. It comes from the image, so its shape is checked before anything is read from it."""

from dataclasses import dataclass, field
from typing import Annotated, Any, TypeVar

import msgspec

from builder.errors import Failed

_T = TypeVar("_T")
Dotted = Annotated[str, msgspec.Meta(pattern=r"\A[0-9]{1,9}(\.[0-9]{1,9})*\Z")]
_GpuCode = Annotated[str, msgspec.Meta(pattern=r"\A(sm|compute)_[0-9]{2,3}\Z")]


class Step(msgspec.Struct, frozen=True, kw_only=True):
    """One step of a probe. It gave a value, raised an error or crashed."""

    name: str
    log: str
    seconds: float = 0.0
    value: Any = None
    error: str | None = None
    crash: str | None = None

    @property
    def ok(self) -> bool:
        return self.error is None and self.crash is None

    @property
    def problem(self) -> str:
        if self.error is not None:
            return self.error.strip()[:900]
        last_words = self.log.strip()[-500:]
        return f"it {self.crash}" + (f", after: {last_words}" if last_words else "")

    def read(self, shape: type[_T], doing: str) -> _T:
        """The value. `doing` starts the message if there is none."""
        if not self.ok:
            raise Failed(f"{doing} failed: {self.problem}")
        try:
            return msgspec.convert(self.value, shape)
        except msgspec.ValidationError as error:
            raise Failed(f"{doing} gave a result that cannot be read ({error}).") from error


@dataclass(frozen=True, kw_only=True)
class Steps:
    reported: dict[str, Step]
    ending: str  # how the probe's process ended

    def __getitem__(self, name: str) -> Step:
        return self.reported.get(name) or Step(name=name, log="", crash=f"never reported; Python {self.ending}")


def parse(stdout: str, ending: str) -> Steps:
    reported = {}
    for line in stdout.splitlines():
        try:
            step = msgspec.json.decode(line, type=Step)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            continue  # An image may print what it likes as Python starts.
        reported[step.name] = step
    return Steps(reported=reported, ending=ending)


class Build(msgspec.Struct, frozen=True, kw_only=True):
    """What TensorFlow's files say that it was compiled for."""

    for_cuda: bool = True
    cuda: Dotted | None = None
    cudnn: Dotted | None = None
    gpu_code: tuple[_GpuCode, ...] = ()
    capabilities: tuple[Annotated[str, msgspec.Meta(pattern=r"\A[0-9]{2,3}\Z")], ...] = ()


class Survey(msgspec.Struct, frozen=True, kw_only=True):
    python: str
    packages: dict[str, str] = {}
    build: Build | None = None  # None without TensorFlow
    cuda_files: tuple[str, ...] = ()
    ptxas: Dotted | None = None  # the version of the one that XLA comes to first
    nvcc: bool = False  # whether it has ours
    claims: dict[str, str] | None = None  # our images' level of support, by capability


class DriverFile(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    path: str
    stub: bool


class Imported(msgspec.Struct, frozen=True, kw_only=True):
    tf: str
    numpy: str
    uid: int
    seconds: float
    compiled: tuple[str, ...] = ()  # sources that had no bytecode


class Library(msgspec.Struct, frozen=True, kw_only=True):
    path: str | None = None
    version: Dotted | None = None
    error: str | None = None


Libraries = dict[str, Library]


@dataclass(frozen=True)
class Passed:
    """What a judge returns. For a bad image it raises `Failed`."""

    message: str
    details: dict[str, Any] = field(default_factory=dict)


class SimulatorFault(Exception):
    """The simulated GPU could not do its part, which says nothing about the image."""
