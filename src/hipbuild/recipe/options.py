"""A recipe's options, with the values from `-o NAME=VALUE`."""

import re
from collections.abc import Mapping

from hipbuild.base.errors import InputError, suggest
from hipbuild.base.redaction import HIDDEN, SHORTEST_SECRET, hide, looks_secret
from hipbuild.base.settings.forms import BOOLEANS
from hipbuild.recipe.model import Option, OptionValue, Recipe


def choose_options(recipe: Recipe, given: Mapping[str, OptionValue]) -> dict[str, OptionValue]:
    """Return the value of each option. Those of secret options are hidden from now on."""
    chosen = {name: option.default for name, option in recipe.options.items()}
    for name, value in given.items():
        if name not in recipe.options:
            raise InputError(
                "bad-option",
                f"{recipe.name} has no option {name}",
                hint=suggest(name, recipe.options),
            )
        check_text(f"the option {name}", str(value), code="bad-option")
        chosen[name] = _typed(name, recipe.options[name], str(value))
    for name, option in recipe.options.items():
        if option.secret:
            check_secret(f"the option {name}", str(chosen[name]), code="bad-option")
        elif may_be_secret(name, option, chosen[name]) and chosen[name] != option.default:
            raise InputError(
                "undeclared-secret",
                f"the option {name} is named like a secret, and its recipe does not say if it is",
                hint=f"in the recipe, set options.{name}.secret = true to keep its value out of "
                "the build key and of all records, or to false to have it counted and published",
            )
    return chosen


def may_be_secret(name: str, option: Option, value: OptionValue) -> bool:
    """Tell whether an option looks like a secret, and is not declared either way."""
    is_open = option.secret is None and not option.choices
    return is_open and isinstance(value, str) and looks_secret(name, value)


def without_secrets(recipe: Recipe, options: Mapping[str, OptionValue]) -> dict[str, OptionValue]:
    """Return `options`, with the secret ones telling only whether they are set."""
    return {
        name: HIDDEN if recipe.options[name].secret and value else value
        for name, value in options.items()
    }


def check_text(what: str, text: str, *, code: str) -> None:
    """Refuse a value that no record, or no variable, could hold."""
    if re.search("[\0\ud800-\udfff]", text):
        raise InputError(
            code,
            f"{what} is not UTF-8 text, or holds a NUL",
            hint="give it as UTF-8; `iconv -f latin1 -t utf-8` converts Latin-1",
        )


def check_secret(what: str, secret: str, *, code: str) -> None:
    """Hide a declared secret from now on. One that is too short to be found in text is refused."""
    hide(secret)
    if secret and len(secret.strip()) < SHORTEST_SECRET:
        raise InputError(
            code,
            f"{what} is a secret of fewer than {SHORTEST_SECRET} characters, "
            "which could not be told from other text in a log",
            hint="give it a longer value, or declare that it is no secret",
        )


def _typed(name: str, option: Option, text: str) -> OptionValue:
    value: OptionValue | None = text
    if isinstance(option.default, bool):
        value, expected = BOOLEANS.get(text.lower()), "true or false"
    elif isinstance(option.default, int):
        value, expected = int(text) if text.removeprefix("-").isdecimal() else None, "a number"
    if option.choices:
        value = value if value in option.choices else None
        expected = f"one of {', '.join(map(str, option.choices))}"
    if value is None:
        raise InputError(
            "bad-option",
            f"option {name} cannot be {text!r}",
            hint=f"give {expected}. {option.help}".rstrip(". "),
        )
    return value
