"""`recipe check`: check that a recipe's patches apply to each of its sources, without building."""

import fnmatch
from collections.abc import Iterator
from pathlib import Path

from packaging.version import Version

from hipbuild.base import events
from hipbuild.base.errors import HipbuildError, InputError, MissingError, suggest
from hipbuild.base.settings.model import Settings
from hipbuild.base.wording import format_list, pluralize
from hipbuild.builder.source.chosen import ChosenSource
from hipbuild.builder.source.patch import load_patch
from hipbuild.builder.source.provider import FetchOptions
from hipbuild.builder.source.select import choose_source
from hipbuild.checks.result import Check, Status
from hipbuild.gpu.targets.catalog import known_processors
from hipbuild.gpu.targets.target import Target
from hipbuild.recipe.lookup import RecipeFile
from hipbuild.recipe.model import Condition
from hipbuild.recipe.options import choose_options
from hipbuild.recipe.resolve import Conditions, Resolved, hip_satisfies, resolve
from hipbuild.recipe.scripts import load_scripts
from hipbuild.rocm.toolchain.inventory import candidates_for, component_names

_HIP_VERSIONS = [Version(f"{major}.{minor}") for major in (7, 6, 5, 8, 9) for minor in range(20)]


def check_recipe(
    file: RecipeFile, settings: Settings, *, ref: str | None, local: Path | None
) -> Iterator[Check | HipbuildError]:
    """Validate a recipe, and try its patches on each source version. Yield the check results.

    If a source cannot be fetched or patched, yield a check result and then the error, and continue.
    An error in the recipe's own files is raised instead.
    """
    recipe = file.recipe
    for script in load_scripts(file, recipe.check):
        _check_syntax(script.name, script.text, file)
    for patch in recipe.patch:
        load_patch(file.locate(patch.file), patch.sha256)
    _check_components(file, settings)
    yield Check("format", "passed", "its keys, placeholders and files are valid")
    unapplied = {patch.file for patch in recipe.patch}
    for version in [ref] if ref or local else [None, *recipe.versions]:
        source = choose_source(file, FetchOptions.of(settings), ref=version, local=local)
        _check_subdirectory(source, settings)
        if not recipe.patch:
            continue
        try:
            applied = _try_source(file, source, settings)
        except HipbuildError as error:
            status: Status = "not-run" if isinstance(error, MissingError) else "failed"
            yield Check("patches", status, f"{source.provider}: {error.message}")
            yield error
            unapplied.clear()
        else:
            unapplied -= applied
            count = pluralize(len(applied), "patch", "patches")
            yield Check("patches", "passed", f"{source.provider}: {count} applied")
    if unapplied:
        names = format_list(sorted(unapplied))
        yield Check("patches", "not-run", f"the condition of {names} was never true")


def _check_syntax(name: str, text: str, file: RecipeFile) -> None:
    try:
        compile(text, name, "exec")
    except (SyntaxError, ValueError) as error:
        raise InputError(
            "bad-recipe",
            f"{file.path}: the script of the check {name} is not valid Python: {error}",
            hint="fix the syntax error",
        ) from error


def _check_components(file: RecipeFile, settings: Settings) -> None:
    # The managed ROCm does not have every component, so also accept those of other installations.
    known = component_names()
    for name in (name for part in file.recipe.parts for name in part.requires.components):
        if name not in known and all(
            c.unavailable_components([name]) for c in candidates_for(settings, None)
        ):
            raise InputError(
                "bad-recipe",
                f"{file.path}: requires.components lists {name}, which no available ROCm provides",
                hint=f"{suggest(name, known)} (or set HIPBUILD_ROCM to a ROCm that provides it)",
            )


def _check_subdirectory(source: ChosenSource, settings: Settings) -> None:
    if source.subdirectory and source.origin in ("path", "git"):  # Not worth a download.
        with settings.temporary_directory() as temporary:
            source.provider.copy_to(temporary / "source")
            source.project_in(temporary / "source")


def _try_source(file: RecipeFile, source: ChosenSource, settings: Settings) -> set[str]:
    """Try each combination of patches that a build can select on a copy of `source`.

    Return the file names of the patches that were applied.
    """
    conditions = [Condition(), *(patch.when for patch in file.recipe.patch)]
    combinations: dict[tuple[str, ...], Resolved] = {}
    for when in conditions:
        resolved = resolve(file.recipe, _conditions_matching(when, file, source))
        combinations.setdefault(tuple(patch.file for patch in resolved.patches), resolved)
    for names, resolved in combinations.items():
        if names:
            patches = [load_patch(file.locate(p.file), p.sha256) for p in resolved.patches]
            with (
                events.task(f"patching {source.provider}"),
                settings.temporary_directory() as temporary,
            ):
                source.prepare(temporary / "source", resolved, patches)
    return {name for names in combinations for name in names}


def _conditions_matching(when: Condition, file: RecipeFile, source: ChosenSource) -> Conditions:
    """Return a target, options and HIP version chosen to satisfy a patch's `when` condition.

    The result may not satisfy it, for example if `when` is for another version of the source.
    """
    written = (when.target,) if isinstance(when.target, str) else when.target
    patterns = [pattern.lower() for pattern in written]
    names = [name for pattern in patterns for name in fnmatch.filter(known_processors(), pattern)]
    return Conditions(
        targets=(Target.from_id([*names, *patterns, "gfx90a"][0]),),
        options=choose_options(file.recipe, when.option),
        hip=next((hip for hip in _HIP_VERSIONS if hip_satisfies(hip, when.hip)), None),
        version=source.version,
    )
