"""A recipe's options, with the values from `-o NAME=VALUE`."""

import re
from collections.abc import Mapping

from hipbuild.base.errors import InputError, suggest
from hipbuild.base.redaction import HIDDEN, SHORTEST_SECRET, hide, looks_secret
from hipbuild.base.settings.forms import BOOLEANS
from hipbuild.recipe.model import Option, OptionValue, Recipe


def choose_options(recipe: Recipe, given: Mapping[str, OptionValue]) -> dict[str, OptionValue]:
    """Return the value of each of a recipe's options: from `given`, or else its default.

    Invalid values raise an error, and secret values are registered for redaction.
    """
    chosen = {name: option.default for name, option in recipe.options.items()}
    for name, value in given.items():
        if name not in recipe.options:
            raise InputError(
                "bad-option",
                f"{recipe.name} has no option {name}",
                hint=suggest(name, recipe.options),
            )
        check_text(f"the option {name}", str(value), code="bad-option")
        chosen[name] = _parse_value(name, recipe.options[name], str(value))
    for name, option in recipe.options.items():
        if option.secret:
            check_secret(f"the option {name}", str(chosen[name]), code="bad-option")
        elif may_be_secret(name, option, chosen[name]) and chosen[name] != option.default:
            raise InputError(
                "undeclared-secret",
                f"option {name} looks like a secret, but the recipe does not declare it as one",
                hint=f"in the recipe, set options.{name}.secret = true to keep its value out of "
                "the build key and all records, or to false to include and publish it",
            )
    return chosen


def may_be_secret(name: str, option: Option, value: OptionValue) -> bool:
    """Return whether an option looks like a secret, but the recipe does not say if it is one."""
    is_undeclared = option.secret is None and not option.choices
    return is_undeclared and isinstance(value, str) and looks_secret(name, value)


def without_secrets(recipe: Recipe, options: Mapping[str, OptionValue]) -> dict[str, OptionValue]:
    """Return `options` with every non-empty secret value replaced by "***"."""
    return {
        name: HIDDEN if recipe.options[name].secret and value else value
        for name, value in options.items()
    }


def check_text(what: str, text: str, *, code: str) -> None:
    """Reject a value that cannot be stored in a record or an environment variable."""
    if re.search("[\0\ud800-\udfff]", text):
        raise InputError(
            code,
            f"{what} is not valid UTF-8, or contains a NUL character",
            hint="convert it to UTF-8, for example with: iconv -f latin1 -t utf-8",
        )


def check_secret(what: str, secret: str, *, code: str) -> None:
    """Register a secret for redaction, and reject it if it is too short to redact reliably."""
    hide(secret)
    if secret and len(secret.strip()) < SHORTEST_SECRET:
        raise InputError(
            code,
            f"{what} is a secret of fewer than {SHORTEST_SECRET} characters, "
            "which is too short to redact from logs",
            hint="use a longer value, or declare that it is not a secret",
        )


def _parse_value(name: str, option: Option, text: str) -> OptionValue:
    value: OptionValue | None = text
    if isinstance(option.default, bool):
        value, expected = BOOLEANS.get(text.lower()), "true or false"
    elif isinstance(option.default, int):
        value = int(text) if text.removeprefix("-").isdecimal() else None
        expected = "a number"
    if option.choices:
        value = value if value in option.choices else None
        expected = f"one of {', '.join(map(str, option.choices))}"
    if value is None:
        raise InputError(
            "bad-option",
            f"invalid value {text!r} for option {name}",
            hint=f"expected {expected}. {option.help}".rstrip(". "),
        )
    return value
