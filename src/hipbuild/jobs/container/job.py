"""A job that hands itself to a hipbuild in a container.

That one sees the cache, the wheelhouse and a folder with its ticket. Sources are fetched and
patched out here, with the user's git and credentials.
"""

import os
import shutil
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
from packaging.version import Version

from hipbuild import events, files, process
from hipbuild.builder import hold_slots
from hipbuild.builder.variables import passed_variables
from hipbuild.config import Settings
from hipbuild.documents import digest_of
from hipbuild.errors import BuildError, HipbuildError, InputError, MissingError
from hipbuild.jobs import ticket as tickets
from hipbuild.jobs.container.engines import Image, open_image
from hipbuild.jobs.container.runtime import PYTHON, runtime_for
from hipbuild.jobs.job import Fetched, Pins
from hipbuild.jobs.local import LocalJobs
from hipbuild.jobs.order import Order
from hipbuild.jobs.report import Artifact, Planned
from hipbuild.jobs.ticket import Result, Ticket
from hipbuild.network.download import local_path
from hipbuild.network.indexes import find_indexes, index_named
from hipbuild.recipe import Circumstances, Recipe, RecipeFile, anchored, resolve
from hipbuild.recipe.options import without_secrets
from hipbuild.source import ChosenSource, Staged, load_patch

_START = (
    "import sys; sys.path[:0] = sys.argv[1:3]; del sys.argv[1:3]; "
    "from hipbuild.cli import main; main()"
)
_OF_THE_NETWORK = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "ALL_PROXY", "CCACHE_REMOTE_STORAGE")
_OF_THE_GPUS = ("_VISIBLE_DEVICES", "HSA_OVERRIDE_GFX_VERSION")


def image_job(order: Order, source: ChosenSource, pins: Pins, local: LocalJobs) -> "ImageJob":
    assert order.image
    settings = order.applied_to(local.settings)
    if settings.runner:
        raise InputError(
            "bad-usage",
            "a runner cannot be started from inside an image",
            hint="run this on the GPU's node, or use --slurm with the setting slurm-gpus",
        )
    if not (image := local.images.get(order.image)):
        image = open_image(order.image, settings, update=local.update, may_pull=not local.is_dry)
        local.images[order.image] = image
    if pins.image not in (None, image.pin):
        raise MissingError(
            "image-mismatch",
            f"the image {order.image} is {image.pin}, and the lock has {pins.image}",
            hint="get that image, and name it by its digest; or take this one with --update",
        )
    events.note(f"using the image {order.image} ({image.identity[:19]})")
    return ImageJob(order, source, pins, image, settings, local)


@dataclass(frozen=True)
class ImageJob:
    order: Order
    source: ChosenSource
    asked_pins: Pins
    image: Image
    settings: Settings
    local: LocalJobs

    @property
    def key(self) -> str:
        order = self.order
        recipe = anchored(order.file.recipe, order.file.locate)
        options = without_secrets(order.file.recipe, order.options)
        named = [recipe, order.targets, options, order.rocm, order.python]
        return digest_of([self.image.identity, self.source.provider.identity(), *named])

    @property
    def pins(self) -> Pins:
        return Pins(source=self.source.provider.known_identity(), image=self.image.pin)

    def describe(self) -> Planned:
        """It starts no container, so the image's ROCm is not known, nor what follows from that."""
        return Planned(
            recipe=self.order.file.recipe.name,
            targets=tuple(map(str, self.order.targets)),
            source=str(self.source.provider),
            patches=(),
            toolchain=f"that of the image {self.order.image}",
            download_size=0,
            python=Path(self.order.python or PYTHON),
            published=None,
        )

    def fetch(self) -> Fetched:
        if not (result := self._send("fetch")).fetched:
            raise result.errors[0]
        return result.fetched

    def published(self) -> Fetched | None:
        return self._send("look").fetched

    def run(self) -> tuple[Artifact, list[HipbuildError]]:
        if not (result := self._send("build")).artifact:
            raise result.errors[0]
        return result.artifact, result.errors

    def verify(self, artifact: Path) -> list[HipbuildError]:
        return self._send("verify", artifact=artifact).errors

    def _send(self, action: Any, artifact: Path | None = None) -> Result:
        # A container has a budget of its own, so it takes all of this one.
        with hold_slots(self.local.budget), self.settings.scratch() as folder:
            file = self._recipe_in(folder)
            mounts, settings = self._surroundings(folder, file.recipe)
            ticket = Ticket(
                action=action,
                order=msgspec.structs.replace(self.order, file=file, image=None),
                settings=settings.as_table(),
                pins=self.asked_pins,
                update=self.local.update,
                require_gpu=self.local.require_gpu,
                artifact=artifact,
                staged=(staged := Staged.of(self.source)),
                variables=self._variables(folder),
                umask=files.umask(),
            )
            result = self._run(ticket, folder, mounts)
            if result.needs_source:
                self._stage(folder / "source", result.hip)
                staged = msgspec.structs.replace(staged, tree=folder / "source")
                result = self._run(msgspec.structs.replace(ticket, staged=staged), folder, mounts)
        return result

    def _run(self, ticket: Ticket, folder: Path, mounts: dict[Path, bool]) -> Result:
        runtime = runtime_for(self.image, str(self.order.image), self.settings)
        tickets.write(folder / tickets.TICKET, ticket)
        files.remove(folder / tickets.RESULT)
        with self.image.running(mounts, PYTHON) as start:
            command = [*start, "-s", "-c", _START, *map(str, runtime), "work", str(folder)]
            status = process.stream(
                command, cwd=folder, env=os.environ, on_line=lambda line: events.note(line.rstrip())
            )
        if not (folder / tickets.RESULT).exists():
            cure = "it may have run out of memory, so try fewer jobs with -j"
            raise BuildError(
                "container-failed",
                f"the container of {self.order.image} ended with status {status}, and no result",
                hint=cure if status == 137 else "see its messages above",
            )
        return tickets.read(folder / tickets.RESULT, Result)

    def _stage(self, tree: Path, hip: str | None) -> None:
        order, source = self.order, self.source
        given = Circumstances(
            targets=order.targets,
            options=order.options,
            hip=Version(hip) if hip else None,
            version=source.version,
        )
        recipe = resolve(order.file.recipe, given)
        patches = [load_patch(order.file.locate(p.file), p.sha256) for p in recipe.patches]
        source.prepare(tree, recipe, patches)

    def _recipe_in(self, folder: Path) -> RecipeFile:
        """With copies of its patches and scripts."""
        file = self.order.file
        table = anchored(file.recipe, file.locate)
        named = [(entry, "file") for entry in table.get("patch", ())]
        named += [(entry, "script") for entry in table.get("check", ()) if "script" in entry]
        for number, (entry, key) in enumerate(named):
            if (original := Path(entry[key])).is_file():  # Else the build says what is missing.
                (folder / str(number)).mkdir()
                entry[key] = str(shutil.copyfile(original, folder / str(number) / original.name))
        for wheel in (part.get("wheel", {}) for part in (table, *table.get("override", ()))):
            if "index" in wheel:
                wheel["index"] = index_named(wheel["index"], file.path.parent, self.settings)
        return RecipeFile(file.path, msgspec.convert(table, Recipe))

    def _surroundings(self, folder: Path, recipe: Recipe) -> tuple[dict[Path, bool], Settings]:
        settings, indexes = self.settings, find_indexes(self.settings)
        if trusted := indexes.certificates or os.environ.get("SSL_CERT_FILE"):
            indexes = replace(
                indexes, certificates=str(shutil.copyfile(trusted, folder / "ca.pem"))
            )
        own = (part.wheel.index for part in recipe.parts)
        urls = filter(None, (*own, indexes.default, *indexes.extra, *indexes.find_links))
        mounts = {path: False for path in map(local_path, urls) if path and path.exists()}
        remote = local_path(settings.remote_cache or "")
        writable = (settings.cache_dir, self.local.house.root, settings.compiler_cache, remote)
        for path in filter(None, (*writable, settings.build_trees)):
            path.mkdir(parents=True, exist_ok=True)  # Else docker would make it, as root.
            mounts[path] = os.access(path, os.W_OK)
        return dict(sorted(mounts.items())), replace(
            settings,
            project_dir=folder,
            toolchain_dir=folder / "no-toolchains",
            shared_toolchain_dirs=(),
            recipe_dirs=(),
            build_dir=str(settings.build_trees.parent) if settings.build_dir else None,
            jobs=self.local.budget.jobs,
            image_identity=self.image.identity,
            indexes=asdict(indexes),
        )

    def _variables(self, folder: Path) -> dict[str, str]:
        passed_on = passed_variables(self.settings)
        return {"HOME": str(folder)} | {
            name: value
            for name, value in os.environ.items()
            if name in passed_on or name.upper() in _OF_THE_NETWORK or name.endswith(_OF_THE_GPUS)
        }
