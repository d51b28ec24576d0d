"""Choose which of a wheelhouse's program archives (.tar.zst) to install for a GPU."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from hipbuild.base.errors import InputError, MissingError
from hipbuild.base.network.indexes import session_factory
from hipbuild.base.settings.model import Settings
from hipbuild.gpu.targets.compatibility import Sibling, code_for, sibling_of
from hipbuild.gpu.targets.target import Target, format_targets
from hipbuild.recipe.lookup import parse_specifier, recipe_named, split_version
from hipbuild.recipe.origin import find_argument, placeholder_for
from hipbuild.wheelhouse.index import withdrawn_error
from hipbuild.wheelhouse.manifest import Manifest
from hipbuild.wheelhouse.reader import Reader, check_kind, open_reader, project_named
from hipbuild.wheelhouse.status import StoredBuild, by_index, current_in, release_order, target_of
from hipbuild.wheelhouse.store import LocalWheelhouse


@dataclass(frozen=True)
class Chosen:
    """A program archive that can be installed, and the GPU target whose code would be used."""

    reader: Reader
    build: StoredBuild
    target: Target
    sibling: Sibling | None = None
    """The similar GPU to set in HSA_OVERRIDE_GFX_VERSION, if the archive needs an override."""

    @cached_property
    def manifest(self) -> Manifest:
        """The archive's manifest."""
        return self.reader.manifest(self.build.file)


def choose_archives(requested: str, gpus: Sequence[Target], settings: Settings) -> list[Chosen]:
    """Return the program archives that can run on `gpus`, best first. Raise if there are none.

    `requested` is a name with an optional version, or the path of an archive. Builds for the GPU
    itself come before builds for a similar GPU, which need HSA_OVERRIDE_GFX_VERSION.
    """
    is_recipe = requested.lower().endswith(".toml")
    if requested.endswith(".tar.zst") or ("/" in requested and not is_recipe):
        return _by_path(Path(requested), gpus, settings.wheelhouse)
    reader = open_reader(settings.wheelhouse, session_factory(settings))
    name, specifier = split_version(requested)
    allowed = parse_specifier(specifier)
    project = project_named(name, "binary", reader, settings.recipe_dirs, settings.arch)
    builds = [b for b in reader.builds_of(project) if not specifier or b.version in allowed]
    if not gpus:
        raise InputError(
            "no-target",
            "no target was given, and no AMD GPU was detected",
            hint="specify the target GPU: --arch gfx1100, or --arch 'RX 7900 XTX'",
        )
    # Prefer the newest ROCm, which is the most likely to be available.
    indexes = sorted(by_index(builds), key=release_order, reverse=True)
    offered = [(target_of(i), build) for i in indexes for build in current_in(i, builds).values()]
    offered_targets = {target for target, _ in offered}
    chosen = [
        Chosen(reader, build, target, sibling)
        for code, sibling in _compatible_targets(gpus, offered_targets)
        for target, build in offered
        if target == code
    ]
    if not chosen:
        reasons: list[str] = []
        for build in builds:
            obstacles = filter(None, map(build.listing.obstacle, build.listing.places))
            reasons += dict.fromkeys(f"{build.file}: {reason}" for _, reason in obstacles)
        argument = requested
        if not (is_recipe or recipe_named(name, settings.recipe_dirs)):
            argument = find_argument(project, settings) or placeholder_for(project)
        raise MissingError(
            "no-fitting-artifact",
            f"the wheelhouse has no current build of {requested} for {format_targets(gpus)} "
            f"(available: {format_targets(offered_targets) if offered else 'none'})",
            detail="\n".join(reasons),
            hint=f"build it: hipbuild binary {shlex.quote(argument)} --arch {gpus[0]}",
        )
    return chosen


def _compatible_targets(
    gpus: Sequence[Target], available: set[Target]
) -> Iterator[tuple[Target, Sibling | None]]:
    for gpu in gpus:
        yield from ((code, None) for code in code_for(gpu, available))
    for sibling in filter(None, map(sibling_of, gpus)):
        yield from ((code, sibling) for code in code_for(sibling.target, available))


def _by_path(path: Path, gpus: Sequence[Target], wheelhouse: Path | str) -> list[Chosen]:
    store = LocalWheelhouse.containing(path) or LocalWheelhouse.open(wheelhouse)
    manifest = store.manifest_of(path.resolve().name) if path.is_file() else None
    if not manifest:
        raise InputError(
            "unknown-artifact",
            f"{path} is not in a wheelhouse, so its hash cannot be verified",
            hint="specify a file that `hipbuild index list` shows, "
            "or specify the file's wheelhouse with --wheelhouse",
        )
    check_kind(manifest.name, manifest.kind, "binary")
    store.check_intact(manifest, path)
    available = set(store.targets_of(manifest))
    compatible = list(_compatible_targets(gpus or sorted(available), available))
    if not compatible:
        raise InputError(
            "no-fitting-artifact",
            f"{path.name} was built for {format_targets(available)}, "
            f"not for {format_targets(gpus)}",
            hint="to install it for other machines, specify their GPU with --arch",
        )
    withdrawn = store.listing_of(manifest.file).withdrawn
    withdrawn_targets = set(map(target_of, withdrawn))
    usable = [(t, sibling) for t, sibling in compatible if t not in withdrawn_targets]
    if not usable:
        raise withdrawn_error(store, manifest, withdrawn)
    build = store.build(manifest.file)
    return [Chosen(store, build, target, sibling) for target, sibling in usable]
