"""Expand the placeholders `{name}` and `{name:format}` in a recipe's values."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from packaging.version import Version

from hipbuild.base.errors import InputError, suggest
from hipbuild.gpu.targets.target import Target
from hipbuild.recipe.model import OptionValue

# These expand to paths that differ between builds, so their values are not in the build key.
PATH_NAMES = ("build", "prefix", "python", "source")
ROCM_PATH_NAMES = ("clang", "rocm")
RUNTIME_HIP = "runtime-hip"

_TOKEN = re.compile(r"\{\{|\}\}|\{([^{}]*)\}")


def values_for(
    targets: Sequence[Target],
    options: Mapping[str, OptionValue],
    hip: Version | None,
    torch_hip: Version | None,
    rocm: Version | None,
) -> dict[str, str]:
    """Return the values of a build's recipe placeholders, such as `{targets}` and `{hip}`.

    Placeholders for paths, such as `{source}`, are not included.
    """
    ids = [str(target) for target in targets]
    values = {
        "targets": ";".join(ids),
        "targets:space": " ".join(ids),
        "targets:comma": ",".join(ids),
    }
    for name, version in (("hip", hip), (RUNTIME_HIP, torch_hip or hip)):
        if version:
            values |= version_values(name, version.major, version.minor)
    if rocm:
        values["rocm-version"] = f"{rocm.major}.{rocm.minor}.{rocm.micro}"
    return values | {f"option.{name}": _as_text(value) for name, value in options.items()}


def version_values(name: str, major: int, minor: int) -> dict[str, str]:
    """Return the placeholder values for a version in each format.

    For HIP 7.2, `{hip}` is "7.2", and `{hip:digits}` and `{hip:tens}` are both "72".
    """
    return {
        name: f"{major}.{minor}",
        f"{name}:digits": f"{major}{minor}",
        f"{name}:tens": str(major * 10 + minor),
    }


def reads_torch(templates: Iterable[str]) -> bool:
    """Return whether any template uses `{runtime-hip}`, which is torch's HIP version if known."""
    return any(name.startswith(RUNTIME_HIP) for name in names_in(templates))


def as_pattern(template: str, values: Mapping[str, str]) -> str:
    """Expand a template to a glob, in which placeholders without a value match anything."""
    return expand(template, dict.fromkeys(names_in([template]), "*") | dict(values))


def expand_known(template: str, values: Mapping[str, str]) -> str:
    """Fill in the placeholders that have a value. The result is still a template."""

    def value_of(token: re.Match[str]) -> str:
        return re.sub(r"[{}]", r"\g<0>\g<0>", values[token[1]]) if token[1] in values else token[0]

    return _TOKEN.sub(value_of, template)


def _as_text(value: OptionValue) -> str:
    return ("ON" if value else "OFF") if isinstance(value, bool) else str(value)


def names_in(templates: Iterable[str]) -> Iterator[str]:
    """Yield the name of each placeholder in the templates."""
    for template in templates:
        yield from (token[1] for token in _TOKEN.finditer(template) if token[1] is not None)


def expand(template: OptionValue, values: Mapping[str, str]) -> str:
    """Replace each placeholder, in one pass. `{{` and `}}` are literal braces."""

    def value_of(token: re.Match[str]) -> str:
        if token[1] is None:
            return token[0][0]
        if token[1] not in values:
            raise InputError(
                "bad-recipe",
                f"unknown placeholder {token[0]} in {template!r}",
                hint=suggest(token[0], (f"{{{name}}}" for name in values))
                + " (for a literal brace, write {{)",
            )
        return values[token[1]]

    return _TOKEN.sub(value_of, _as_text(template))
