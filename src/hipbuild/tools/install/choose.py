"""Which archive of the wheelhouse serves a GPU."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from hipbuild.base.errors import InputError, MissingError
from hipbuild.base.network.indexes import session_factory
from hipbuild.base.settings.model import Settings
from hipbuild.gpu.targets.compatibility import Sibling, code_for, sibling_of
from hipbuild.gpu.targets.target import Target, names_of
from hipbuild.recipe.lookup import parse_specifier, split_version
from hipbuild.wheelhouse.index import withdrawn_error
from hipbuild.wheelhouse.manifest import Manifest
from hipbuild.wheelhouse.reader import Reader, check_kind, open_reader, project_named
from hipbuild.wheelhouse.status import StoredBuild, by_index, current_in, release_order, target_of
from hipbuild.wheelhouse.store import WheelhouseFolder


@dataclass(frozen=True)
class Chosen:
    """An archive, and the target for which it would be installed."""

    reader: Reader
    build: StoredBuild
    target: Target
    sibling: Sibling | None = None
    """Set where the GPU must pass for another."""

    @cached_property
    def manifest(self) -> Manifest:
        """The archive's manifest."""
        return self.reader.manifest(self.build.file)


def choose_archives(asked: str, gpus: Sequence[Target], settings: Settings) -> list[Chosen]:
    """Return the archives that serve `gpus`, a GPU's own before its sibling's, or raise."""
    if asked.endswith(".tar.zst") or ("/" in asked and not asked.lower().endswith(".toml")):
        return _by_path(Path(asked), gpus, settings.wheelhouse)
    reader = open_reader(settings.wheelhouse, session_factory(settings))
    name, specifier = split_version(asked)
    allowed = parse_specifier(specifier)
    project = project_named(name, "binary", reader, settings.recipe_dirs, settings.arch)
    builds = [b for b in reader.builds_of(project) if not specifier or b.version in allowed]
    if not gpus:
        raise InputError(
            "no-target",
            "no target was given, and this machine shows no AMD GPU",
            hint="name the GPU that will run it: --arch gfx1100, or --arch 'RX 7900 XTX'",
        )
    # The newest ROCm first, since that is the likeliest to be at hand.
    indexes = sorted(by_index(builds), key=release_order, reverse=True)
    offered = [(target_of(i), build) for i in indexes for build in current_in(i, builds).values()]
    chosen = [
        Chosen(reader, build, target, sibling)
        for code, sibling in _fitting(gpus, {target for target, _ in offered})
        for target, build in offered
        if target == code
    ]
    if not chosen:
        reasons: list[str] = []
        for build in builds:
            obstacles = filter(None, map(build.listing.obstacle, build.listing.places))
            reasons += dict.fromkeys(f"{build.file}: {reason}" for _, reason in obstacles)
        raise MissingError(
            "no-fitting-artifact",
            f"the wheelhouse has no current {asked} for {names_of(gpus)}; "
            f"it has one for {names_of(target for target, _ in offered)}",
            detail="\n".join(reasons),
            hint=f"build it: hipbuild binary {shlex.quote(asked)} --arch {gpus[0]}",
        )
    return chosen


def _fitting(gpus: Sequence[Target], held: set[Target]) -> Iterator[tuple[Target, Sibling | None]]:
    for gpu in gpus:
        yield from ((code, None) for code in code_for(gpu, held))
    for sibling in filter(None, map(sibling_of, gpus)):
        yield from ((code, sibling) for code in code_for(sibling.target, held))


def _by_path(path: Path, gpus: Sequence[Target], wheelhouse: Path | str) -> list[Chosen]:
    house = WheelhouseFolder.holding(path) or WheelhouseFolder.open(wheelhouse)
    manifest = house.manifest_of(path.resolve().name) if path.is_file() else None
    if not manifest:
        raise InputError(
            "unknown-artifact",
            f"{path} is no file of a wheelhouse, so its hash is not known",
            hint="name one that `hipbuild index list` shows, or its wheelhouse with --wheelhouse",
        )
    check_kind(manifest.name, manifest.kind, "binary")
    house.check_intact(manifest, path)
    held = set(house.targets_of(manifest))
    fitting = list(_fitting(gpus or sorted(held), held))
    if not fitting:
        raise InputError(
            "no-fitting-artifact",
            f"{path.name} is for {names_of(held)}, not {names_of(gpus)}",
            hint="if it is for other machines, name their GPU with --arch",
        )
    withdrawn = house.listing_of(manifest.file).withdrawn
    barred = set(map(target_of, withdrawn))
    reader, build = house, house.build(manifest.file)
    if sound := [Chosen(reader, build, t, sibling) for t, sibling in fitting if t not in barred]:
        return sound
    raise withdrawn_error(house, manifest, withdrawn)
