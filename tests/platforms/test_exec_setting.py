"""Each part of an option of `exec` is honoured or refused."""

from pathlib import Path

import pytest

from builder import cli
from builder.platforms.execute import setting


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    for name in ("a", "b", "c:d"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "options",
    [
        *(f"--mount={text}" for text in ("", "absent", ":/d", "a:", "a::ro", "a:d", "a:/d:", "a:z", "a:/d,readonly")),
        *(f"--mount=a:/d:{mode}" for mode in ("ro,z", "z", "RO", "ro:ro", "rw:ro", "cached", "/e")),
        *("--mount=a:/usr", "--mount=a://usr", "--mount=a:/d/..", "--mount=a:HERE"),
        *("--mount=a:/d --mount=b:/d/", "--mount=a --mount=a:ro"),
        *(f"--publish={text}" for text in ("x", "0", "65536", "65536:1", "1:65536", "1/sctp", "1-2", "\u0661", ":1")),
        *(f"--publish={text}" for text in ("127.0.0.1:1", "300.0.0.1:1:1", "[:::]:1:1", "1:2:3", "localhost:1:1")),
        *("--publish=1 --publish=1:2", "--publish=0.0.0.0:1:1 --publish=1"),
        *("--env=A-B", "--env==1", "--env=NOT_SET_HERE", "--env=A=1 --env=A=2", "--env=NVIDIA_VISIBLE_DEVICES=all"),
        *("--gpus=", "--gpus=all,capabilities=utility", "--gpus=device=0 --gpus=device=1", "--tf=2.16"),
    ],
)
def test_what_is_wrong_is_refused(options, tmp_path):
    words = [word.replace("HERE", str(tmp_path)) if "mount" in word else word for word in options.split()]
    assert cli.run(["exec", "--image", "any", *words, "--", "true"]) == 2


def test_an_empty_command_does_not_run_the_images_own():
    assert cli.run(["exec", "--image", "any", "--", "", "x"]) == 2


@pytest.mark.parametrize(
    ("text", "source", "target", "read_only"),
    [
        ("a", "a", "a", False),
        ("a:ro", "a", "a", True),
        ("a:/d/:rw", "a", "/d", False),
        ("c:d:ro", "c:d", "c:d", True),
        ("c:d:/d:ro", "c:d", "/d", True),
        (".:ro", ".", ".", True),
    ],
)
def test_mounts(text, source, target, read_only):
    mounts = setting.read([], [text], [], None).mounts
    assert mounts[0] == setting.Mount(source=Path.cwd() / source, target=Path.cwd() / target, read_only=read_only)
    assert len({mount.target for mount in mounts}) == len(mounts)


def test_a_read_only_project_is_so_from_its_subfolder_too(tmp_path, monkeypatch):
    monkeypatch.chdir("a")
    assert [mount.read_only for mount in setting.read([], ["..:ro"], [], tmp_path).mounts] == [True]


def test_a_port_is_opened_on_localhost_unless_told():
    assert setting.read((), (), ["6006", "6006/udp", "80:65535", "0.0.0.0:1:2", "[::1]:1:2"], None).ports == [
        *("127.0.0.1:6006:6006/tcp", "127.0.0.1:6006:6006/udp", "127.0.0.1:80:65535/tcp"),
        *("0.0.0.0:1:2/tcp", "[::1]:1:2/tcp"),
    ]
