"""Tab completion for arguments and options."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from hipbuild.base.errors import HipbuildError

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem


class _Path(click.Path):
    """A click path type that only rejects "". The commands validate paths, with better messages."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return value or self.fail("the path is empty", param, ctx)


PATH = _Path()


def _complete(
    names: Callable[[], Iterable[str]],
    context: click.Context,
    parameter: click.Parameter,
    prefix: str,
) -> "list[str] | list[CompletionItem]":
    """Return the tab completions for `prefix`: matching `names()`, or else file names."""
    with suppress(HipbuildError, OSError):
        if matches := sorted({n for n in names() if n.lower().startswith(prefix.lower())}):
            return matches
    return PATH.shell_complete(context, parameter, prefix)


def _recipe_names() -> Iterable[str]:
    from hipbuild.base.settings.load import load_settings
    from hipbuild.recipe.lookup import recipe_paths

    return (path.stem for path in recipe_paths(load_settings().recipe_dirs))


def _published_names() -> Iterable[str]:
    from hipbuild.base.settings.load import load_settings
    from hipbuild.wheelhouse.store import LocalWheelhouse

    return LocalWheelhouse.open(load_settings().wheelhouse).projects()


def _target_names() -> Iterable[str]:
    from hipbuild.gpu.targets.catalog import known_processors
    from hipbuild.gpu.targets.names import known_models

    return [*known_processors(), *(name for name in known_models() if " " not in name)]


def _component_names() -> Iterable[str]:
    from hipbuild.rocm.toolchain.inventory import component_names

    return ["all", *component_names()]


recipes = partial(_complete, _recipe_names)
published = partial(_complete, _published_names)
targets = partial(_complete, _target_names)
components = partial(_complete, _component_names)
