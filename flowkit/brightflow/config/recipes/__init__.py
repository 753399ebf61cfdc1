"""Recipes as layers of TOML: built-in ones, the user's files, then single settings."""

import tomllib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flowkit.brightflow.config.settings import Recipe, changed
from flowkit.core.errors import InputError, naming, setting
from flowkit.io.files import decoding, opened

_BUILT_IN = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}
RECIPES = tuple(_BUILT_IN)
_COMPLETE = {"sintel", "kitti", "chairs", "cpu", "adapt", "alone"}
"""The recipes that stand alone. The others, like a user's file, change the default one."""
_PAPER = {"kitti": "kitti", "kitti2015": "kitti", "kitti2012": "kitti", "chairs": "chairs"}
_LIGHT = ("guided", "pyramid")
_LARGEST = 1 << 20
"""Bytes. A recipe has a few thousand."""


@dataclass(frozen=True)
class RecipeLayer:
    source: str
    """A recipe's name, a file or an option, for messages."""
    table: dict[str, Any]
    is_option: bool = False

    @property
    def is_built_in(self) -> bool:
        return self.source in _BUILT_IN and not self.is_option


def read_layer(source: str) -> RecipeLayer:
    """A built-in recipe by name, or a TOML file."""
    if source not in _BUILT_IN and not Path(source).exists():
        raise InputError(f"{source}: no such recipe; give a TOML file or {', '.join(RECIPES)}")
    with opened(_BUILT_IN.get(source, source)) as stream, decoding("TOML"):
        content = stream.read(_LARGEST + 1)
        if len(content) > _LARGEST:
            raise InputError("it is over the limit of 1 MiB for a recipe")
        return RecipeLayer(source, tomllib.loads(content.decode("utf-8-sig")))


def setting_layer(source: str, name: str, value: Any) -> RecipeLayer:
    """One setting, by its dotted name."""
    for key in reversed(name.split(".")):
        value = {key: value}
    return RecipeLayer(source, value, is_option=True)


def assignment_layer(assignment: str) -> RecipeLayer:
    """`section.name=VALUE`. A shell strips quotes, so a value that is not TOML is text."""
    name, equals, text = (part.strip() for part in assignment.partition("="))
    source = f"{setting('set')} {assignment}"
    if not equals:
        raise InputError(f"{source}: write it as SECTION.NAME=VALUE")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = text
    return setting_layer(source, name, value)


def default_layers(
    chosen: Sequence[RecipeLayer], dataset: str, *, cuda: bool, start: str | None
) -> list[RecipeLayer]:
    """What lies under the user's choices: nothing, if they name a complete recipe.

    `start` is the architecture of the weights to fine-tune.
    """
    if any(layer.source in _COMPLETE for layer in chosen):
        return []
    asked = dict(entry for layer in chosen for entry in dotted(layer.table))
    teacher = asked.get("teacher.name")
    if start == "guided" and asked.get("network.alone_share") == 1 and teacher != "truth":
        return [read_layer("alone")]
    wants_brightflow = teacher == "none" or any(layer.is_built_in for layer in chosen)
    if wants_brightflow or (cuda and start not in _LIGHT):
        names = [_PAPER.get(dataset, "sintel") if cuda else "cpu"] + ["finetune"] * bool(start)
    elif start:
        names = ["adapt"] if start in _LIGHT else ["adapt", "cautious"]
    else:
        names = ["cpu", "taught"]
    return list(map(read_layer, names + ["supervised"] * (teacher == "truth")))


def in_order(chosen: Sequence[RecipeLayer]) -> list[RecipeLayer]:
    """The user's layers as they apply. No option may undo another, or have its steps scaled."""
    options = [layer for layer in chosen if layer.is_option]
    given: dict[str, tuple[Any, str]] = {}
    for layer in options:
        for name, value in dotted(layer.table):
            earlier, source = given.setdefault(name, (value, layer.source))
            if source != layer.source and earlier != value:
                raise InputError(f"{source} and {layer.source} both set {name}; give it once")
    options.sort(key=lambda layer: "schedule.steps" not in dict(dotted(layer.table)))
    return [layer for layer in chosen if not layer.is_option] + options


def compose(layers: Iterable[RecipeLayer], base: Recipe | None = None) -> Recipe:
    """Apply layers in order. One that sets `schedule.steps` scales the schedule beneath it."""
    recipe = base or Recipe()
    for layer in layers:
        with naming(layer.source):
            recipe = changed(recipe, layer.table)
    recipe.check()
    return recipe


def dotted(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each setting of a table, under its dotted name."""
    for name, value in table.items():
        if isinstance(value, dict):
            yield from dotted(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
