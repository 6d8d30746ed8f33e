"""Find TensorFlow releases that the matrix lacks, and add them to its text, leaving every other line as it is."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from zipfile import ZipFile

from builder.errors import BadInput, Failed
from builder.lock.patches import published
from builder.lock.sources.index import Index
from builder.lock.sources.links import best_wheel
from builder.matrix import document, editing, rules
from builder.matrix.model import Cell, Matrix, Release, Stack, usual_python, version


def missing_versions(matrix: Matrix, on_index: Sequence[str]) -> list[str]:
    """The newest patch of each later minor and of each listed one. A minor that a team left out stays out."""
    newest = {version(tf)[:2]: tf for tf in sorted(on_index, key=version)}
    listed = {version(tf)[:2]: tf for tf in matrix.releases}
    return [
        tf
        for minor, tf in newest.items()
        if minor > version(matrix.newest.minor) or (minor in listed and version(tf) > version(listed[minor]))
    ]


def versions_on(index: Index) -> list[str]:
    wheels = (link for link in index.links("tensorflow") if "linux" in link.filename and not link.yanked)
    found = {str(link.version) for link in wheels if link.filename.endswith("x86_64.whl")}
    return [tf for tf in found if re.fullmatch(r"\d+\.\d+\.\d+", tf)]


def read_release(index: Index, matrix: Matrix, tf: str) -> Release:
    """With no stacks, if none of the matrix fits."""
    before = _before(matrix, tf)
    same_minor = version(before.minor) == version(tf)[:2]
    package = before.package if same_minor else "tensorflow"
    links = index.release(package, tf)
    facts = published(links)
    link = best_wheel(links, facts.pythons[-1]) if facts.pythons else None
    if link is None:
        raise BadInput(f"The index has no Linux wheel of {package} {tf}. Check the version.")
    with index.open_wheel(link) as wheel:
        cuda, cudnn, gpu_code = compiled_for(wheel)
    if same_minor:
        cuda, cudnn, gpu_code = cuda or before.cuda, cudnn or before.cudnn, gpu_code or before.gpu_code
    if not (cuda and cudnn and gpu_code):
        raise Failed(f"{link.filename} does not state its CUDA, cuDNN and GPU code. Add {tf} to the matrix by hand.")
    release = Release(
        tf=tf,
        package=package,
        date=facts.date or date.today(),
        cuda=cuda,
        cudnn=cudnn,
        gpu_code=gpu_code,
        pythons=facts.pythons,
        default_python=usual_python(facts.pythons),
        stacks=(),
    )
    return replace(release, stacks=choose_stacks(matrix, release))


def _before(matrix: Matrix, tf: str) -> Release:
    earlier = [release for release in matrix.releases.values() if version(release.tf) < version(tf)]
    return earlier[-1] if earlier else next(iter(matrix.releases.values()), None) or matrix.newest


def compiled_for(wheel: ZipFile) -> tuple[str | None, str | None, tuple[str, ...]]:
    """CUDA, cuDNN and GPU code. The headers are asked first, as build_info.py has been vague, wrong or silent."""

    def text(name: str) -> str:
        member = next((path for path in wheel.namelist() if path.endswith(name)), None)
        return wheel.read(member).decode(errors="replace") if member else ""

    config, header, info = text("/cuda_config.h"), text("/cudnn_version.h"), text("/platform/build_info.py")
    cuda = re.search(r'TF_CUDA_VERSION "(\d+\.\d+)', config) or re.search(r"'cuda_version'\W+(\d+\.\d+)", info)
    cudnn = re.search(r"#define CUDNN_MAJOR (\d+)\s+#define CUDNN_MINOR (\d+)", header)
    code = re.findall(r"'((?:sm|compute)_\d+[af]?)'", info)
    if not code and (listed := re.search(r"TF_CUDA_COMPUTE_CAPABILITIES ([\d, ]+)", config)):
        # The header does not say which target is PTX. In every wheel that does say, it is the last.
        *machine, last = re.findall(r"\d+", listed[1])
        code = [*(f"sm_{number}" for number in machine), f"compute_{last}"]
    return cuda[1] if cuda else None, f"{cudnn[1]}.{cudnn[2]}" if cudnn else None, tuple(code)


def choose_stacks(matrix: Matrix, release: Release) -> tuple[Stack, ...]:
    """Those of the release before it that still fit, which keeps its default. Otherwise the oldest that fits."""
    fitting = [
        stack
        for stack in matrix.stacks.values()
        if not rules.why_not(release, stack)
        and not matrix.exclusion(Cell(release=release, stack=stack, python=release.default_python))
    ]
    kept = [stack for stack in _before(matrix, release.tf).stacks if stack in fitting]
    return tuple(kept or sorted(fitting, key=lambda stack: (version(stack.cuda), version(stack.cudnn)))[:1])


def with_releases(path: Path, releases: Sequence[Release]) -> str:
    """The matrix's text with these releases added in order."""
    lines = editing.text_of(path).splitlines(keepends=True)
    newline = "\r\n" if lines[0].endswith("\r\n") else "\n"
    lines[-1] = lines[-1].rstrip("\r\n") + newline
    top = document.read(path).mapping()
    listed = top["releases"].mapping()
    end = min((node.line for node in top.values() if node.line > top["releases"].line), default=len(lines) + 1)
    first = lines[min(node.line for node in listed.values()) - 1]
    indent = first[: len(first) - len(first.lstrip())]
    added: dict[int, str] = {}
    for release in sorted(releases, key=lambda release: version(release.tf)):
        at = min((node.line for tf, node in listed.items() if version(tf) > version(release.tf)), default=end) - 1
        # A comment belongs to the entry below it.
        while lines[at - 1].strip()[:1] in ("", "#"):
            at -= 1
        added[at] = added.get(at, "") + "".join(f"{indent}{line}{newline}" for line in _entry(release))
    text = "".join(added.get(number, "") + line for number, line in enumerate([*lines, ""]))
    if not editing.loaded(text):
        raise BadInput(f"Cannot add to {path}. Write its releases as `VERSION:` blocks, one key a line.")
    return text


def _entry(release: Release) -> list[str]:
    facts = f"date: {release.date}, cuda: {release.cuda}, cudnn: {release.cudnn}"
    return [
        f"{release.tf}:",
        *([] if release.package == "tensorflow" else [f"  package: {release.package}"]),
        f"  wheels: {{{facts}, gpu_code: {' '.join(release.gpu_code)}}}",
        f"  python: [{', '.join(release.pythons)}]",
        f"  stacks: [{', '.join(stack.name for stack in release.stacks)}]",
    ]
