"""Find, identify and run images with podman, docker and apptainer."""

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
from hipbuild.base.records import digest_of
from hipbuild.base.settings.cache_directories import private_cache
from hipbuild.base.settings.model import Settings
from hipbuild.base.value_cache import ValueCache
from hipbuild.builder.executors.container.oci_identity import describe_image

Mounts = Mapping[Path, bool]
"""The host paths to mount at the same paths in a container, each with whether it is writable."""

GPU_DEVICES = (Path("/dev/kfd"), Path("/dev/dri"))
# The engines reject our --network option if the user also gives one of these.
_NETWORK_OPTION = re.compile(r"--(network|net|pod)(=.*)?")
# apptainer would apply these even if the destination is an absolute path.
_PULL_DESTINATION_VARIABLE = re.compile(r"(APPTAINER|SINGULARITY)_PULL(DIR|FOLDER|_NAME)")
_COPY_HINT = "; if the registry is unreachable, copy the image with `save` and `load`"


class Image(Protocol):
    """A container image that is available on this machine."""

    @property
    def identity(self) -> str:
        """The value that identifies the image in a build key."""

    @property
    def pin(self) -> str:
        """The image's identifier in hipbuild.lock, which is the same on every machine."""

    @property
    def other_pins(self) -> tuple[str, ...]:
        """Other identifiers that an older hipbuild.lock may record for this image."""

    def running(self, mounts: Mounts, program: str) -> AbstractContextManager[list[str]]:
        """Yield a command that runs `program` in a new container, and clean up afterwards."""


def open_image(reference: str, settings: Settings, *, update: bool, may_pull: bool) -> Image:
    """Find a container image with the first suitable engine on PATH, and pull it if needed."""
    needs_apptainer = reference.startswith("/") or "://" in reference
    names = ["apptainer", "singularity"]
    names = names if needs_apptainer else ["podman", "docker", *names]
    names = [settings.container_engine] if settings.container_engine else names
    if reference.startswith("-"):
        message = f"{reference} is not a valid image name"
        raise InputError("bad-image", message, hint="specify NAME:TAG, or a path")
    program = next(filter(None, map(shutil.which, names)), None)
    if not program:
        raise MissingError(
            "missing-program",
            f"--image requires {' or '.join(names)} on PATH",
            hint="install a container engine, or load its environment module",
        )
    kind = _Apptainer if Path(program).name in ("apptainer", "singularity") else _Oci
    return kind.open(program, reference, settings, update, may_pull and not settings.offline)


def _unavailable_error(reference: str, detail: str, *, tried_to_pull: bool) -> MissingError:
    if tried_to_pull:
        message = f"failed to pull the image {reference}"
        hint = f"check the image name{_COPY_HINT}"
    else:
        message = f"the image {reference} was not found on this machine"
        hint = "check the image name, or run `hipbuild fetch` to pull it"
    return MissingError("image-unavailable", message, detail=detail[-2000:], hint=hint)


def _check_mountable(mounts: Mounts) -> None:
    for path in mounts:
        if set(str(path)) & set(':,"'):
            raise InputError(
                "bad-path",
                f"{path} cannot be mounted in a container",
                hint="choose a directory without colons, commas or double quotes in its path",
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
        inspect = [program, "image", "inspect", name]
        found = process.run(inspect)
        detail = ""
        if may_pull and (not found.ok or (update and not name.startswith("localhost/"))):
            with events.task(f"pulling {name}"):
                detail = process.run([program, "pull", name]).stderr
            found = process.run(inspect)
        if not found.ok:
            raise _unavailable_error(name, detail or found.stderr, tried_to_pull=may_pull)
        ids = describe_image(program, found.stdout, settings.value_cache)
        arguments, offline = settings.container_args, settings.offline
        return cls(program, ids.local, ids.config, ids.config, ids.manifests, arguments, offline)

    @contextmanager
    def running(self, mounts: Mounts, program: str) -> Iterator[list[str]]:
        _check_mountable(mounts)
        name = f"hipbuild-{secrets.token_hex(6)}"
        arguments = [self.program, "run", "--rm", f"--name={name}"]
        if not any(map(_NETWORK_OPTION.fullmatch, self.arguments)):
            arguments.append("--network=none" if self.offline else "--network=host")
        arguments += ["--security-opt=label=disable", f"--entrypoint={program}"]
        arguments += self._user_flags()
        arguments += [f"--volume={path}:{path}{'' if rw else ':ro'}" for path, rw in mounts.items()]
        arguments += [f"--device={device}" for device in GPU_DEVICES if GPU_DEVICES[0].exists()]
        try:
            yield [*arguments, *self.arguments, self.local_id.removeprefix("sha256:")]
        except BaseException:
            # A signal to the client leaves the container running. Use an empty context, so
            # that the Ctrl-C does not also interrupt the cleanup.
            for command in ("kill",), ("rm", "--force"):
                Context().run(process.run, [self.program, *command, name])
            raise

    def _user_flags(self) -> Sequence[str]:
        """Return the `run` flags that give a container the host user's ID and groups.

        The groups grant access to shared files and GPUs.
        """
        user = f"--user={os.getuid()}:{os.getgid()}"
        user_and_groups = [user, *(f"--group-add={group}" for group in os.getgroups())]
        if os.getuid() == 0:
            return user_and_groups
        if "podman" in process.run([self.program, "--version"]).stdout.lower():
            # podman can keep the groups only with crun. Other runtimes ignore the annotation.
            return ["--userns=keep-id", user, "--annotation=run.oci.keep_original_groups=1"]
        # In rootless docker, the container's root is the user.
        options = process.run([self.program, "info", "--format={{.SecurityOptions}}"]).stdout
        return ["--user=0:0"] if "rootless" in options else user_and_groups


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
            raise _unavailable_error(name, "", tried_to_pull=False)
        identity = f"sha256:{_digest(path, settings.value_cache)}"
        # Each pull produces different bytes, so only a digest in its name can pin a pulled image.
        # The text "as named" is stored in locks, and must not change.
        pin = identity if name == str(path) else "as named"
        return cls(program, path, identity, pin, settings.container_args)

    @contextmanager
    def running(self, mounts: Mounts, program: str) -> Iterator[list[str]]:
        # apptainer runs as the user, with the host's /dev. With --pid, nothing outlives `program`.
        _check_mountable(mounts)
        arguments = [self.program, "--silent", "exec"]
        arguments += ["--cleanenv", "--no-home", "--pid", "--pwd=/"]
        arguments += [f"--bind={path}:{path}:{'rw' if rw else 'ro'}" for path, rw in mounts.items()]
        yield [*arguments, *self.arguments, str(self.path), program]


def _pull(program: str, name: str, path: Path) -> None:
    with files.temporary_path_for(path) as temporary, events.task(f"pulling {name}"):
        url = name if "://" in name else f"docker://{name}"
        variables = {
            k: v for k, v in os.environ.items() if not _PULL_DESTINATION_VARIABLE.fullmatch(k)
        }
        result = process.run([program, "pull", temporary, url], env=variables)
        if not result.ok:
            raise _unavailable_error(name, result.stderr, tried_to_pull=True)
        temporary.replace(path)


def _digest(image: Path, value_cache: ValueCache) -> str:
    """Hash an image file, or the names, sizes and times of the files in a sandbox directory."""
    if image.is_dir():
        found = ((path, path.lstat()) for path in sorted(files.files_below(image, lambda _: False)))
        return digest_of(
            [(ascii(str(p.relative_to(image))), s.st_size, int(s.st_mtime)) for p, s in found]
        )
    return value_cache.sha256_of(image)
