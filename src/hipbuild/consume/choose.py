"""Which archive of the wheelhouse serves a GPU."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from hipbuild.config import Settings
from hipbuild.errors import InputError, MissingError, suggest
from hipbuild.gfx import Sibling, Target, code_for, names_of, sibling_of
from hipbuild.recipe import is_recipe_path, load_recipe
from hipbuild.wheelhouse import Manifest, Wheelhouse, overview, target_of, withdrawn_error


@dataclass(frozen=True)
class Chosen:
    house: Wheelhouse
    manifest: Manifest
    target: Target
    sibling: Sibling | None = None
    """Set where the GPU must pass for another."""


def choose_archives(asked: str, gpus: Sequence[Target], settings: Settings) -> list[Chosen]:
    """Never empty. A GPU's own code comes before its sibling's."""
    if asked.endswith(".tar.zst") or ("/" in asked and not asked.lower().endswith(".toml")):
        return _by_path(Path(asked), gpus, settings)
    house = Wheelhouse.open(settings.wheelhouse)
    name = _project_of(asked, house, settings)
    _refuse_wheel(house.manifests(name)[0])
    if not gpus:
        raise InputError(
            "no-target",
            "no target was given, and this machine shows no AMD GPU",
            hint="name the GPU that will run it: --arch gfx1100, or --arch 'RX 7900 XTX'",
        )
    # The newest ROCm first, since that is the likeliest to be at hand.
    rows = sorted(overview(house, [name], ()), key=lambda row: _release(row.index), reverse=True)
    offered = [(Target.from_id(r.target), r.path.name) for r in rows if r.state == "current"]
    manifests = {manifest.file: manifest for manifest in house.manifests(name)}
    chosen = [
        Chosen(house, manifests[file], target, sibling)
        for code, sibling in _fitting(gpus, {target for target, _ in offered})
        for target, file in offered
        if target == code
    ]
    if not chosen:
        held = ", ".join(dict.fromkeys(f"{r.target} ({r.state})" for r in rows)) or "none"
        raise MissingError(
            "no-fitting-artifact",
            f"the wheelhouse has no current {asked} for {names_of(gpus)}; it has {held}",
            hint=f"build it: hipbuild binary {shlex.quote(asked)} --arch {gpus[0]}",
        )
    return chosen


def _release(index: str) -> list[int]:
    return [
        int(part)
        for part in index.partition("/")[0].removeprefix("rocm").split(".")
        if part.isdecimal()
    ]


def _fitting(gpus: Sequence[Target], held: set[Target]) -> Iterator[tuple[Target, Sibling | None]]:
    for gpu in gpus:
        yield from ((code, None) for code in code_for(gpu, held))
    for sibling in filter(None, map(sibling_of, gpus)):
        yield from ((code, sibling) for code in code_for(sibling.target, held))


def _project_of(asked: str, house: Wheelhouse, settings: Settings) -> str:
    projects = [name for name in house.projects() if house.manifests(name)]
    if canonicalize_name(asked) in projects:
        return canonicalize_name(asked)
    try:
        recipe = load_recipe(asked, settings.recipe_dirs).recipe
    except InputError:
        if is_recipe_path(asked):
            raise
        hint = suggest(asked, projects)
    else:
        if canonicalize_name(recipe.name) in projects:
            return canonicalize_name(recipe.name)
        hint = f"build it first: hipbuild {recipe.kind} {shlex.quote(asked)}"
    raise MissingError("unknown-artifact", f"the wheelhouse {house.root} has no {asked}", hint=hint)


def _by_path(path: Path, gpus: Sequence[Target], settings: Settings) -> list[Chosen]:
    house = Wheelhouse.holding(path) or Wheelhouse.open(settings.wheelhouse)
    if not (path.is_file() and (manifest := house.manifest_of(path.resolve().name))):
        raise InputError(
            "unknown-artifact",
            f"{path} is no file of a wheelhouse, so its hash is not known",
            hint="name one that `hipbuild index list` shows, or its wheelhouse with --wheelhouse",
        )
    _refuse_wheel(manifest)
    house.check_intact(manifest, path)
    held = set(house.targets_of(manifest))
    fitting = list(_fitting(gpus or sorted(held), held))
    if not fitting:
        raise InputError(
            "no-fitting-artifact",
            f"{path.name} is for {names_of(held)}, not {names_of(gpus)}",
            hint="if it is for other machines, name their GPU with --arch",
        )
    withdrawn = house.listing_of(manifest).withdrawn
    barred = set(map(target_of, withdrawn))
    if not (
        sound := [Chosen(house, manifest, t, sibling) for t, sibling in fitting if t not in barred]
    ):
        raise withdrawn_error(house, manifest, withdrawn)
    return sound


def _refuse_wheel(manifest: Manifest) -> None:
    if manifest.kind == "wheel":
        raise InputError(
            "wrong-kind",
            f"{manifest.name} is a wheel, and `install` is for programs",
            hint="install it with pip or uv, from an index of the wheelhouse",
        )
