"""Take out of a text whatever could tell who or where its writer is.

Paths and addresses keep only the parts that are known to be the same for everyone, because they
also hold the names of other people, of projects and of sites, which nothing here could list.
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

_LEFT_OUT = "..."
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
# Each pattern, and what stands in its place.
_IDENTIFIERS = {
    r"[\w.+-]+@[\w.-]+(:\S+)?": "<address>",
    r"(?i)\bGPU-[0-9a-f][0-9a-f-]*": "GPU-<id>",
    r"(?i)\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b": "<id>",
    r"(?<![\w.])(?<!==)\d{1,3}(\.\d{1,3}){3}(?![\w-]|\.\d)": "<host>",
    r"(?<![\w.-])[\w-]+(\.[\w-]+)*\.(com|org|net|edu|gov|local|internal|lan)(?![\w-])": "<host>",
    # As Slurm, RCCL and MPI name the node in their messages.
    r"(?<=error: )[\w.-]+(?=: tasks? \d)|(?<![\w.-])[\w.-]+(?=:\d+:\d+ \[\d+\])": "<host>",
    r"(?<=\[)[a-zA-Z][\w.-]*(?=:\d+\])": "<host>",
}
_USER_VARIABLES = ("USER", "LOGNAME", "USERNAME", "SUDO_USER", "SLURM_JOB_USER")
_HOST_VARIABLE = re.compile(r"(\w+_)?HOST(NAME)?|SLURMD_NODENAME|SLURM_CLUSTER_NAME")
# A user or a machine may have such a name. It tells nobody apart, and to hide it wherever it
# stands as a word would both spoil the report and give it away.
_ORDINARY_WORD = re.compile(
    r".|\d+|an|as|at|by|if|in|is|it|no|of|on|or|so|to|up|ai|all|and|the|root|user|admin|test|dev"
    r"|amd|amdgpu|gpu|cpu|hip|rocm|torch|python|linux|ubuntu|debian|fedora|arch|localhost|local"
    r"|host|node|login|runner|build|hipbuild|probe|cache|git|kernel|driver|home|lib|bin"
)
_SHORTEST_NAME_INSIDE_WORDS = 5


class Anonymizer:
    """Cleans texts of secrets, paths, addresses, and the names of the user and the machine."""

    def __init__(self, folders: Iterable[PurePath | str], secrets: Iterable[str]) -> None:
        """`folders` may stand in the texts. `secrets` are hidden whatever they look like."""
        self._redact = redactor_for(os.environ)
        lines = {line.strip() for secret in secrets for line in secret.splitlines()}
        self._secrets = _longest_first(line for line in lines if len(line) >= SHORTEST_SECRET)
        # A pattern cannot tell where a path ends if it has spaces, so those are looked up whole.
        of_variables = (part for value in os.environ.values() for part in value.split(":"))
        paths = (PurePath(path) for path in (*folders, Path.cwd(), *of_variables))
        self._folders = _longest_first(
            str(each)
            for path in paths
            for each in (path, *path.parents)
            if each.is_absolute() and not _PATH.fullmatch(str(each))
        )
        self._names = dict.fromkeys(_host_names(), "<host>") | dict.fromkeys(
            _user_names(), "<user>"
        )

    def clean(self, text: str) -> str:
        """Return `text` as a stranger may read it."""
        for secret in self._secrets:
            text = text.replace(secret, HIDDEN)
        text = self._redact(text)
        for folder in self._folders:
            text = text.replace(folder, _common_parts_of(folder))
        text = URL.sub(lambda url: url[0] if _PUBLIC_INDEX.fullmatch(url[0]) else "<url>", text)
        pieces = re.split(r"(https://\S+)", text)  # The addresses that are left stay whole.
        pieces[::2] = map(_without_paths_and_identifiers, pieces[::2])
        text = "".join(pieces)
        for name in _longest_first(filter(_tells_apart, self._names)):
            text = re.sub(_pattern_for(name), self._names[name], text, flags=re.IGNORECASE)
        return text


def _longest_first(texts: Iterable[str]) -> list[str]:
    return sorted(set(texts), key=len, reverse=True)


def _without_paths_and_identifiers(text: str) -> str:
    text = _PATH.sub(lambda path: _common_parts_of(path[0]), text)
    for pattern, stand_in in _IDENTIFIERS.items():
        text = re.sub(pattern, stand_in, text)
    return text


def _common_parts_of(path: str) -> str:
    kept: list[str] = []
    for part in path.split("/"):
        shown = part if not part or _COMMON_PART.fullmatch(part) else _LEFT_OUT
        if shown != _LEFT_OUT or kept[-1:] != [_LEFT_OUT]:
            kept.append(shown)
    return "/".join(kept)


def _user_names() -> list[str]:
    names = [os.environ.get(variable, "") for variable in _USER_VARIABLES]
    names.append(PurePath(os.environ.get("HOME", "")).name)
    with suppress(KeyError):  # A container may run under a number that has no name.
        account = pwd.getpwuid(os.getuid())
        names += [account.pw_name, account.pw_gecos.partition(",")[0]]
    # "jane.doe@lab.example" and "Jane Doe" are also met as "jane" and as "doe".
    return [*names, *(part for name in names for part in re.split(r"[\W_]+", name))]


def _host_names() -> list[str]:
    of_variables = (value for name, value in os.environ.items() if _HOST_VARIABLE.fullmatch(name))
    names = [socket.gethostname(), *of_variables]
    return [*names, *(part for name in names for part in name.split(".", maxsplit=1))]


def _tells_apart(name: str) -> bool:
    word = name.lower()
    is_a_gpu = is_listed(word) or word in gpu_names()
    return bool(word) and not _ORDINARY_WORD.fullmatch(word) and not is_a_gpu


def _pattern_for(name: str) -> str:
    # Packages and versions write each separator in their own way.
    letters = r"[\W_]?".join(map(re.escape, re.split(r"[\W_]+", name)))
    if len(name) >= _SHORTEST_NAME_INSIDE_WORDS:
        return letters
    return rf"(?<![^\W\d_]){letters}(?![^\W\d_])"
