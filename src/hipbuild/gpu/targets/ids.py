"""Parse target ids that users type, such as gfx90a:xnack+."""

import re

from hipbuild.base.errors import InputError
from hipbuild.gpu.targets.catalog import processors
from hipbuild.gpu.targets.target import Target

_PROCESSOR = re.compile(r"gfx([6-9]|1\d)(\d[0-9a-f](-strict)?|(-\d)?-generic)", re.ASCII)
_FEATURE = re.compile(r"(sramecc|xnack)([+-])")


def parse_id(word: str) -> Target | None:
    """Parse a target id such as gfx90a:xnack+, or return None if `word` is not a target id.

    Raise if a feature suffix is invalid.
    """
    processor, *suffixes = re.sub(r"_(sramecc|xnack)-o(n|ff)", _feature_suffix, word).split(":")
    if not _PROCESSOR.fullmatch(processor):
        return None
    known = processors().get(processor)
    allowed = known.features if known else ("sramecc", "xnack")
    features: dict[str, bool] = {}
    for suffix in suffixes:
        feature = _FEATURE.fullmatch(suffix)
        if not feature or feature[1] not in allowed or feature[1] in features:
            raise _feature_error(word, processor, suffix, allowed)
        features[feature[1]] = feature[2] == "+"
    return Target(processor, tuple(sorted(features.items())))


def _feature_suffix(match: re.Match[str]) -> str:
    return f":{match[1]}{'+' if match[2] == 'n' else '-'}"


def _feature_error(word: str, processor: str, suffix: str, allowed: tuple[str, ...]) -> InputError:
    name = suffix.rstrip("+-")
    hint = f"use {processor}"
    if name in ("sramecc", "xnack") and name not in allowed:
        hint = f"{processor} does not support {name}; {hint}"
    if allowed:
        hint += ", optionally with " + " and ".join(f":{item}+ or :{item}-" for item in allowed)
    message = f"{word} is not a GPU target: invalid or repeated feature :{suffix}"
    return InputError("bad-target", message, hint=hint)
