"""Find the GPUs in free text, such as a line of lspci output or a product listing.

Such text often names one GPU several times, as in "Navi 31 [Radeon RX 7900 XT]". It is accepted
only if all the names agree, and none of the ignored words could be a misspelled GPU name.

The text is split into entries, which are the items of a list, and each entry is split at its commas
into phrases. A target id or a known name in a phrase is called a mention.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hipbuild.base.errors import InputError
from hipbuild.gpu.targets.hints import (
    MAX_NAME_LENGTH,
    format_candidates,
    hint_for_non_target,
    suggest_target,
)
from hipbuild.gpu.targets.ids import parse_id
from hipbuild.gpu.targets.names import Kind, Name, names, words_of
from hipbuild.gpu.targets.target import Target

# A brand name or a "key: value" label marks the text as a description, not a list of targets.
_DESCRIPTION = re.compile(r"\b(amd|radeon|instinct|ryzen|rx)(?![a-z])|:\s|=", re.IGNORECASE)
# Mesa appends a chip's revision, as in GFX1103_R1.
_ID = re.compile(r"\b(gfx\d[\w:+*-]*?)(?:_r\d)?(?=:?(?![\w:+*-]))")
_BRAND_WORDS = {"amd", "ati", "inc", "radeon", "instinct", "ai", "pro", "graphics", "gpu", "and"}
_LIKE_A_GPU = re.compile(
    r"(mi|navi) ?\d+[a-z]?|rx ?\d{3,4}[a-z]{0,3}|wx? ?\d{4}[a-z]{0,3}|radeon \d{3,4}[a-z]?"
    r"|v[3-9]\d0|r9\d00|\d{4} ?(xtx?|gre|m|s)|[6-9]\d0m|\w*(gfx|gxf|fgx) ?\d\w{2,4}|xnack|sramecc"
)
_LIKE_A_TARGET_NUMBER = re.compile(r"\d{3,4}|90[ac]")
# The suffixes of model names, and their likely misspellings.
_LIKE_A_SUFFIX = re.compile(r"xt[a-z]{0,2}|xxt|txt?|gr[a-z]|ger|m|s")
_SERIES_PREFIXES = ("mi", "navi", "rx")
_MAX_NAME_WORDS = 5


@dataclass(frozen=True)
class _Phrase:
    """A comma-delimited piece of a GPU description, split into GPU names and other words."""

    text: str
    mentions: list[Target | Name]
    other_words: list[str]

    @property
    def targets(self) -> list[Target]:
        """The targets of the ids and names in the phrase that identify exactly one architecture."""
        unambiguous = (
            mention if isinstance(mention, Target) else Target(mention.processors[0])
            for mention in self.mentions
            if isinstance(mention, Target) or len(mention.processors) == 1
        )
        return list(dict.fromkeys(unambiguous))


def targets_described_in(text: str) -> list[Target]:
    """Return the targets of the GPUs in a text. Raise if any GPU is unknown or ambiguous."""
    # In a description, a comma before a space is punctuation, as in "Micro Devices, Inc.".
    is_description = bool(_DESCRIPTION.search(text))
    entries = re.split(r"[;\n]|,(?!\s)" if is_description else r"[;\n,]", text)
    return [
        target
        for entry in filter(None, map(str.strip, entries))
        for target in _targets_of(entry, is_description)
    ]


def _targets_of(entry: str, is_description: bool) -> list[Target]:
    """Return the targets in one item of a list of GPUs, such as "Navi 31 [Radeon RX 7900 XT]".

    Names that could each mean several architectures are accepted if exactly one architecture
    matches all of them. `is_description` is true for prose, and false for a plain list of targets.
    """
    if len(entry) > MAX_NAME_LENGTH:
        raise _not_a_target(entry)
    phrases = [_parse_phrase(text.strip(), is_description) for text in entry.split(",")]
    targets = [target for phrase in phrases for target in phrase.targets]
    ambiguous = [name for phrase in phrases for name in _ambiguous_names(phrase, targets)]
    if not ambiguous:
        if not targets:
            raise _not_a_target(entry)
        return targets
    shared = set.intersection(*(set(name.processors) for name in ambiguous))
    if len(shared) == 1:
        return [*targets, Target(shared.pop())]
    name = min(ambiguous, key=lambda other: len(other.processors))
    reason = "is a family" if name.kind == "family" else "matches several chips"
    hint = f"{name.text} {reason}; specify one of: {format_candidates(name.processors)}"
    raise InputError("bad-target", f"{entry} is not a GPU target", hint=hint)


def _ambiguous_names(phrase: _Phrase, entry_targets: Sequence[Target]) -> Iterator[Name]:
    """Yield the GPU names in `phrase` that could mean several architectures.

    A name is skipped if a precise name nearby settles it. `entry_targets` are the targets that are
    named precisely anywhere in the same list item.
    """
    for name in phrase.mentions:
        if isinstance(name, Name):
            # A family can refer to a GPU anywhere in the entry, but a model may be a second GPU.
            nearby = entry_targets if name.kind == "family" else phrase.targets
            if not any(target.processor in name.processors for target in nearby):
                yield name


def _parse_phrase(text: str, is_description: bool) -> _Phrase:
    if hint := hint_for_non_target(text):
        raise InputError("bad-target", f"{text} is not a GPU target", hint=hint)
    tokens = list(_tokenize(text))
    others = [token for token in tokens if isinstance(token, str) and token not in _BRAND_WORDS]
    mentions = [token for token in tokens if not isinstance(token, str)]
    if others:  # Among unknown words, a bare number or a trademark probably means something else.
        mentions = _without(mentions, "number", "trademark")
    phrase = _Phrase(text, _without(mentions, "trademark") or mentions, others)
    _reject_unknown_gpus(text, tokens)
    if others or "[" in text:
        _reject_ambiguous_phrase(phrase, is_description)
    return phrase


def _without(mentions: Sequence[Target | Name], *kinds: Kind) -> list[Target | Name]:
    return [item for item in mentions if isinstance(item, Target) or item.kind not in kinds]


def _tokenize(text: str) -> Iterator[Target | Name | str]:
    """Split a text into target ids, known GPU names and other words, in order."""
    for index, part in enumerate(_ID.split(text.lower())):
        if index % 2 == 0:
            yield from _names_and_words(words_of(part))
        elif target := parse_id(part):
            yield target
        else:
            raise _not_a_target(part)


def _names_and_words(words: Sequence[str]) -> Iterator[Name | str]:
    prefix = ""
    while words:
        # A number right after a name inherits its prefix, as in "Navi 31/32" and "MI100/210".
        match = _longest_name(words, prefix) or _longest_name(words)
        name, length = match or (None, 1)
        yield name or words[0]
        matched = name.text.lower() if name else ""
        prefix = next(filter(matched.startswith, _SERIES_PREFIXES), "")
        words = words[length:]


def _longest_name(words: Sequence[str], prefix: str = "") -> tuple[Name, int] | None:
    """Return the longest known GPU name at the start of `words`, and its length in words.

    `prefix` is prepended for the lookup, so that "210" with the prefix "mi" finds MI210.
    """
    # The longest match must win, because the RX 6800 M is a different chip from the RX 6800.
    for length in range(min(_MAX_NAME_WORDS, len(words)), 0, -1):
        if name := names().get(prefix + "".join(words[:length])):
            return name, length
    return None


def _reject_unknown_gpus(text: str, tokens: Sequence[Target | Name | str]) -> None:
    """Raise if an unknown word looks like a GPU, so that a typo never silently drops a target."""
    for before, word in zip(["", *tokens], tokens, strict=False):
        if not isinstance(word, str):
            continue
        if isinstance(before, Name) and before.kind == "model" and _LIKE_A_SUFFIX.fullmatch(word):
            raise _not_a_target(text, bad_word=f"{before.text} {word}")
        if isinstance(before, str) and _LIKE_A_GPU.fullmatch(f"{before} {word}"):
            raise _not_a_target(text, bad_word=f"{before} {word}")
        if _LIKE_A_GPU.fullmatch(word):
            has_ids = any(isinstance(item, Target) for item in tokens)
            raise _not_a_target(word if has_ids else text, bad_word=word)


def _reject_ambiguous_phrase(phrase: _Phrase, is_description: bool) -> None:
    """Raise if ignoring the unknown words in a phrase could select the wrong targets."""
    ids = [item for item in phrase.mentions if isinstance(item, Target)]
    if phrase.other_words and not is_description:
        numbers = list(filter(_LIKE_A_TARGET_NUMBER.fullmatch, phrase.other_words))
        if phrase.mentions and (numbers or len(ids) == len(phrase.mentions)):
            raise _not_a_target((numbers or phrase.other_words)[0])
    if with_features := [target for target in ids if target.features]:
        hint = f"use {with_features[0].processor}, which runs with any feature settings"
        raise InputError("bad-target", f"{phrase.text} is not a GPU target", hint=hint)
    if len(phrase.targets) > 1:
        choices = format_candidates([target.processor for target in phrase.targets])
        hint = f"this matches several GPUs; specify one, or a comma-separated list: {choices}"
        raise InputError("bad-target", f"{phrase.text} is not a GPU target", hint=hint)


def _not_a_target(text: str, *, bad_word: str = "") -> InputError:
    hint = suggest_target(text, bad_word)
    if text.lower() in ("rx", "radeon", "ryzen", "instinct", "amd"):
        hint = f"quote names that contain spaces, as in --arch 'RX 7900 XTX'; or {hint}"
    return InputError("bad-target", f"{text} is not a GPU target", hint=hint)
