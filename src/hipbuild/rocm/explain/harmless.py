"""Lines that only look like a failure."""

import functools
import re

from hipbuild.rocm.explain.blocks import MARGIN, Block
from hipbuild.rocm.explain.failures import knowledge

_END_OF_A_WARNING = re.compile(r"CMake Error|\s-- |\n *\n *\n|\] Building |Traceback |\berror: ")


def is_harmless(block: Block, start: int, end: int) -> bool:
    """Tell whether the lines from `start` to `end` are a warning, or only quote an error."""
    if _harmless().search(block.text[start:end]):
        return True
    warning = block.text.rfind("CMake Warning", max(0, start - MARGIN), end)
    return warning >= 0 and not _END_OF_A_WARNING.search(block.text, warning, end)


@functools.cache
def _harmless() -> re.Pattern[str]:
    return re.compile("|".join(knowledge().harmless))
