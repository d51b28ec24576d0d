"""The manual's pages, and the examples in them."""

import re

from support.command import REPOSITORY

DOCS = REPOSITORY / "docs"
PAGES = {str(path.relative_to(DOCS).with_suffix("")): path for path in DOCS.rglob("*.md")}
PAGES["README"] = REPOSITORY / "README.md"


def examples(page, language="sh"):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page].read_text(), re.DOTALL)
