"""The digest of an image's configuration, which is the same in every engine that has the image.

It is the id that podman and Docker's classic store give. Docker's containerd store gives the
digest of a manifest, which depends on how the image was compressed and came there.
"""

import json
import tarfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath

import msgspec

from hipbuild.base import events, interruption, process
from hipbuild.base.errors import MissingError
from hipbuild.base.memo import Memo


class _Inspected(msgspec.Struct, rename="pascal"):
    id: str
    repo_digests: list[str] | None = None
    descriptor: dict[str, object] | None = None


@dataclass(frozen=True)
class ImageIds:
    """The digests by which one image is known."""

    local: str
    """What this engine runs it by."""
    config: str
    manifests: tuple[str, ...]


def describe_image(program: str, inspection: str, memo: Memo) -> ImageIds:
    """Return the digests of an image, given what `image inspect` has printed of it."""
    try:
        (image,) = msgspec.json.decode(inspection, type=tuple[_Inspected])
    except msgspec.DecodeError as error:
        raise MissingError(
            "image-unavailable",
            f"`{program} image inspect` does not describe one image: {error}",
            hint="name podman, docker or apptainer in the setting container-engine",
        ) from error
    local = f"sha256:{image.id.removeprefix('sha256:')}"
    manifests = tuple(name.rpartition("@")[2] for name in image.repo_digests or ())
    if not (image.descriptor or local in manifests):
        return ImageIds(local, local, manifests)
    config = memo.get("image configuration", local) or _configuration_in_export(program, local)
    if config:
        memo.put("image configuration", local, answer=config)
    else:
        events.warn(f"`{program} image save {local}` fails, so the image's id may differ elsewhere")
    return ImageIds(local, config or local, (local, *manifests))


def _configuration_in_export(program: str, local_id: str) -> str | None:
    """Read the digest from the image's export, the only place where Docker tells it."""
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
