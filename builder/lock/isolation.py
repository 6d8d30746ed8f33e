"""Run a stranger's code where it has no network, and sees none of the user's files, variables or logins."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from builder.errors import Error, Unavailable

# Takes a command, the paths that it may read and its variables. Gives its output and its errors.
Runner = Callable[[Sequence[str], Sequence[Path], Mapping[str, str]], tuple[str, str]]

_SECONDS = 900
_OUTPUT_LIMIT = 8 * 2**20
# Programs and libraries. /usr/local and /usr/src are left out: people keep their own work there.
_SYSTEM = (
    *("/bin", "/lib", "/lib64", "/sbin", "/etc/alternatives", "/etc/ld.so.cache"),
    *(f"/usr/{name}" for name in ("bin", "include", "lib", "lib64", "libexec", "sbin", "share")),
)
_trusting: list[bool] = []


@contextmanager
def trusted() -> Iterator[None]:
    """Meanwhile, code runs with no sandbox on a machine that has none."""
    _trusting.append(True)
    try:
        yield
    finally:
        _trusting.pop()


def runner(what: str) -> Runner:
    """The first sandbox that works here."""
    for sandbox in (_in_bubblewrap, _in_the_engine):
        with suppress(Error, OSError):
            if sandbox(["/bin/echo", "works"], [], {})[0] == "works\n":
                return sandbox
    if _trusting:
        return _as_the_user
    raise Unavailable(
        f"Only its set-up code can say what {what} needs, and this machine has no sandbox to run that in. "
        "Install bubblewrap or start Docker. Or add --trust, which lets that code read and change your files."
    )


def _readable(paths: Sequence[Path]) -> list[str]:
    return [path for path in dict.fromkeys([*_SYSTEM, *map(str, paths)]) if os.path.exists(path)]


def _in_bubblewrap(command: Sequence[str], paths: Sequence[Path], env: Mapping[str, str]) -> tuple[str, str]:
    words = [shutil.which("bwrap") or "/usr/bin/bwrap", "--unshare-all", "--cap-drop", "ALL", "--die-with-parent"]
    words += ["--new-session", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--chdir", "/tmp"]
    # As root, it could still change the kernel's settings.
    words += ["--remount-ro", "/proc", *(word for path in _readable(paths) for word in ("--ro-bind", path, path))]
    return _run([*words, "--", *command], {**env, "HOME": "/tmp"}, "/")


def _in_the_engine(command: Sequence[str], paths: Sequence[Path], env: Mapping[str, str]) -> tuple[str, str]:
    from builder.containers import engine, sandbox  # loads Docker's SDK

    with sandbox.of_host_files(engine.connect(), _readable(paths)) as container:
        done = container.run(command, timeout=_SECONDS, env={**env, "HOME": "/tmp"}, workdir="/tmp")
    return done.stdout, done.stopped or done.stderr


def _as_the_user(command: Sequence[str], _paths: Sequence[Path], env: Mapping[str, str]) -> tuple[str, str]:
    with tempfile.TemporaryDirectory() as home:
        return _run(command, {**env, "HOME": home, "TMPDIR": home}, home)


def _run(command: Sequence[str], env: Mapping[str, str], folder: str) -> tuple[str, str]:
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        try:
            subprocess.run(
                command, env=env, cwd=folder, stdin=subprocess.DEVNULL, stdout=out, stderr=err, timeout=_SECONDS
            )
        except subprocess.TimeoutExpired:
            return "", f"it took over {_SECONDS} s"
        out.seek(0)
        err.seek(max(0, err.tell() - _OUTPUT_LIMIT))
        return out.read(_OUTPUT_LIMIT).decode(errors="replace"), err.read().decode(errors="replace")
