"""Run a user's command in an image: as them, in their folder, and with their signals."""

import os
import pwd
import re
import signal
import subprocess
import sys
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import docker.errors

from builder.containers import engine
from builder.containers.image import Image
from builder.errors import BadInput
from builder.platforms.mounts import hides_the_image
from builder.system import paths
from builder.system.files import write_atomic

_PASSED_ON = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
_PORTS = re.compile(r"((\[[0-9a-fA-F:]+\]|[\d.]{7,15}):)?(\d{1,5}:)?\d{1,5}(/(tcp|udp))?")


@dataclass(frozen=True, kw_only=True)
class Setting:
    """What the user's options come to, as words of `docker run`."""

    words: list[str]
    variables: dict[str, str]


def setting(variables: Sequence[str], mounts: Sequence[str], ports: Sequence[str], project: Path | None) -> Setting:
    here = Path.cwd()
    shared = {str(folder): _mount(folder, str(folder)) for folder in filter(None, [project, here])}
    for text in mounts:
        read_only = text.endswith(":ro")
        source, _, target = (text, "", "") if os.path.exists(text) else text.removesuffix(":ro").partition(":")
        path = Path(os.path.abspath(os.path.expanduser(source)))
        if not path.exists() or (target and not target.startswith("/")):
            raise BadInput(f"--mount {text}: write a path that exists, as PATH, PATH:/TARGET or PATH:/TARGET:ro.")
        shared[target or str(path)] = _mount(path, target or str(path), read_only)
    words = ["--workdir", str(here), *(word for mount in shared.values() for word in ("--mount", mount))]
    for port in ports:
        if not _PORTS.fullmatch(port):
            raise BadInput(f"--publish {port}: write PORT, HOST_PORT:PORT or ADDRESS:HOST_PORT:PORT.")
        # Docker's own default is every address, and TensorBoard has no password.
        both = port if ":" in port else f"{port.partition('/')[0]}:{port}"
        words += ["--publish", both if both.count(":") > 1 else f"127.0.0.1:{both}"]
    given = {}
    for text in variables:
        name, assigned, value = text.partition("=")
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise BadInput("--env takes NAME, to hand on a variable, or NAME=VALUE.")
        if assigned or name in os.environ:
            given[name] = value if assigned else os.environ[name]
    return Setting(words=words, variables=given)


def run(
    client: engine.Client,
    image: Image,
    chosen: Setting,
    gpus: Sequence[str],
    code: Sequence[Path],
    command: Sequence[str],
) -> int:
    """`gpus` are words of `docker run`. `code` are the folders of the user's own packages."""
    name, terminal = f"tf-gpu-exec-{uuid.uuid4().hex[:12]}", sys.stdin.isatty() and sys.stdout.isatty()
    words = ["docker", "run", "--rm", "--init", "--interactive", "--pull", "never", "--no-healthcheck", "--name", name]
    words += [*["--tty"] * terminal, *gpus, *_as_the_user(client), *chosen.words]
    env = dict(os.environ)
    for variable, value in (_variables(image, code, terminal) | chosen.variables).items():
        # By variable, where other users cannot list it, unless the `docker` command would read it itself.
        if re.fullmatch(r"PATH|HOME|LD_\w+|DOCKER_\w+|SSL_CERT_\w+|XDG_\w+", variable):
            words += ["--env", f"{variable}={value}"]
        else:
            words += ["--env", variable]
            env[variable] = value
    words += ["--entrypoint", command[0], image.id, *command[1:]]
    # With no terminal, Ctrl-C would reach both us and `docker`, and so the command twice.
    with subprocess.Popen(words, env=env, start_new_session=not terminal) as process:

        def pass_on(number: int, _frame: object) -> None:
            try:
                client.api.kill(name, number)
            except (docker.errors.APIError, OSError):  # not started yet
                process.kill()
                with suppress(docker.errors.APIError, OSError):
                    client.api.remove_container(name, force=True)

        before = {
            number: signal.signal(number, pass_on)
            for number in _PASSED_ON
            if signal.getsignal(number) != signal.SIG_IGN
        }
        try:
            status = process.wait()
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
    return status if status >= 0 else 128 - status


def _home() -> Path:
    """Kept between runs, with the kernels that the driver has compiled and what Keras downloads."""
    return paths.data_dir() / "exec/home"


def _variables(image: Image, code: Sequence[Path], terminal: bool) -> dict[str, str]:
    home = _home()
    # What `pip install` adds suits one Python and one set of packages.
    packages = home / ".tf-gpu" / re.sub(r"[^\w.-]", "_", image.tag or image.reference)
    sources = [str(folder / "src" if (folder / "src").is_dir() else folder) for folder in code]
    variables = {
        "HOME": str(home),
        "USER": _user_name(),
        "PATH": f"{image.env.get('PATH', os.defpath)}:{packages}/bin",
        "PYTHONUSERBASE": str(packages),
        "PYTHONNOUSERSITE": "",
        "CUDA_CACHE_PATH": str(home / ".nv/ComputeCache"),
        "CUDA_CACHE_MAXSIZE": str(2**32),
    }
    # For anyone else pip finds out by itself that the image's own folder is closed.
    variables |= {"PIP_USER": "1"} if os.getuid() == 0 else {}
    variables |= {"PYTHONPATH": ":".join([*sources, *filter(None, [image.env.get("PYTHONPATH")])])} if sources else {}
    return variables | ({"TERM": os.environ.get("TERM", "xterm")} if terminal else {})


def _as_the_user(client: engine.Client) -> list[str]:
    home, uid, gid = _home(), os.getuid(), os.getgid()
    home.mkdir(parents=True, exist_ok=True)
    words = ["--mount", _mount(home, str(home))]
    if "name=rootless" in (client.info().get("SecurityOptions") or ()):  # whose root is the user
        return [*words, "--user", "0:0"]
    # git, ssh and Python's getpass look the user up.
    accounts = home.parent / "passwd"
    entries = {0: "root:x:0:0::/root:/bin/bash\n", uid: f"{_user_name()}:x:{uid}:{gid}::{home}:/bin/bash\n"}
    write_atomic(accounts, os.fsencode("".join(entries.values())))
    words += ["--mount", _mount(accounts, "/etc/passwd", read_only=True), "--user", f"{uid}:{gid}"]
    return words + [word for group in os.getgroups() for word in ("--group-add", str(group))]


def _user_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return "user"


def _mount(source: Path, target: str, read_only: bool = False) -> str:
    """Docker reads this as CSV."""
    if hides_the_image(target):
        raise BadInput(f"{target} cannot be shared, as it would hide the image's own files. Work in another folder.")
    fields = (f"source={source}", f"target={target}")
    return ",".join(
        ["type=bind", *('"' + field.replace('"', '""') + '"' for field in fields), *["readonly"] * read_only]
    )
