"""A recipe's options, with the values from `-o NAME=VALUE`."""

from collections.abc import Mapping

from hipbuild.config import BOOLEANS
from hipbuild.errors import InputError, suggest
from hipbuild.recipe.model import Option, OptionValue, Recipe


def choose_options(recipe: Recipe, given: Mapping[str, OptionValue]) -> dict[str, OptionValue]:
    chosen = {name: option.default for name, option in recipe.options.items()}
    for name, value in given.items():
        if name not in recipe.options:
            raise InputError(
                "bad-option",
                f"{recipe.name} has no option {name}",
                hint=suggest(name, recipe.options),
            )
        chosen[name] = _typed(name, recipe.options[name], str(value))
    return chosen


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
