"""The recipe format as a JSON Schema, for editors."""

from typing import Any

import msgspec

from hipbuild.recipe.model import Recipe


def json_schema() -> dict[str, Any]:
    """Return the JSON Schema of a recipe file."""
    encoded = msgspec.json.encode(msgspec.json.schema(Recipe)["$defs"])
    # Editors use JavaScript's regular expressions, which have no \Z.
    models = msgspec.json.decode(encoded.replace(rb"\\Z", b"$"))
    for name, model in models.items():
        if name != "Condition":  # The other docstrings are for readers of the code.
            model.pop("description", None)
    top = models.pop("Recipe")
    # A recipe that extends another states only what it changes.
    inherited = ("Verify", "Option")
    needed = {name: {"required": models[name].pop("required")} for name in inherited}
    complete = {"verify": needed["Verify"], "options": {"additionalProperties": needed["Option"]}}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        **top,
        "title": "A hipbuild recipe",
        "required": ["schema"],
        "if": {"required": ["extends"]},
        "else": {"required": top["required"], "properties": complete},
        "$defs": models,
    }
