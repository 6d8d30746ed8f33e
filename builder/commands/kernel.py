"""`build-images kernel`"""

import os
from pathlib import Path

import click

from builder.commands import options
from builder.containers import engine
from builder.containers.gpu_ways import NO_GPUS
from builder.matrix.load import load
from builder.platforms import kernel as kernels
from builder.platforms.kernelspec import Kernel, default_name
from builder.system import console


@click.command("kernel")
@click.argument("reference", metavar="IMAGE")
@click.option("--gpus", default="all", show_default=True, help="As for `docker run`, a CDI name, or none.")
@click.option("--mount", "mounts", multiple=True, type=options.FOLDER, help="Also mount this folder. Repeats.")
@click.option("--env", "variables", multiple=True, metavar="NAME", help="Also hand on this variable. Repeats.")
@click.option("--name", help="The kernel's name.  [default: from the image's tag]")
@click.option("--display-name", help="What Jupyter's menus show.")
@click.option("--prefix", type=options.FOLDER, help="Install into this Python environment, not for the user.")
@click.option("--force", is_flag=True, help="Replace a kernel that you edited, or another of that name.")
@options.common
def command(
    reference: str,
    gpus: str,
    mounts: tuple[Path, ...],
    variables: tuple[str, ...],
    name: str | None,
    display_name: str | None,
    prefix: Path | None,
    force: bool,
    matrix_file: Path | None,
    as_json: bool,
) -> None:
    """Install a Jupyter kernel that runs in IMAGE: with the GPUs, as you, and with your files.

    IMAGE needs ipykernel, which the jupyter and azureml variants have.
    """
    reference = options.image_named(reference, load(matrix_file))
    client = engine.connect()
    with engine.translated_errors():
        kernels.require_local_engine(client)
        image = engine.require_image(client, reference)
    title = f"TensorFlow {image.tag or reference} ({'CPU only' if gpus == NO_GPUS else 'GPU'})"
    kernel = Kernel(
        name=name or default_name(f"tf-gpu-{image.tag}" if image.tag else reference),
        display_name=display_name or title,
        image=reference,
        gpus=gpus,
        mounts=tuple(os.path.abspath(mount) for mount in mounts),
        variables=variables,
    )
    folder = kernels.kernels_folder(prefix) / kernel.name
    kernels.install(client, image, kernel, folder, force=force)
    if as_json:
        console.show_json({"name": kernel.name, "image": reference, "folder": str(folder)})
    else:
        console.show(f'Installed in {folder}\nReload Jupyter and choose the kernel "{kernel.display_name}".')
        console.show(f"To remove it: jupyter kernelspec remove {kernel.name}")
