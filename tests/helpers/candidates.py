"""Candidates with no layers, put straight into a registry. What follows `stage` needs neither layers nor Docker."""

import json
import uuid

import msgspec
from records import from_now

from builder.containers import labels
from builder.containers.registry import images
from builder.containers.registry.client import Registry
from builder.containers.registry.oci import IMAGE_TYPES, MANIFEST, Document, Manifest


def push(repository, tag, *, own_tag=None, more_labels=None):
    """An image of the cell `tag`, or with `own_tag` a user's image that was built FROM it."""
    said = {labels.TAG: tag, labels.TF: tag.partition("-")[0], "test": uuid.uuid4().hex} | (more_labels or {})
    history = [{"created_by": line} for line in [f"LABEL {labels.TAG}={tag}", *["ENV MINE=1"] * bool(own_tag)]]
    content = {"rootfs": {"diff_ids": []}, "created": from_now(), "config": {"Labels": said}, "history": history}
    registry, name = Registry(repository, push=True), f"candidate-{own_tag or tag}"
    registry.put_blob(config := Document(IMAGE_TYPES["zstd"].config, json.dumps(content).encode()))
    manifest = Manifest(schema_version=2, media_type=MANIFEST, config=config.descriptor, layers=())
    registry.put_manifest(name, Document(MANIFEST, msgspec.json.encode(manifest)))
    return images.find(registry, name)
