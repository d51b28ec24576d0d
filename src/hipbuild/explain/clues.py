"""What follows from the target or the library that a line names."""

from collections.abc import Iterator, Mapping

from hipbuild.base.errors import InputError
from hipbuild.binaries.needs import Needs, belongs_to
from hipbuild.gfx.catalog import describe, is_integrated, is_listed
from hipbuild.gfx.compatibility import sibling_of
from hipbuild.gfx.parse import parse_targets, suggest_target
from hipbuild.gfx.target import Target, names_of


def with_clues(values: Mapping[str, str]) -> dict[str, str]:
    clues = dict(values)
    if "target" in values:
        clues.update(_of_target(values["target"]))
    if "library" in values:
        clues.update(_of_library(values["library"]))
    if "asked" in values:
        clues.update(_of_refused(values["asked"]))
    return clues


def _of_refused(asked: str) -> Iterator[tuple[str, str]]:
    try:
        targets = parse_targets([asked])
    except InputError as error:
        yield "correction", error.hint
        return
    if len(targets) > 1:
        yield "several", names_of(targets)
    elif targets and is_listed(targets[0].processor):
        yield "new_gpu", describe(asked)
    else:
        yield "guess", suggest_target(asked)


def _of_target(name: str) -> Iterator[tuple[str, str]]:
    yield "gpu", describe(name)
    if is_integrated(name):
        yield "integrated", name
    if sibling := sibling_of(Target(name)):
        yield from (("sibling", str(sibling.target)), ("override", sibling.setting))


def _of_library(name: str) -> Iterator[tuple[str, str]]:
    for major in Needs(libraries=(name,)).hip_majors:
        yield "hip_major", str(major)
    if belongs_to("rocm", name):
        yield "rocm_library", name
    elif belongs_to("other-gpus", name):
        yield "foreign_library", name
    elif belongs_to("torch", name):
        yield "torch_library", name
