"""Find the value of a simple integer expression, following named constants and templates."""

import ast
import operator
import re
from collections.abc import Callable

from hipbuild.builder.launcher.cuda.code import Code

_MAX_DEPTH = 6
_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.LShift: lambda value, bits: value << min(bits, 64),
    ast.RShift: operator.rshift,
}
# What Python cannot parse, and does not change the value: `(int)`, `static_cast<int>`, `Config::`.
_CAST_OR_SCOPE = re.compile(r"\((?:int|unsigned|unsigned int|\w+_t)\)|static_cast\s*<[\w ]+>|\w*::")
# The `ull` of `64ull`.
_SUFFIX = re.compile(r"\b(0[xX][\da-fA-F]+|\d+)[uUlL]+\b")
# What follows a name in `n = 64;`, `n{64}` and `n() { return 64; }`.
_INITIALIZER = re.compile(r"\s*(?:=|\{|\(\s*\)[\w\s]*\{\s*return\b)([^;,{}]+)")
# The text before the name in `template <class T, int N`.
_TEMPLATE_PARAMETERS = re.compile(r"\btemplate\s*<([^<>;{}]*)$")
# The first name that is followed by its parameters or its members: `sum(` or `struct Sum {`.
_TEMPLATE_NAME = re.compile(r"(?<![(\w])(?!__attribute__)(\w+)\s*[({]")


def value_of(code: Code, expression: str, position: int, depth: int = 0) -> int | None:
    """Return the value that `expression` has at an offset in the code, or None if it is unknown.

    After `constexpr int n = 1 << 6;`, the value of `n / 2` is 32.
    """

    def evaluate(node: ast.expr) -> int | None:
        match node:
            case ast.Constant(value=int(number)):
                return number
            case ast.Name(id=name) | ast.Call(func=ast.Name(id=name), args=[]):
                return _value_of_name(code, name, position, depth + 1)
            case ast.BinOp() if type(node.op) in _OPERATORS:
                left, right = evaluate(node.left), evaluate(node.right)
                if left is not None and right is not None:
                    return _OPERATORS[type(node.op)](left, right)
        return None

    text = " ".join(_SUFFIX.sub(r"\1", _CAST_OR_SCOPE.sub("", expression)).split())
    if depth > _MAX_DEPTH or not re.fullmatch(r"[\w ()+*/<>-]{1,200}", text):
        return None
    try:
        return evaluate(ast.parse(text, mode="eval").body)
    except (SyntaxError, ValueError, ZeroDivisionError):
        return None


def _value_of_name(code: Code, name: str, position: int, depth: int) -> int | None:
    if not (declaration := code.declaration(name, position)):
        return None
    start, specifiers = declaration
    initializer = _INITIALIZER.match(code.text, start + len(name))
    if template := _TEMPLATE_PARAMETERS.search(code.text, max(start - 500, 0), start):
        default = initializer[1].partition(">")[0] if initializer else ""
        return _template_argument(code, start, template[1].count(","), default, depth)
    if initializer and ("return" in initializer[0] or re.search("const|enum", specifiers)):
        return value_of(code, initializer[1], start, depth)
    return None  # A variable may have changed since it was initialized.


def _template_argument(code: Code, start: int, index: int, default: str, depth: int) -> int | None:
    """Return the value of a template parameter, or None unless all uses pass the same value.

    The parameter is declared at offset `start`, and is number `index` in its list. A project that
    instantiates both `sum<32>` and `sum<64>` chooses between them at run time.
    """
    if not (template := _TEMPLATE_NAME.search(code.text, start)):
        return None
    values = set()
    for use in re.compile(rf"\b{template[1]}\s*<").finditer(code.text, template.end()):
        given = code.arguments(use)[index:] or [default]
        values.add(value_of(code, given[0] or default, use.start(), depth))
    values = values or {value_of(code, default, start, depth)}
    return values.pop() if len(values) == 1 else None
