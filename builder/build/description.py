"""What an image says of itself: its labels, and /opt/tf-gpu/image.json."""

import json
from collections.abc import Sequence
from dataclasses import replace

from builder.containers import labels
from builder.matrix.model import Cell, Stack
from builder.matrix.support import CAPABILITIES, cell_support


def labels_of(cell: Cell, stack: Stack | None = None) -> dict[str, str]:
    """`stack` has the versions that really load, where they are not the cell's."""
    release, stack = cell.release, stack or cell.stack
    summary = f"TensorFlow {release.tf}, CUDA {stack.cuda}, cuDNN {stack.cudnn}, Python {cell.python}"
    return {
        "org.opencontainers.image.title": "tf-gpu",
        "org.opencontainers.image.description": summary,
        "org.opencontainers.image.version": cell.tag,
        "org.opencontainers.image.licenses": "LicenseRef-NVIDIA-Deep-Learning-Container AND Apache-2.0",
        labels.TAG: cell.tag,
        labels.TF: release.tf,
        labels.CUDA: stack.cuda,
        labels.CUDNN: stack.cudnn,
        labels.PYTHON: cell.python,
    } | ({labels.VARIANT: cell.variant.name} if cell.variant else {})


def description_of(
    cell: Cell,
    stack: Stack | None = None,
    packages: Sequence[str] = (),
    incidental: Sequence[str] = (),
    excused: Sequence[str] = (),
) -> bytes:
    """`packages` are those that a user asked for, and `incidental` those of them that only a snapshot lists.

    Packages may lack the `excused`, or have other versions of them than they require, as the project says so.
    """
    loaded = replace(cell, stack=stack or cell.stack)
    described = loaded.describe() | {"tag": cell.tag}
    facts = {"format": 1} | {key: described[key] for key in ("tag", "tf", "cuda", "cudnn", "python", "variant")}
    gpus = {capability: cell_support(loaded, capability).level for capability in CAPABILITIES}
    lists = {"packages": packages, "incidental": incidental, "excused": excused}
    added = {key: names for key, names in lists.items() if names}
    return json.dumps({**facts, "gpus": gpus, **added}, indent=2).encode() + b"\n"
