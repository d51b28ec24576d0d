"""podman, docker and apptainer: what an image is, and the command that runs something in it."""

import os
import re
import secrets
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import Context
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from hipbuild.base import events, files, process
from hipbuild.base.errors import InputError, MissingError
from hipbuild.base.memo import Memo
from hipbuild.base.records import digest_of
from hipbuild.base.settings.cache_folders import private_cache
from hipbuild.base.settings.model import Settings
from hipbuild.builder.executors.container.oci_identity import describe_image

Mounts = Mapping[Path, bool]
"""Each appears under its own path. True if it may be written to."""

GPU_DEVICES = (Path("/dev/kfd"), Path("/dev/dri"))
# The engines refuse a second network beside one of these.
_NETWORK_OPTION = re.compile(r"--(network|net|pod)(=.*)?")
# apptainer would apply these even to a whole path.
_PULL_PLACE_VARIABLE = re.compile(r"(APPTAINER|SINGULARITY)_PULL(DIR|FOLDER|_NAME)")
_WITHOUT_A_REGISTRY = "; if its registry is out of reach, copy it here with `save` and `load`"


class Image(Protocol):
    """A container image that is at hand."""

    @property
    def identity(self) -> str:
        """What stands for the image in a build key."""

    @property
    def pin(self) -> str:
        """What a lock holds. Another machine can come by the same."""

    @property
    def other_pins(self) -> tuple[str, ...]:
        """What an older lock may hold for the same image."""

    def running(self, mounts: Mounts, program: str) -> AbstractContextManager[list[str]]:
        """Yield the words that start `program` in a container, which is gone afterwards."""


def open_image(reference: str, settings: Settings, *, update: bool, may_pull: bool) -> Image:
    """Find an image with the first engine that can run it, and pull it if need be."""
    is_apptainers = reference.startswith("/") or "://" in reference
    names = ["apptainer", "singularity"]
    names = names if is_apptainers else ["podman", "docker", *names]
    names = [settings.container_engine] if settings.container_engine else names
    if reference.startswith("-"):
        raise InputError("bad-image", f"{reference} is no image", hint="write NAME:TAG, or a path")
    program = next(filter(None, map(shutil.which, names)), None)
    if not program:
        raise MissingError(
            "missing-program",
            f"--image needs {' or '.join(names)}, and PATH has none",
            hint="install one, or load its module",
        )
    kind = _Apptainer if Path(program).name in ("apptainer", "singularity") else _Oci
    return kind.open(program, reference, settings, update, may_pull and not settings.offline)


def _no_image(reference: str, detail: str, *, tried_to_pull: bool) -> MissingError:
    return MissingError(
        "image-unavailable",
        f"cannot pull the image {reference}"
        if tried_to_pull
        else f"there is no image {reference} here",
        detail=detail[-2000:],
        hint="check its name"
        + (_WITHOUT_A_REGISTRY if tried_to_pull else "; `hipbuild fetch` pulls it"),
    )


def _check_mountable(mounts: Mounts) -> None:
    for path in mounts:
        if set(str(path)) & set(':,"'):
            raise InputError(
                "bad-path",
                f"{path} cannot be mounted in a container",
                hint="choose a folder with no colon, comma or double quote in its path",
            )


@dataclass(frozen=True)
class _Oci:
    program: str
    local_id: str
    identity: str
    pin: str
    other_pins: tuple[str, ...]
    arguments: Sequence[str]
    offline: bool

    @classmethod
    def open(
        cls, program: str, name: str, settings: Settings, update: bool, may_pull: bool
    ) -> "_Oci":
        look = [program, "image", "inspect", name]
        found, detail = process.run(look), ""
        if may_pull and (not found.ok or (update and not name.startswith("localhost/"))):
            with events.task(f"pulling {name}"):
                detail = process.run([program, "pull", name]).stderr
            found = process.run(look)
        if not found.ok:
            raise _no_image(name, detail or found.stderr, tried_to_pull=may_pull)
        ids = describe_image(program, found.stdout, settings.memo)
        arguments, offline = settings.container_args, settings.offline
        return cls(program, ids.local, ids.config, ids.config, ids.manifests, arguments, offline)

    @contextmanager
    def running(self, mounts: Mounts, program: str) -> Iterator[list[str]]:
        _check_mountable(mounts)
        name = f"hipbuild-{secrets.token_hex(6)}"
        words = [self.program, "run", "--rm", f"--name={name}"]
        if not any(map(_NETWORK_OPTION.fullmatch, self.arguments)):
            words.append("--network=none" if self.offline else "--network=host")
        words += ["--security-opt=label=disable", f"--entrypoint={program}", *self._as_the_user()]
        words += [f"--volume={path}:{path}{'' if rw else ':ro'}" for path, rw in mounts.items()]
        words += [f"--device={device}" for device in GPU_DEVICES if GPU_DEVICES[0].exists()]
        try:
            yield [*words, *self.arguments, self.local_id.removeprefix("sha256:")]
        except BaseException:
            # A signal to the client leaves the container running. This must outlast a Ctrl-C.
            for command in ("kill",), ("rm", "--force"):
                Context().run(process.run, [self.program, *command, name])
            raise

    def _as_the_user(self) -> Sequence[str]:
        """Return flags for the user's id and groups, which open a shared folder and the GPU."""
        user = f"--user={os.getuid()}:{os.getgid()}"
        own = [user, *(f"--group-add={group}" for group in os.getgroups())]
        if os.getuid() == 0:
            return own
        if "podman" in process.run([self.program, "--version"]).stdout.lower():
            # It can keep groups only with crun. Other runtimes ignore this.
            return ["--userns=keep-id", user, "--annotation=run.oci.keep_original_groups=1"]
        # In rootless docker, the container's root is the user.
        options = process.run([self.program, "info", "--format={{.SecurityOptions}}"]).stdout
        return ["--user=0:0"] if "rootless" in options else own


@dataclass(frozen=True)
class _Apptainer:
    program: str
    path: Path
    identity: str
    pin: str
    arguments: Sequence[str]
    other_pins: tuple[str, ...] = ()

    @classmethod
    def open(
        cls, program: str, name: str, settings: Settings, update: bool, may_pull: bool
    ) -> "_Apptainer":
        path = Path(name)
        if not name.startswith("/"):
            path = private_cache(settings.cache_dir) / "images" / f"{digest_of(name)[:16]}.sif"
            if may_pull and (update or not path.exists()):
                _pull(program, name, path)
        if not path.exists():
            raise _no_image(name, "", tried_to_pull=False)
        identity = f"sha256:{_digest(path, settings.memo)}"
        # Each pull gives other bytes, so only a digest in its name can pin it.
        pin = identity if name == str(path) else "as named"
        return cls(program, path, identity, pin, settings.container_args)

    @contextmanager
    def running(self, mounts: Mounts, program: str) -> Iterator[list[str]]:
        # It runs as the user, with the machine's /dev. With --pid, nothing outlives `program`.
        _check_mountable(mounts)
        words = [self.program, "--silent", "exec", "--cleanenv", "--no-home", "--pid", "--pwd=/"]
        words += [f"--bind={path}:{path}:{'rw' if rw else 'ro'}" for path, rw in mounts.items()]
        yield [*words, *self.arguments, str(self.path), program]


def _pull(program: str, name: str, path: Path) -> None:
    with files.draft_of(path) as draft, events.task(f"pulling {name}"):
        url = name if "://" in name else f"docker://{name}"
        variables = {k: v for k, v in os.environ.items() if not _PULL_PLACE_VARIABLE.fullmatch(k)}
        result = process.run([program, "pull", draft, url], env=variables)
        if not result.ok:
            raise _no_image(name, result.stderr, tried_to_pull=True)
        draft.replace(path)


def _digest(image: Path, memo: Memo) -> str:
    """Hash a file's content, or the names, sizes and times in a sandbox."""
    if image.is_dir():
        found = ((path, path.lstat()) for path in sorted(files.files_below(image, lambda _: False)))
        return digest_of(
            [(ascii(str(p.relative_to(image))), s.st_size, int(s.st_mtime)) for p, s in found]
        )
    return memo.sha256_of(image)
