"""The builds that `index prune --keep-locked` keeps."""

from collections.abc import Callable, Sequence
from pathlib import Path

from hipbuild.base.errors import InputError
from hipbuild.base.toml import read_toml
from hipbuild.matrix.lock import pinned_by
from hipbuild.projects.pins import Pin, is_toml_lock, pins_in, pins_in_text
from hipbuild.wheelhouse.status import StoredBuild
from hipbuild.wheelhouse.store import WheelhouseFolder


def pinned_in(locks: Sequence[Path], house: WheelhouseFolder) -> Callable[[StoredBuild], bool]:
    """Read the locks, and return what tells whether one of them pins a build.

    hipbuild's own lock pins sources, so it keeps every build of those, and its build requirements.
    """
    pins: dict[str, list[Pin]] = {}
    sources: set[tuple[str, str]] = set()
    for lock in locks:
        if is_toml_lock(lock) and "schema" in read_toml(lock, code="bad-lock"):
            of_lock, requirements = pinned_by(lock)
            sources |= of_lock
            found = list(pins_in_text("\n".join(requirements)))
        elif not (found := pins_in(lock)):
            raise InputError(
                "bad-lock",
                f"{lock} pins no exact version, so it would keep nothing",
                hint="name a uv.lock, a pylock.toml, pinned requirements or a hipbuild.lock",
            )
        for pin in found:
            pins.setdefault(pin.name, []).append(pin)
    recipes = {recipe for recipe, _ in sources}

    def is_pinned(build: StoredBuild) -> bool:
        if any(pin.admits(build) for pin in pins.get(build.name, ())):
            return True
        if build.recipe not in recipes:
            return False
        return (build.recipe, house.manifest(build.name, build.file).inputs.source) in sources

    return is_pinned
