from dataclasses import replace
from types import SimpleNamespace

import pytest
import tiny

from builder.build import buildkit, cleanup
from builder.build.images import Builder
from builder.containers import engine
from builder.matrix.load import load


def test_a_users_layers_go_with_the_last_cell_that_is_built_on_them():
    plain, another, *_ = load().cells()
    mine, theirs = (replace(plain, extra_requirements=(name,)) for name in ("mine", "theirs"))
    parent = f"tf-gpu-parent:{plain.tag}"
    layers = {
        plain.local_image: "a",
        f"{parent}-programs-111111111111": "ab",
        f"{parent}-packages1-222222222222": "abc",
        f"{parent}-packages1-333333333333": "abd",
        mine.local_image: "abce",
        theirs.local_image: "abdf",
        f"tf-gpu-parent:{another.tag}-packages1-444444444444": "xy",
    }
    images = {name: SimpleNamespace(attrs={"RootFS": {"Layers": list(each)}}) for name, each in layers.items()}
    client = SimpleNamespace(images=images)

    def going(*cells):
        return [layers[name] for name in cleanup.unused_layers(client, list(layers), cells)]

    assert going(mine) == ["abc"]
    assert going(mine, theirs) == ["ab", "abc", "abd"]
    assert going(plain) == []


def commit(client, start, name):
    container = client.containers.create(start, ["true"])
    container.commit(*name.split(":"))
    container.remove()


def test_a_users_image_under_a_cells_name_is_neither_pruned_nor_replaced(built, world, client):
    name, ours = tiny.IMAGE, engine.find_image(client, tiny.IMAGE)
    commit(client, name, name)
    theirs = engine.find_image(client, name)
    try:
        assert f"Kept {name}: this tool did not make it" in world.run("prune", *tiny.CELL, "--dry-run").stdout
        assert cleanup.drop_images(client, [name]) == []  # as --rm does
        done = world.run("build", *tiny.CELL, "--base-image", world.base, expect=2)
        assert f"docker tag {name}" in done.stdout + done.stderr and engine.find_image(client, name) == theirs
        client.api.tag(name, "their-own", "name")
        assert Builder(client, None)._replaced(name) is None, "the name is free, and the image is not ours to drop"
    finally:
        client.api.tag(ours.id, *name.split(":"))
        client.api.remove_image(theirs.id, force=True)


@pytest.mark.parametrize("start", ["parent", "base"])
def test_nor_is_one_under_a_parents_name(built, world, client, tmp_path, start):
    parent = next(name for name in cleanup.own_references(client) if name.startswith(f"tf-gpu-parent:{tiny.STACK}"))
    name = parent.replace(tiny.STACK, "theirs")
    if start == "parent":
        commit(client, parent, name)
    else:
        context = {"Dockerfile": f"FROM {world.base}\nENV THEIRS=1\n".encode()}
        buildkit.build(client, reference=name, context=context, arguments={}, image_labels={}, log=tmp_path / "log")
    try:
        assert cleanup.ours_among(client, [name, parent, tiny.IMAGE]) == [parent, tiny.IMAGE]
    finally:
        client.api.remove_image(name)
