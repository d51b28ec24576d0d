"""The entry point for `wheel`, `binary`, `build`, `fetch` and the Python API."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from hipbuild.base.errors import InputError
from hipbuild.base.settings.flags import SettingFlags
from hipbuild.base.settings.load import load_settings
from hipbuild.builder.job import RunOptions
from hipbuild.builder.matrix.expand import Shard, specs_of, specs_of_matrix
from hipbuild.builder.matrix.run import run_builds
from hipbuild.builder.report import Report
from hipbuild.recipe.model import Kind, OptionValue

if TYPE_CHECKING:
    from typing_extensions import Unpack


def run_request(
    report: Report,
    recipes: Sequence[str | Path],
    *,
    kind: Kind | None = None,
    only_fetch: bool = False,
    shard: Shard | None = None,
    fat: bool = False,
    ref: str | None = None,
    source: str | Path | None = None,
    options: Mapping[str, OptionValue] | None = None,
    torch: str | None = None,
    locked: bool = False,
    update: bool = False,
    require_gpu: bool = False,
    slurm: bool = False,
    dry_run: bool = False,
    **setting_flags: "Unpack[SettingFlags]",
) -> None:
    """Build `recipes`, or the project's matrix if there are none.

    The keyword arguments correspond to the command-line flags.
    """
    settings = load_settings(**setting_flags)
    if locked and (update or recipes):
        message = "--locked cannot be combined with --update or a RECIPE"
        raise InputError("bad-usage", message, hint="remove one of them")
    how = RunOptions(
        update=update,
        require_gpu=require_gpu,
        slurm=slurm and not (dry_run or only_fetch),
        dry_run=dry_run,
        only_fetch=only_fetch,
        is_on_login_node=slurm and not only_fetch,
    )
    if recipes:
        names = [os.fspath(recipe) for recipe in recipes]
        options = options or {}
        specs = specs_of(
            names,
            settings,
            kind=kind,
            fat=fat,
            ref=ref,
            source=source,
            options=options,
            torch=torch,
            how=how,
        )
        run_builds(specs, how, settings, report)
    elif fat or ref or source or options or torch:
        message = "--ref, --source, --option, --torch and --fat need a RECIPE"
        raise InputError("bad-usage", message, hint="specify one, or set them in hipbuild.toml")
    else:
        shard = shard or Shard()
        specs = specs_of_matrix(settings, how, shard)
        run_builds(specs, how, settings, report, shard=shard, locked=locked)
