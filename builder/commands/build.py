"""`build-images build`"""

import click

from builder.commands import building, options
from builder.containers import engine
from builder.pipeline import Options, Pipeline, outcome
from builder.publish.repository import choose_repository


@click.command("build")
@options.selectors(purpose="build")
@building.options
@click.option("--parents-only", is_flag=True, help="Build only the layers that images share.")
def command(
    selection: options.Selection,
    as_json: bool,
    base_image: str | None,
    jobs: int,
    share_parents: str | None,
    parents_only: bool,
) -> int:
    """Download and build the selected images, without checking them."""
    chosen = Options(
        base_image=base_image,
        jobs=jobs,
        share_parents=share_parents,
        parents_only=parents_only,
        compare_with=None if parents_only else choose_repository(selection.matrix),
    )
    outcomes = Pipeline(engine.connect(), selection.matrix, chosen).run(selection.cells)
    building.report(outcomes, as_json)
    return outcome.exit_code(outcomes, need_gpu=False)
