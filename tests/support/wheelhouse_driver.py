"""Drive a real wheelhouse directory in-process, with fake builds and a fake clock."""

import hashlib
import io
import re
import zipfile
from datetime import datetime, timedelta, timezone
from typing import NamedTuple

from hipbuild.checks.result import Check
from hipbuild.gpu.binaries.needs import Needs
from hipbuild.wheelhouse import index, prune, push, recall, rules
from hipbuild.wheelhouse.manifest import Manifest, Variant
from hipbuild.wheelhouse.results import Verification
from hipbuild.wheelhouse.status import states_of
from hipbuild.wheelhouse.store import LocalWheelhouse

TARGETS = ("gfx90a", "gfx942")


class Build(NamedTuple):
    release: str
    commit: str
    variant: str
    """Empty for a standard build, or else the value of an option."""
    target: str
    python: str

    @property
    def inputs(self):
        return self.release, self.commit, self.variant

    @property
    def version(self):
        return f"{self.release}+{self.target}.{self.commit}{self.variant}"

    @property
    def file(self):
        return f"tiny-{self.version}-{self.python}-none-any.whl"

    @property
    def index(self):
        return f"any/{self.target}"

    @property
    def is_in_matrix(self):
        return self.python == "cp311" and not self.variant

    def cell(self, target=None):
        return f"{target or self.target} {self.release} {self.commit}"


class Driver:
    def __init__(self, root, skew_days=0):
        self.house = LocalWheelhouse.open(root)
        self.time = datetime.now(timezone.utc) + timedelta(days=skew_days)

    def now(self):
        self.time += timedelta(seconds=1)
        return self.time.isoformat(timespec="milliseconds")

    def store(self, build):
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as wheel:
            wheel.comment = build.file.encode()
        path = self.house.root.with_name(build.file)
        path.write_bytes(content.getvalue())
        self.house.add_file(path)
        variant = Variant(options={"mode": build.variant}, source="path", targets=(), torch=None)
        manifest = Manifest(
            file=build.file,
            sha256=hashlib.sha256(content.getvalue()).hexdigest(),
            size=len(content.getvalue()),
            name="tiny",
            version=build.version,
            tag=f"{build.python}-none-any",
            requires_python=None,
            targets=(),
            variant=variant,
            needs=Needs(),
            created=self.now(),
            hipbuild="0",
        )
        return self.house.add_manifest(manifest)

    def run(self, built, broken=()):
        """Simulate a run in which `built` succeeded and `broken` failed to compile."""
        withdrawn = [b for b in built if index.hold(self.house, self.store(b), [b.index])]
        self.release(built, [*broken, *withdrawn])

    def release(self, built, failed):
        submissions = [
            rules.Submission(
                file=build.file,
                index=build.index,
                is_variant=bool(build.variant),
                recipe_digest=" ".join(build.inputs),
                cells=(build.cell(),) if build.is_in_matrix else (),
            )
            for build in built
        ]
        attempt = rules.Attempt(
            submissions=submissions,
            failure="one failed" if failed else None,
            failed_cells=frozenset(build.cell() for build in failed if build.is_in_matrix),
            matrix=frozenset(map(built[0].cell, TARGETS) if built[0].is_in_matrix else ()),
        )
        index.release(self.house, "tiny", attempt)

    def verify(self, build, status, *, decisive):
        manifest = self.house.published(build.file)
        run = Verification(
            sha256=manifest.sha256,
            checks=(Check("sums", status, "", build.target, decisive=decisive),),
            check_scripts=(),
            checked_torch=None,
            context=None,
            created=self.now(),
            hipbuild="0",
        )
        self.house.add_verification(manifest, run)
        index.apply_results(self.house, manifest)

    def yank(self, what, reason):
        recall.yank(self.house, what, reason, dry_run=False)

    def promote(self, what):
        recall.promote(self.house, what, dry_run=False)

    def prune(self, pinned):
        policy = prune.PrunePolicy(is_pinned=lambda build: build.file in pinned)
        prune.prune(self.house, prune.prunable(self.house, ["tiny"], policy), policy)

    def push_to(self, other):
        pushing = push.Push(self.house, other.house)
        pushing.run(["tiny"])
        assert not pushing.errors

    def states(self):
        """The state of each stored file, from its records."""
        return {file: state for (file, _), state in states_of(self.house.builds("tiny")).items()}

    def offered(self):
        """The files that the index pages do not mark as yanked."""
        pages = (self.house.root / f"any/{target}/simple/tiny/index.html" for target in TARGETS)
        text = "".join(page.read_text() for page in pages if page.exists())
        links = re.findall(r"<a ([^>]*)>(.*?)</a>", text)
        return {name for attributes, name in links if "data-yanked" not in attributes}
