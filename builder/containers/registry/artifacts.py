"""The forms in which a file is stored beside an image. A registry gets the first one that it takes."""

from contextlib import suppress
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from builder.containers.registry import oci
from builder.containers.registry.client import Refused, Registry
from builder.containers.registry.oci import EMPTY, MANIFEST, Descriptor, Document, Manifest

_NO_CONFIG = Document(EMPTY, b"{}")
_PLAIN_LAYER = "application/vnd.oci.image.layer.v1.tar"
_TYPE = "tf-gpu-images.media-type"


class _Form(NamedTuple):
    config: Document
    manifest: Manifest

    @property
    def document(self) -> Document:
        return Document(MANIFEST, msgspec.json.encode(self.manifest))


def digests(subject: Document, file: Document) -> list[str]:
    return [form.document.digest for form in _forms(subject, file)]


def put(registry: Registry, subject: Document, file: Document) -> Descriptor:
    """Returns its entry for a list. The file itself must be there already."""
    *preferred, last = _forms(subject, file)
    for form in preferred:
        with suppress(Refused):
            return _put(registry, form)
    return _put(registry, last)


def files_of(artifact: Document) -> list[Descriptor]:
    """Each with its own type, in whichever form it was stored."""
    layers = artifact.parse(Manifest).layers or ()
    return [replace(each, media_type=(each.annotations or {}).get(_TYPE, each.media_type)) for each in layers]


def typed(entry: Descriptor) -> Descriptor:
    """A list's entry, under the type of its file."""
    return replace(entry, artifact_type=(entry.annotations or {}).get(_TYPE, entry.artifact_type))


def _put(registry: Registry, form: _Form) -> Descriptor:
    registry.put_blob(form.config)
    registry.put_manifest(form.document.digest, form.document)
    return replace(
        form.document.descriptor, artifact_type=form.manifest.artifact_type, annotations=form.manifest.annotations
    )


def _forms(subject: Document, file: Document) -> list[_Form]:
    usual = Manifest(
        schema_version=2,
        media_type=MANIFEST,
        artifact_type=file.media_type,
        config=_NO_CONFIG.descriptor,
        layers=(file.descriptor,),
        subject=subject.descriptor,
    )
    config = Document(oci.OCI_CONFIG, oci.configuration(file.digest))
    told = {_TYPE: file.media_type}
    layer = replace(file.descriptor, media_type=_PLAIN_LAYER, annotations=told)
    return [
        _Form(_NO_CONFIG, usual),
        # GitLab takes only the artifact types on its own list, but a layer of any type.
        _Form(_NO_CONFIG, replace(usual, artifact_type=EMPTY, annotations=told)),
        # For a registry that takes no subject, or nothing but images.
        _Form(
            config,
            Manifest(
                schema_version=2, media_type=MANIFEST, config=config.descriptor, layers=(layer,), annotations=told
            ),
        ),
    ]
