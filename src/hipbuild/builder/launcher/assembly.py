"""Decide whether the inline assembly in a preprocessed file could read another file.

No dependency file lists what `.include` and `.incbin` read, so such a compile cannot be cached.
Searching for the directives is not enough: escapes, adjacent literals and the assembler's own
macros can spell them in any number of ways. But both directives take a quoted file name. So
assembly counts as safe only if it is made of plain string literals that contain no quote.
"""

import re

# The lookbehinds follow the text, because a pattern that starts with text is searched far faster.
_ASM_KEYWORD = re.compile(rb"asm(?:(?<=\basm)|(?<=\b_asm)|(?<=\b__asm))(?:__)?\b")
_SECTION_ATTRIBUTE = re.compile(rb'section(?:__)?\s*\((?=\s*R?")')
_OPENING = re.compile(rb"(?:\s|(?:__)?(?:volatile|inline|goto)(?:__)?\b)*\(")
# Microsoft's syntax, as in `__asm { nop }` or `__asm nop`, has no string to examine.
_MICROSOFT_BLOCK = re.compile(rb"(?<=_asm)|\s*\{")
# An escape that could stand for a quote, such as \42 or \x22, does not match.
_PLAIN_LITERAL = re.compile(rb'\s*(?:"((?:[^"\\\n]|\\[nrtfv\\])*)"|R"(\w*)\(([^"]*)\)\2")')
_END_OF_TEMPLATE = re.compile(rb"\s*[:)]")
# These can do without a quote: an operand may supply the name, and two modes have other syntax.
_SUSPECT_DIRECTIVE = re.compile(rb"\.(inc|altmacro|mri)", re.IGNORECASE)


def may_read_a_file(text: bytes) -> bool:
    """Return whether inline assembly in the preprocessed `text` may read another file.

    If in doubt, this returns True.
    """
    for keyword in _ASM_KEYWORD.finditer(text):
        if opening := _OPENING.match(text, keyword.end()):
            if not _is_safe_template(text, opening.end()):
                return True
        elif _MICROSOFT_BLOCK.match(text, keyword.end()):
            return True
    # GCC copies a section's name into its assembly, line breaks included.
    sections = _SECTION_ATTRIBUTE.finditer(text)
    return not all(_is_safe_template(text, section.end()) for section in sections)


def _is_safe_template(text: bytes, position: int) -> bool:
    """Return whether the `asm` or `section` argument at `position` cannot read a file.

    It must consist only of string literals, with no quote or directive such as `.incbin` in them.
    """
    template = b""
    while literal := _PLAIN_LITERAL.match(text, position):
        template += literal[1] or literal[3] or b""
        position = literal.end()
    is_complete = bool(_END_OF_TEMPLATE.match(text, position))
    return is_complete and not _SUSPECT_DIRECTIVE.search(template)
