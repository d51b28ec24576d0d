"""The wheel step: the project's own PEP 517 backend, and what it needs."""

import json
import re
import shlex
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from hipbuild.builder.environment import BuildEnvironment
from hipbuild.builder.pinned import Pinned
from hipbuild.builder.requirements import Resolver
from hipbuild.builder.torch_view import link_torch
from hipbuild.errors import BuildError
from hipbuild.recipe import expand

if TYPE_CHECKING:
    from build import ProjectBuilder

_IS_TORCH = re.compile(r"\s*torch(?![\w.-])", re.IGNORECASE)
# A hook's own command reads a temporary file, and so cannot be run again.
_BUILD_AGAIN = (
    "import build, json, sys; _, project, python, folder, config = sys.argv; "
    "print(build.ProjectBuilder(project, python).build('wheel', folder, json.loads(config)))"
)


@dataclass(frozen=True)
class Backend:
    environment: BuildEnvironment
    resolver: Resolver

    def install_requirements(self) -> Pinned:
        plan = self.environment.plan
        if plan.torch and plan.torch_view:
            # It comes after the build's own requirements. The path is relative to site-packages.
            site = self.environment.site_packages
            link_torch(site / "hipbuild-torch", plan.torch.folder, plan.torch_view)
            (site / "hipbuild-torch.pth").write_text("hipbuild-torch\n")
        with self._hooks("preparing the wheel") as hooks:
            return self._install({*hooks.build_system_requires, *plan.recipe.wheel.requires})

    def install_further_requirements(self, pinned: Pinned) -> Pinned:
        with self._hooks("preparing the wheel") as hooks:
            more = self._wanted(hooks.get_requires_for_build("wheel", self._config))
        return self._install({*pinned.asked, *more}) if more - set(pinned.asked) else pinned

    def build(self, pinned: Pinned) -> tuple[Path, Pinned]:
        """The backend is asked for more only now: a setup.py may insist on what CMake built."""
        pinned = self.install_further_requirements(pinned)
        with self._hooks("building the wheel") as hooks:
            return Path(hooks.build("wheel", self._output, self._config)), pinned

    @property
    def _output(self) -> Path:
        return self.environment.workspace / "dist"

    @property
    def _config(self) -> dict[str, str]:
        settings = self.environment.plan.recipe.wheel.config_settings
        return {
            name: expand(text, self.environment.placeholders) for name, text in settings.items()
        }

    def _wanted(self, requirements: Iterable[str]) -> set[str]:
        """The index's torch would be a CUDA build, and would hide the one to build against."""
        torch = self.environment.plan.torch
        return {text for text in requirements if not (torch and _IS_TORCH.match(text))}

    def _install(self, requirements: Iterable[str]) -> Pinned:
        pinned = self.resolver.pin(self._wanted(requirements))
        self.resolver.install(pinned, self.environment.python)
        return pinned

    @contextmanager
    def _hooks(self, title: str) -> Iterator["ProjectBuilder"]:
        from build import BuildBackendException, BuildException, ProjectBuilder, TypoWarning
        from pyproject_hooks import BuildBackendWarning

        # Upstream's deprecations are not the user's concern. catch_warnings is not for threads.
        for category in (TypoWarning, BuildBackendWarning):
            warnings.filterwarnings("ignore", category=category)

        environment = self.environment
        project, python, variables = environment.project, str(environment.python), self._variables()
        again = [sys.executable, "-I", "-c", _BUILD_AGAIN, project, python, self._output]

        def runner(
            cmd: Sequence[str],
            cwd: str | None = None,
            extra_environ: Mapping[str, str] | None = None,
        ) -> None:
            everything = {**variables, **(extra_environ or {})}
            repeat = [*map(str, again), json.dumps(self._config)]
            environment.run(title, cmd, everything, folder=Path(cwd or project), repeat=repeat)

        try:
            yield ProjectBuilder(project, python, runner)
        except (BuildException, BuildBackendException) as error:
            if isinstance(cause := getattr(error, "exception", None), BuildError):
                raise cause from None
            raise BuildError(
                "build-failed",
                f"{environment.plan.recipe.name} cannot be built as a wheel: {error}",
                hint=f"check [build-system] in its pyproject.toml; the tree is kept in {project}",
            ) from error

    def _variables(self) -> dict[str, str]:
        step = self.environment.plan.recipe.wheel
        variables = self.environment.variables(step)
        # Quoted only where needed: many a setup.py splits CMAKE_ARGS at spaces and knows no quotes.
        words = [
            shlex.quote(define) if re.search(r"""[\s'"\\]""", define) else define
            for define in self.environment.defines(step)
        ]
        variables["CMAKE_ARGS"] = " ".join([*words, variables.get("CMAKE_ARGS", "")]).strip()
        return variables
