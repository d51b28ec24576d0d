"""Parse the targets that users specify: target ids or GPU names, with any separator."""

import itertools
import re
from collections.abc import Iterable, Sequence

from hipbuild.base.errors import InputError
from hipbuild.gpu.targets.catalog import processor_of_product
from hipbuild.gpu.targets.ids import parse_id
from hipbuild.gpu.targets.target import Target


def parse_targets(texts: str | Iterable[str]) -> tuple[Target, ...]:
    """Parse target ids and GPU names, such as "gfx90a,MI300X", into distinct targets, in order."""
    all_texts = [texts] if isinstance(texts, str) else texts
    return tuple(dict.fromkeys(target for text in all_texts for target in _targets_in(text)))


def check_can_share_a_file(targets: Sequence[Target]) -> None:
    """Raise if clang cannot put the code for all of `targets` in one binary.

    Targets for the same architecture must specify the same features. For example, gfx90a:xnack+ can
    be combined with gfx90a:xnack-, but not with plain gfx90a.
    """
    for first, second in itertools.combinations(targets, 2):
        same_features = dict(first.features).keys() == dict(second.features).keys()
        if first.processor == second.processor and not same_features:
            raise InputError(
                "bad-target",
                f"{first} and {second} cannot be in one artifact",
                hint="specify the same features for both, or build without --fat",
            )


def _targets_in(text: str) -> list[Target]:
    # Handle the common cases without the table of names, which takes some milliseconds to load.
    if processor := processor_of_product(text):
        return [Target(processor)]
    words = re.findall(r"[^\s,;]+", text.lower())
    targets = [target for target in map(parse_id, words) if target]
    if len(targets) == len(words):
        return targets
    from hipbuild.gpu.targets.description import targets_described_in

    return targets_described_in(text)
