from pathlib import Path

import pytest

HEAD = 'schema = 1\nname = "My.Tool"\nkind = "binary"\n[source]\npath = "tool"\n'
CMAKE = '[cmake]\ndefine = { TOOL_USE_HIP = true, TOOL_GPU_ARCHS = "{targets}" }\n'


@pytest.fixture
def tool_recipe(tool):
    def write(steps=CMAKE, more=""):
        path = Path("tool.toml")
        path.write_text(f'{HEAD}[verify]\ndevice-code = ["*"]\n{steps}\n{more}')
        return path

    return write


@pytest.fixture
def scripted(tmp_path):
    """A binary with no compiler: make runs these commands."""

    def write(commands, tables=""):
        Path("project").mkdir(exist_ok=True)
        Path("project/Makefile").write_text(
            f"export TEXT\nall:\n\t{commands}\nlast:\n\ttest -d $(P)\n"
        )
        Path("s.toml").write_text(
            'schema = 1\nname = "s"\nkind = "binary"\nsource.path = "project"\n'
            'verify.device-code = "none"\noptions.text.default = ""\n'
            '[make]\ngoals = ["all", "last"]\n'
            'variables = { P = "{prefix}", TEXT = "{option.text}" }\n'
            f"{tables}"
        )
        return "s.toml"

    return write
