"""The images that add a variant, or a user's packages and programs, to a cell."""

import re
from collections.abc import Sequence
from dataclasses import replace

from builder.build.description import description_of, labels_of
from builder.build.render import variant_files, variant_fragment
from builder.build.step import DESCRIPTION, BuildStep, in_folder, rendered, scripts
from builder.lock.model import File, Lock, located
from builder.lock.store import Locks, below
from builder.matrix import companions
from builder.matrix.model import Cell, Stack, version
from builder.project.extra import added_to

PROGRAMS = "/opt/programs"


def replaced_by(locks: Locks, cell: Cell) -> frozenset[str]:
    """The packages of the cell below that the addition installs anew."""
    installed = locks.installed(below(cell))
    added = {file.name for file in _added(added_to(locks, cell), installed)}
    return frozenset(file.name for file in installed if file.name in added)


def plan_addition(locks: Locks, cell: Cell, parent: BuildStep, tools: BuildStep, replaced: frozenset[str]) -> BuildStep:
    lock = added_to(locks, cell)
    conda = [file for file in lock.files if file.source == "conda"]
    packages = _added(lock, locks.installed(below(cell)))
    stack, requested = cell.stack, lock.requested
    if cell.customised:
        # In images of their own, which a later change to the project leaves alone.
        parent = _layers(cell, lock, conda, packages, parent, tools)
        stack, conda, packages = _stack_with(cell.stack, packages), [], []
        if lock.format == 1:
            requested = tuple(re.split(r"[^\w.-]", line)[0] for line in cell.extra_requirements if ";" not in line)
    legacy_keras = bool(cell.customised and cell.wishes and cell.wishes.keras == 2) and companions.has_keras_3(
        cell.release
    )
    return BuildStep(
        kind="cell",
        name=cell.tag,
        **rendered(
            "addition.j2",
            cell=cell,
            parent=parent.name,
            packages=packages,
            replaced=replaced,
            conda=conda,
            aliases=lock.aliases,
            legacy_keras=legacy_keras,
            # Repeated over a user's packages, to restore the variant's user.
            fragment=cell.variant and variant_fragment(cell.variant.name),
            labels=labels_of(cell, stack),
        ),
        downloads=in_folder("packages", packages) | in_folder("conda", conda),
        context=scripts("bytecode.py")
        | {DESCRIPTION: description_of(cell, stack, requested, lock.incidental, lock.excused)}
        | variant_files(cell.variant_name),
        parent=parent,
        tools=tools,
    )


def _added(lock: Lock, installed: Sequence[File]) -> list[File]:
    """The cell below may have other versions today than when the lock was made."""
    have = {file.sha256 for file in installed}
    return [file for file in lock.files if file.source != "conda" and file.sha256 not in have]


def _layers(
    cell: Cell, lock: Lock, conda: list[File], packages: list[File], parent: BuildStep, tools: BuildStep
) -> BuildStep:
    """Their names hold no part of the cell's tag that a change would move."""
    name = below(cell).tag

    def folder(title: str, files: Sequence[File]) -> dict[str, File]:
        return in_folder(title, [located(file, cell.wishes) if cell.wishes else file for file in files])

    if conda:
        parent = BuildStep(
            kind="layer",
            name=f"{name}-programs",
            **rendered("programs.j2", prefix=PROGRAMS),
            downloads=folder("conda", conda),
            context=scripts(),
            parent=parent,
            tools=tools,
        )
    for number in sorted({file.layer for file in packages}, key=lambda number: number or 99):
        wheels = [file for file in packages if file.layer == number and not file.is_source]
        sources = [file for file in packages if file.layer == number and file.is_source]
        compiler = [file for file in lock.build if sources and file.source == "conda"]
        helpers = [file for file in lock.build if sources and file.source != "conda"]
        cuda = {file.name: _is_newer(file, cell.stack) for file in wheels if companions.CUDA.fullmatch(file.name)}
        parent = BuildStep(
            kind="layer",
            name=f"{name}-packages{number}",
            **rendered(
                "packages.j2",
                python=cell.python,
                programs=PROGRAMS,
                wheels=wheels,
                sources=sources,
                compiler=compiler,
                helpers=helpers,
                cuda=cuda,
            ),
            downloads=folder("wheels", wheels)
            | folder("sources", sources)
            | folder("compiler", compiler)
            | folder("helpers", helpers),
            context=scripts("bytecode.py", "unpack.py", *["share_cuda.py"] * bool(cuda)),
            parent=parent,
            tools=tools,
        )
    return parent


def _part(name: str) -> str:
    return re.sub(r"^nvidia-|-cu\d+$", "", name)


def _numbers(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text)))


def _is_newer(wheel: File, stack: Stack) -> bool:
    """Than the stack's own. What a stack takes from conda is older than any wheel."""
    ours = {_part(name): pin for name, pin in stack.wheels.items()}.get(_part(wheel.name), "0")
    return _numbers(wheel.version) > _numbers(ours)


def _stack_with(stack: Stack, packages: Sequence[File]) -> Stack:
    """The CUDA and cuDNN that TensorFlow loads, where a package has brought newer ones of the same major."""
    newer = {
        _part(file.name): file for file in packages if companions.CUDA.fullmatch(file.name) and _is_newer(file, stack)
    }

    def loaded(part: str, own: str) -> str:
        theirs = _numbers(newer[part].version) if part in newer else ()
        return f"{theirs[0]}.{theirs[1]}" if theirs[:1] == version(own)[:1] else own

    return replace(stack, cuda=loaded("cuda-runtime", stack.cuda), cudnn=loaded("cudnn", stack.cudnn))
