"""Build a wheel in a terminal, and draw what hipbuild printed as docs/run.svg."""

import io
import os
import pty
import re
import shlex
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from rich.console import Console
from rich.text import Text

COMMAND = "hipbuild wheel hip-probe --arch MI210"
COLUMNS = 116
PICTURE = Path(__file__).parents[1] / "docs/run.svg"


def printed_in(folder: Path) -> str:
    """Run the command, and return what it prints on a terminal as its result."""
    screen, terminal = pty.openpty()
    program, *arguments = shlex.split(COMMAND)
    command = [str(Path(sys.executable).with_name(program)), *arguments]
    variables = os.environ | {"COLUMNS": str(COLUMNS), "HIPBUILD_PYTHON": sys.executable}
    subprocess.run(command, cwd=folder, env=variables, stdout=terminal, check=True)
    os.close(terminal)
    printed = b""
    with suppress(OSError):  # A terminal ends with an error, not with an empty read.
        while chunk := os.read(screen, 4096):
            printed += chunk
    return printed.decode().replace("\r\n", "\n").rstrip()


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        text = Text(f"$ {COMMAND}\n{printed_in(Path(folder)).replace(folder, '/home/you')}")
    text.highlight_regex(r"\A.*", "bold green")
    console = Console(file=io.StringIO(), record=True, width=COLUMNS)
    console.print(text, no_wrap=True, overflow="ellipsis", end="\n\n")
    picture = console.export_svg(title="hipbuild", unique_id="run")
    # Rich names a font on another host, and a comment names its own site.
    PICTURE.write_text(re.sub(r"(?s)@font-face \{.*?\}|<!--.*?-->", "", picture))


if __name__ == "__main__":
    main()
