"""The recipe format as a JSON Schema, for editors."""

from typing import Any

import msgspec

from hipbuild.recipe.model import Recipe


def json_schema() -> dict[str, Any]:
    models = _portable(msgspec.json.schema(Recipe)["$defs"])
    for model in models.values():
        model["additionalProperties"] = False
    top = models.pop("Recipe")
    # A recipe that extends another states only what it changes.
    inherited = ("Verify", "Option")
    needed = {name: {"required": models[name].pop("required")} for name in inherited}
    whole = {"verify": needed["Verify"], "options": {"additionalProperties": needed["Option"]}}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        **top,
        "title": "A hipbuild recipe",
        "required": ["schema"],
        "if": {"required": ["extends"]},
        "else": {"required": top["required"], "properties": whole},
        "$defs": models,
    }


def _portable(value: Any) -> Any:
    """Editors use JavaScript's regular expressions, which have no \\Z."""
    if isinstance(value, dict):
        return {key: _portable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_portable, value))
    return value.replace(r"\Z", "$") if isinstance(value, str) else value
