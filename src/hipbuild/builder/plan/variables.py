"""Select the user's environment variables that are passed to a build."""

import os

from hipbuild.base.errors import InputError
from hipbuild.base.redaction import looks_secret
from hipbuild.base.settings.model import Settings
from hipbuild.recipe.options import check_secret, check_text


def passed_variables(settings: Settings) -> dict[str, str]:
    """Return the user's environment variables that the settings pass on to a build.

    Raises if a value looks like a secret but is not declared as one.
    """
    names = sorted({*settings.pass_env, *settings.secret_env, *settings.plain_env})
    variables = {name: os.environ[name] for name in names if name in os.environ}
    for name, value in variables.items():
        check_text(f"the variable {name}", value, code="bad-setting")
        if name in settings.secret_env and name in settings.plain_env:
            raise InputError(
                "bad-setting",
                f"{name} is in both secret-env and plain-env",
                hint="remove it from one of them",
            )
        if name in settings.secret_env:
            check_secret(f"the variable {name}", value, code="bad-setting")
        elif name not in settings.plain_env and looks_secret(name, value):
            raise InputError(
                "undeclared-secret",
                f"{name} in pass-env looks like a secret, but is not declared as one",
                hint=f'in hipbuild.toml, set secret-env = ["{name}"] to keep its value out of the '
                f'build key and all records, or plain-env = ["{name}"] to include it in the key',
            )
    return variables
