"""Random projects on two indexes: what is pinned or tied is locked as uv itself locks it, or the project is refused."""

import os
import random
import subprocess
import sys
import time

import pytest
import tomli
from loopback_index import wheel

from builder import cli
from builder.lock import model

SEEDS = int(os.environ.get("TEST_SEEDS", 10))


def random_project(rng, prefix, public, own):
    """Returns pyproject.toml, and the names that it pins or ties."""
    names, versions = [f"{prefix}n{number}" for number in range(6)], ["1.0", "1.5", "2.0", "99.0"]
    has = {}
    for at, name in enumerate(names):
        for index in rng.choice([[public], [own], [public, own], [public, own]]):
            has[name, index] = rng.sample(versions, rng.randint(1, 3))
            for version in has[name, index]:
                needs = [each + rng.choice(["", "", ">=1.5", "<99"]) for each in names[at + 1 :] if rng.random() < 0.15]
                index.add(*wheel(name, version, {"origin.py": index.url}, needs), date="2022-01-01")
    explicit, lines, tied, bound = rng.random() < 0.5, [], [], set()
    for name in rng.sample(names, 3):
        tie = (name, own) in has and (rng.random() < 0.4 or (explicit and (name, public) not in has))
        home = own if (name, own) in has and (tie or not explicit) else public
        pin = rng.choice([None, rng.choice(has[name, home]), rng.choice(has[name, home]), rng.choice(versions)])
        lines.append(f"{name}=={pin}" if pin else name)
        tied += [f'{name} = {{index = "corp"}}'] * tie
        bound |= {name} if pin or tie else set()
    overridden = rng.choice([name for name, index in has if index is public])
    override = [f"{overridden}=={has[overridden, public][0]}"] * (rng.random() < 0.3)
    text = f'[project]\nname = "p"\nversion = "1"\nrequires-python = ">=3.11"\ndependencies = {lines}\n'
    text += f"[tool.uv]\noverride-dependencies = {override}\n"
    text += f'[[tool.uv.index]]\nname = "corp"\nurl = "{own.simple}"\nexplicit = {str(explicit).lower()}\n'
    return text + "\n".join(["[tool.uv.sources]", *tied]), bound


def test_we_lock_what_uv_locks(lock, served, private, uv, tmp_path, capsys):
    def ours(folder):
        code = cli.run(
            ["lock", "--project", str(folder), "--tf", "2.16.1", "--python", "3.11", "--matrix", str(served.matrix)]
        )
        assert code in (0, 1, 2), capsys.readouterr().err
        return None if code else {file.name: file.sha256 for file in model.read(folder / "tf-gpu.lock").files}

    own, agreed = private(), 0
    for seed in range(SEEDS):
        (folder := tmp_path / str(seed)).mkdir()
        text, bound = random_project(random.Random(seed), f"s{seed}", served.index, own)
        (folder / "pyproject.toml").write_text(text)
        found = ours(folder)
        if uv("lock", folder, check=False).returncode:
            assert found is None, (seed, text)
            continue
        packages = tomli.loads((folder / "uv.lock").read_text())["package"]
        theirs = {each["name"]: each["wheels"][0]["hash"][7:] for each in packages if "wheels" in each}
        assert found is None or {name: found[name] for name in bound} == {name: theirs[name] for name in bound}, (
            seed,
            text,
        )
        agreed += found is not None
        # With its lock, every package is pinned.
        assert ours(folder).items() >= theirs.items(), (seed, text)
    print(f"Locked as uv does: {agreed} of {SEEDS}")
    assert agreed >= SEEDS // 4


@pytest.mark.heavy
def test_ten_times_the_pins_take_at_most_ten_times_as_long(lock, private, project, served):
    def seconds(count):
        names = [f"of{count}n{number}" for number in range(count)]
        own = private(
            *(
                wheel(name, version, None, names[at + 1 : at + 3])
                for at, name in enumerate(names)
                for version in ("1.0", "2.0")
            )
        )
        lines = [f"--extra-index-url {own.simple}", *(f"{name}==1.0" for name in names)]
        folder, started = project(requirements_txt="\n".join(lines)), time.monotonic()
        words = ["lock", "--project", folder, "--upgrade", "--matrix", served.matrix]
        subprocess.run([sys.executable, "-m", "builder", *words], check=True, capture_output=True)
        took, found = time.monotonic() - started, lock().versions
        assert all(found[name] == "1.0" for name in names)
        return took

    seconds(2)  # which locks the cell itself
    few, many = seconds(200), seconds(2000)
    print(f"200 pins: {few:.1f} s; 2,000 pins: {many:.1f} s")
    assert many <= 10 * few
