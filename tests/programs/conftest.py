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
