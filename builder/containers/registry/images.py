"""An image as a registry holds it, read without pulling a layer."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from builder.containers import labels, origin
from builder.containers.image import identity
from builder.containers.registry.client import Registry
from builder.containers.registry.oci import Compression, Descriptor, Document, Manifest, compression_of
from builder.containers.registry.reference import parse_reference
from builder.errors import BadInput, Failed


@dataclass(frozen=True, kw_only=True)
class RemoteImage:
    reference: str  # REPO@DIGEST
    manifest: Document
    identity: str
    labels: Mapping[str, str]
    size: int  # compressed
    created: str | None  # by the clock of the machine that built it
    derived: bool  # built FROM one of ours
    blobs: Mapping[str, Descriptor]  # by diff ID, the lowest first
    layers: tuple[str, ...]  # the diff IDs
    config: bytes

    @property
    def compression(self) -> Compression:
        return "zstd" if any(compression_of(blob) == "zstd" for blob in self.blobs.values()) else "gzip"

    def has_form(self, compression: Compression | None) -> bool:
        """None stands for either."""
        return compression in (None, self.compression)

    @property
    def digest(self) -> str:
        return self.manifest.digest

    @property
    def standin(self) -> bool:
        return self.labels.get(labels.STANDIN) == "true"


class _RootFs(msgspec.Struct):
    diff_ids: list[str] | None = None


class _Instruction(msgspec.Struct):
    created_by: str | None = None


class _Config(msgspec.Struct):
    rootfs: _RootFs
    created: str | None
    history: list[_Instruction] | None = None
    config: dict[str, Any] | None = None


class _Labels(msgspec.Struct, rename="pascal"):
    labels: dict[str, str] | None = None


class _Labelled(msgspec.Struct):
    config: _Labels | None = None


def find(registry: Registry, selector: str) -> RemoteImage | None:
    """`selector` is a tag or a digest."""
    top = registry.manifest(selector)
    if top is None:
        return None
    reference = f"{registry.repository}@{top.digest}"
    manifest = top.parse(Manifest)
    if manifest.manifests is not None:
        manifest = _only_amd64(registry, manifest, reference)
    if manifest.config is None or manifest.artifact_type:
        raise Failed(f"{reference} is not an image. Check the tag.")
    blob = registry.blob(manifest.config)
    config, labelled = blob.parse(_Config), blob.parse(_Labelled).config
    return RemoteImage(
        reference=reference,
        manifest=top,
        identity=identity(config.rootfs.diff_ids or [], config.config or {}),
        labels=(labelled.labels if labelled else None) or {},
        size=sum(layer.size for layer in manifest.layers or ()),
        created=config.created,
        blobs=dict(zip(config.rootfs.diff_ids or (), manifest.layers or (), strict=False)),
        layers=tuple(config.rootfs.diff_ids or ()),
        config=blob.content,
        derived=origin.ends_elsewhere([entry.created_by or "" for entry in config.history or ()]),
    )


def require(reference: str) -> tuple[Registry, RemoteImage]:
    parsed = parse_reference(reference)
    registry = Registry(parsed.repository)
    image = find(registry, parsed.selector)
    if image is None:
        raise BadInput(f"{parsed.repository} has no {parsed.selector}. Check the name, or stage or publish it first.")
    return registry, image


def resolve(reference: str) -> str:
    """From REPO:TAG to REPO@DIGEST."""
    return require(reference)[1].reference


def _only_amd64(registry: Registry, index: Manifest, reference: str) -> Manifest:
    """Docker's containerd store may push an index. With two images to choose from, a pull might get the untested."""
    entries = [
        entry
        for entry in index.manifests or ()
        if not entry.platform or (entry.platform.get("os"), entry.platform.get("architecture")) == ("linux", "amd64")
    ]
    found = registry.manifest(entries[0].digest) if len(entries) == 1 else None
    if found is None:
        raise Failed(f"{reference} is an index that does not hold exactly one linux/amd64 image. Check the tag.")
    return found.parse(Manifest)
