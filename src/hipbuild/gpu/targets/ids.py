"""Target ids as people type them, such as gfx90a:xnack+."""

import re

from hipbuild.base.errors import InputError
from hipbuild.gpu.targets.catalog import processors
from hipbuild.gpu.targets.target import Target

_PROCESSOR = re.compile(r"gfx([6-9]|1\d)(\d[0-9a-f](-strict)?|(-\d)?-generic)", re.ASCII)
_FEATURE = re.compile(r"(sramecc|xnack)([+-])")


def parse_id(word: str) -> Target | None:
    """Return the target whose id a word is, or None. Raise if only its features are wrong."""
    processor, *suffixes = re.sub(r"_(sramecc|xnack)-o(n|ff)", _feature_suffix, word).split(":")
    if not _PROCESSOR.fullmatch(processor):
        return None
    known = processors().get(processor)
    allowed = known.features if known else ("sramecc", "xnack")
    features: dict[str, bool] = {}
    for suffix in suffixes:
        feature = _FEATURE.fullmatch(suffix)
        if not feature or feature[1] not in allowed or feature[1] in features:
            raise _wrong_feature(word, processor, suffix, allowed)
        features[feature[1]] = feature[2] == "+"
    return Target(processor, tuple(sorted(features.items())))


def _feature_suffix(folder_spelling: re.Match[str]) -> str:
    return f":{folder_spelling[1]}{'+' if folder_spelling[2] == 'n' else '-'}"


def _wrong_feature(word: str, processor: str, suffix: str, allowed: tuple[str, ...]) -> InputError:
    name = suffix.rstrip("+-")
    hint = f"write {processor}"
    if name in ("sramecc", "xnack") and name not in allowed:
        hint = f"{processor} has no {name}; {hint}"
    if allowed:
        hint += ", which may take " + " and ".join(f":{each}+ or :{each}-" for each in allowed)
    message = f"{word} is not a GPU target: {processor} cannot take :{suffix} here"
    return InputError("bad-target", message, hint=hint)
