"""Identify an image by the digest of its configuration, which is the same in every engine.

podman and Docker's classic store use this digest as the image ID. Docker's containerd store uses
the digest of a manifest instead, which depends on how the image was compressed and transferred.
"""

import json
import tarfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath

import msgspec

from hipbuild.base import events, interruption, process
from hipbuild.base.errors import MissingError
from hipbuild.base.value_cache import ValueCache


class _Inspected(msgspec.Struct, rename="pascal"):
    id: str
    repo_digests: list[str] | None = None
    descriptor: dict[str, object] | None = None


@dataclass(frozen=True)
class ImageIds:
    """The digests that identify one container image."""

    local: str
    """The ID that the local engine uses to run the image."""
    config: str
    manifests: tuple[str, ...]


def describe_image(program: str, inspection: str, value_cache: ValueCache) -> ImageIds:
    """Return the digests of an image, given the output of `image inspect`."""
    try:
        (image,) = msgspec.json.decode(inspection, type=tuple[_Inspected])
    except msgspec.DecodeError as error:
        raise MissingError(
            "image-unavailable",
            f"failed to parse the output of `{program} image inspect`: {error}",
            hint="set container-engine to podman, docker or apptainer",
        ) from error
    local = f"sha256:{image.id.removeprefix('sha256:')}"
    manifests = tuple(name.rpartition("@")[2] for name in image.repo_digests or ())
    if not (image.descriptor or local in manifests):
        return ImageIds(local, local, manifests)
    config = value_cache.get("image configuration", local) or _configuration_in_export(
        program, local
    )
    if config:
        value_cache.put("image configuration", local, value=config)
    else:
        events.warn(
            f"`{program} image save {local}` failed, so the image's ID may differ on other machines"
        )
    return ImageIds(local, config or local, (local, *manifests))


def _configuration_in_export(program: str, local_id: str) -> str | None:
    """Return the digest of an image's configuration, or None if it cannot be read.

    With the containerd store, Docker reports it only in the archive that `image save` writes.
    """
    with (
        events.task(f"reading the image {local_id[:19]}"),
        process.reading([program, "image", "save", local_id]) as export,
        suppress(tarfile.TarError, ValueError, LookupError, TypeError),
        tarfile.open(fileobj=export, mode="r|", bufsize=1 << 16) as archive,
    ):
        for member in archive:
            interruption.check()
            if member.name == "manifest.json" and (content := archive.extractfile(member)):
                return f"sha256:{PurePosixPath(json.load(content)[0]['Config']).stem}"
    return None
