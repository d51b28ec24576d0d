"""Remove information that could identify a user or a machine from a text.

Paths and URLs are filtered with an allowlist of well-known components. A denylist cannot work,
because paths and URLs also contain the names of other people, projects and organizations.
"""

import os
import pwd
import re
import socket
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PurePath

from hipbuild.base.redaction import HIDDEN, SHORTEST_SECRET, URL, redactor_for
from hipbuild.gpu.targets.catalog import is_listed
from hipbuild.gpu.targets.names import names as gpu_names

_ELLIPSIS = "..."
_COMMON_PART = re.compile(
    r"usr|opt|home|tmp|var|etc|dev|sys|proc|local|share|include|s?bin|lib(64|exec)?|dri|kfd|dxg"
    r"|renderD\d+|\.?(cache|local|venv)|(site|dist)-packages|x86_64-linux-gnu|hipbuild|toolchains"
    r"|wheels|torch|library|amdgcn|bitcode|_rocm_sdk_(core|devel|libraries)|lib[\w+-]+\.so[.\d]*"
    r"|(rocm|core|llvm|python|gcc|[gc]\+\+|clang(\+\+)?|hipcc|rocblas)[-.\d]*"
)
_PATH = re.compile(r"""(?:~[\w.-]*|(?<![\w.+/-])\.{0,2}|(?<=-[IL]))/[^\s:;,'"()<>]+""")
_PUBLIC_INDEX = re.compile(
    r"https://(download\.pytorch\.org|repo\.radeon\.com|([a-z]+\.)?repo\.amd\.com)/[\w./+-]*"
)
# Maps each pattern to its replacement.
_IDENTIFIERS = {
    r"[\w.+-]+@[\w.-]+(:\S+)?": "<address>",
    r"(?i)\bGPU-[0-9a-f][0-9a-f-]*": "GPU-<id>",
    r"(?i)\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b": "<id>",
    r"(?<![\w.])(?<!==)\d{1,3}(\.\d{1,3}){3}(?![\w-]|\.\d)": "<host>",
    r"(?<![\w.-])[\w-]+(\.[\w-]+)*\.(com|org|net|edu|gov|local|internal|lan)(?![\w-])": "<host>",
    # The node name in messages from Slurm, RCCL and MPI.
    r"(?<=error: )[\w.-]+(?=: tasks? \d)|(?<![\w.-])[\w.-]+(?=:\d+:\d+ \[\d+\])": "<host>",
    r"(?<=\[)[a-zA-Z][\w.-]*(?=:\d+\])": "<host>",
}
_USER_VARIABLES = ("USER", "LOGNAME", "USERNAME", "SUDO_USER", "SLURM_JOB_USER")
_HOST_VARIABLE = re.compile(r"(\w+_)?HOST(NAME)?|SLURMD_NODENAME|SLURM_CLUSTER_NAME")
# User and host names that are too common to identify anyone. Replacing such a word everywhere
# would make the report unreadable, and readers could guess the name from the gaps.
_ORDINARY_WORD = re.compile(
    r".|\d+|an|as|at|by|if|in|is|it|no|of|on|or|so|to|up|ai|all|and|the|root|user|admin|test|dev"
    r"|amd|amdgpu|gpu|cpu|hip|rocm|torch|python|linux|ubuntu|debian|fedora|arch|localhost|local"
    r"|host|node|login|runner|build|hipbuild|probe|cache|git|kernel|driver|home|lib|bin"
)
_SHORTEST_NAME_INSIDE_WORDS = 5


class Anonymizer:
    """Removes secrets, paths, URLs, addresses, user names and host names from text."""

    def __init__(self, directories: Iterable[PurePath | str], secrets: Iterable[str]) -> None:
        """Create an anonymizer that also hides the exact strings in `directories` and `secrets`.

        Pattern matching alone would miss some of them, such as a path that contains spaces.
        """
        self._redact = redactor_for(os.environ)
        lines = {line.strip() for secret in secrets for line in secret.splitlines()}
        self._secrets = _longest_first(line for line in lines if len(line) >= SHORTEST_SECRET)
        # A regex cannot find the end of a path with spaces, so match such paths literally.
        from_variables = (part for value in os.environ.values() for part in value.split(":"))
        paths = (PurePath(path) for path in (*directories, Path.cwd(), *from_variables))
        self._directories = _longest_first(
            str(directory)
            for path in paths
            for directory in (path, *path.parents)
            if directory.is_absolute() and not _PATH.fullmatch(str(directory))
        )
        hosts = dict.fromkeys(_host_names(), "<host>")
        users = dict.fromkeys(_user_names(), "<user>")
        self._placeholders = hosts | users

    def clean(self, text: str) -> str:
        """Return a copy of `text` that is safe to publish."""
        for secret in self._secrets:
            text = text.replace(secret, HIDDEN)
        text = self._redact(text)
        for directory in self._directories:
            text = text.replace(directory, _anonymize_path(directory))
        text = URL.sub(lambda url: url[0] if _PUBLIC_INDEX.fullmatch(url[0]) else "<url>", text)
        pieces = re.split(r"(https://\S+)", text)  # The remaining URLs are public, so keep them.
        pieces[::2] = map(_without_paths_and_identifiers, pieces[::2])
        text = "".join(pieces)
        for name in _longest_first(filter(_is_identifying, self._placeholders)):
            text = re.sub(_pattern_for(name), self._placeholders[name], text, flags=re.IGNORECASE)
        return text


def _longest_first(texts: Iterable[str]) -> list[str]:
    return sorted(set(texts), key=len, reverse=True)


def _without_paths_and_identifiers(text: str) -> str:
    text = _PATH.sub(lambda path: _anonymize_path(path[0]), text)
    for pattern, placeholder in _IDENTIFIERS.items():
        text = re.sub(pattern, placeholder, text)
    return text


def _anonymize_path(path: str) -> str:
    """Hide the private parts of a path: `/home/jane/work/.venv` becomes `/home/.../.venv`."""
    parts: list[str] = []
    for part in path.split("/"):
        shown = part if not part or _COMMON_PART.fullmatch(part) else _ELLIPSIS
        if shown != _ELLIPSIS or parts[-1:] != [_ELLIPSIS]:
            parts.append(shown)
    return "/".join(parts)


def _user_names() -> list[str]:
    names = [os.environ.get(variable, "") for variable in _USER_VARIABLES]
    names.append(PurePath(os.environ.get("HOME", "")).name)
    with suppress(KeyError):  # In a container, the UID may have no passwd entry.
        account = pwd.getpwuid(os.getuid())
        names += [account.pw_name, account.pw_gecos.partition(",")[0]]
    # "jane.doe@lab.example" and "Jane Doe" can also appear as "jane" and as "doe".
    return [*names, *(part for name in names for part in re.split(r"[\W_]+", name))]


def _host_names() -> list[str]:
    from_variables = (value for name, value in os.environ.items() if _HOST_VARIABLE.fullmatch(name))
    names = [socket.gethostname(), *from_variables]
    return [*names, *(part for name in names for part in name.split(".", maxsplit=1))]


def _is_identifying(name: str) -> bool:
    word = name.lower()
    is_gpu_name = is_listed(word) or word in gpu_names()
    return bool(word) and not _ORDINARY_WORD.fullmatch(word) and not is_gpu_name


def _pattern_for(name: str) -> str:
    # Match any separator or none, because package names and versions normalize separators.
    letters = r"[\W_]?".join(map(re.escape, re.split(r"[\W_]+", name)))
    if len(name) >= _SHORTEST_NAME_INSIDE_WORDS:
        return letters
    return rf"(?<![^\W\d_]){letters}(?![^\W\d_])"
