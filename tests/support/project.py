"""The tiny project, and a recipe for it."""

import shutil
import tarfile
from dataclasses import dataclass
from pathlib import Path

from hipbuild.base.files import sha256_of

PROJECTS = Path(__file__).parents[1] / "projects"

GREETING_PATCH = """\
--- a/tiny/__init__.py
+++ b/tiny/__init__.py
@@ -1,3 +1,3 @@
 NAME = "tiny"
-GREETING = "hello"
+GREETING = "{}"
 FAREWELL = "goodbye"
"""


@dataclass
class Project:
    folder: Path
    with_kernel: bool

    @classmethod
    def make(cls, parent, *, with_kernel):
        project = cls(shutil.copytree(PROJECTS / "tiny", parent / "tiny"), with_kernel)
        if not with_kernel:
            (project.folder / "kernel.hip").unlink()
        return project

    def recipe(self, tables="", *, source='path = "tiny"', top="", device_code=None):
        promise = device_code or ('["tiny/*.so"]' if self.with_kernel else '"none"')
        path = self.folder.parent / "tiny.toml"
        path.write_text(
            f'schema = 1\nname = "tiny"\nkind = "wheel"\n{top}\n[source]\n{source}\n'
            f"[verify]\ndevice-code = {promise}\n{tables}\n"
        )
        return path

    def greet(self, greeting):
        (self.folder / "tiny/__init__.py").write_text(f'GREETING = "{greeting}"\n')

    def patch(self, greeting):
        (self.folder.parent / "fix.patch").write_text(GREETING_PATCH.format(greeting))
        return '[[patch]]\nfile = "fix.patch"\n'

    def require(self, *requirements):
        file = self.folder / "pyproject.toml"
        file.write_text(file.read_text().replace("requires = []", f"requires = {[*requirements]}"))

    def sdist(self, folder, version="1.0"):
        """Return the archive and its sha256."""
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"tiny-{version}.tar.gz"
        with tarfile.open(path, "w:gz") as archive:
            archive.add(self.folder, f"tiny-{version}")
        return path, sha256_of(path)
