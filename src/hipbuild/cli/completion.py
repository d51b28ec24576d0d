"""What a shell offers for an argument."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from hipbuild.base.errors import HipbuildError

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem


class _Path(click.Path):
    """A path that only must not be empty. Each command has better words for a wrong one."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return value or self.fail("it is empty", param, ctx)


PATH = _Path()


def _completing(
    names: Callable[[], Iterable[str]], context: click.Context, what: click.Parameter, start: str
) -> "list[str] | list[CompletionItem]":
    """Return the names that begin with `start`, or else files."""
    with suppress(HipbuildError, OSError):
        if fitting := sorted({n for n in names() if n.lower().startswith(start.lower())}):
            return fitting
    return PATH.shell_complete(context, what, start)


def _recipe_names() -> Iterable[str]:
    from hipbuild.base.settings.load import load_settings
    from hipbuild.recipe.lookup import recipe_paths

    return (path.stem for path in recipe_paths(load_settings().recipe_dirs))


def _published_names() -> Iterable[str]:
    from hipbuild.base.settings.load import load_settings
    from hipbuild.wheelhouse.store import WheelhouseFolder

    return WheelhouseFolder.open(load_settings().wheelhouse).projects()


def _target_names() -> Iterable[str]:
    from hipbuild.gpu.targets.catalog import known_processors
    from hipbuild.gpu.targets.names import known_models

    return [*known_processors(), *(name for name in known_models() if " " not in name)]


def _component_names() -> Iterable[str]:
    from hipbuild.rocm.toolchain.inventory import component_names

    return ["all", *component_names()]


recipes = partial(_completing, _recipe_names)
published = partial(_completing, _published_names)
targets = partial(_completing, _target_names)
components = partial(_completing, _component_names)
