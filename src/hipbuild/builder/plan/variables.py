"""The user's variables that a build may see, and which of them are secrets."""

import os

from hipbuild.base.errors import InputError
from hipbuild.base.redaction import looks_secret
from hipbuild.base.settings.model import Settings
from hipbuild.recipe.options import check_secret, check_text


def passed_variables(settings: Settings) -> dict[str, str]:
    """Return the variables that the settings pass to a build, and hide the secrets among them."""
    names = sorted({*settings.pass_env, *settings.secret_env, *settings.plain_env})
    variables = {name: os.environ[name] for name in names if name in os.environ}
    for name, value in variables.items():
        check_text(f"the variable {name}", value, code="bad-setting")
        if name in settings.secret_env and name in settings.plain_env:
            raise InputError(
                "bad-setting",
                f"{name} is in both secret-env and plain-env",
                hint="take it out of one of them",
            )
        if name in settings.secret_env:
            check_secret(f"the variable {name}", value, code="bad-setting")
        elif name not in settings.plain_env and looks_secret(name, value):
            raise InputError(
                "undeclared-secret",
                f"{name}, in pass-env, is named like a secret, and no setting says if it is one",
                hint=f'in hipbuild.toml, set secret-env = ["{name}"] to keep its value out of the '
                f'build key and of all records, or plain-env = ["{name}"] to let its value count',
            )
    return variables
