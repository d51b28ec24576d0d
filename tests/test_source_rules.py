"""Rules for the source that no linter knows."""

import ast
from collections import Counter

from support.command import REPOSITORY


def test_no_two_classes_share_a_name():
    trees = [ast.parse(path.read_text()) for path in REPOSITORY.glob("src/**/*.py")]
    nodes = (node for tree in trees for node in ast.walk(tree))
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert names
    assert [name for name, count in names.items() if count > 1] == []
