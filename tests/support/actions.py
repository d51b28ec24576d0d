"""Run a GitHub Actions workflow on this machine, each job in a directory of its own.

The `run:` steps are the workflow's own. The actions are fakes with the real ones' restrictions.
"""

import fnmatch
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from support.command import call

FORBIDDEN_IN_ARTIFACTS = re.compile(r'[":<>|*?\r\n\\/]')
# hipbuild is installed already. `gh` has one use, which is to request a deployment.
PROGRAMS = {
    "pip": 'test "$1 $2" = "install -r" && test -s "$3"',
    "gh": 'test -n "$GH_TOKEN" && test "$*" = "api --method POST repos/team/wheels/pages/builds"'
    ' && touch "$HOME/deploy"',
}


@dataclass
class GitHub:
    """A repository, with its caches and its Pages site."""

    directory: Path
    site: Path
    workflow: dict
    secrets: dict = field(default_factory=dict)
    caches: dict = field(default_factory=dict)
    runs: int = 0

    def __post_init__(self):
        self.remote = self.directory / "wheels.git"
        call("git", "init", "--bare", self.remote)
        (self.directory / "bin").mkdir()
        for name in ("hipbuild", "python3"):
            program = Path(sys.executable).with_name(name)
            self.add_program(name, f'exec "{program}" "$@"')
        for name, script in PROGRAMS.items():
            self.add_program(name, script)

    def add_program(self, name, script):
        (self.directory / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.directory / "bin" / name).chmod(0o755)

    def commit_of(self, branch):
        return call("git", "rev-parse", branch, cwd=self.remote).strip()

    def deploy(self):
        """Serve the branch, as Pages does after a person's push or on request."""
        shutil.rmtree(self.site, ignore_errors=True)
        call("git", "clone", "--branch=wheelhouse", self.remote, self.site)
        shutil.rmtree(self.site / ".git")

    def start(self):
        self.runs += 1
        return Run(self, self.runs, self.commit_of("main"))


@dataclass
class Run:
    github: GitHub
    id: int
    commit: str
    attempt: int = 1
    artifacts: dict = field(default_factory=dict)
    outputs: dict = field(default_factory=dict)
    jobs: dict = field(default_factory=dict)
    """The latest attempt of each job, by its name and its matrix values."""

    @property
    def failed(self):
        return [name for name, job in self.jobs.items() if job.has_failed]

    @property
    def log(self):
        return "\n".join(f"== {name}\n{job.log}" for name, job in self.jobs.items())

    def finish(self, until=None):
        """Run the jobs that have not passed yet, up to the one named `until`."""
        for name, definition in self.github.workflow["jobs"].items():
            assert "if" not in definition
            needed = definition.get("needs")
            if name == until or any(job.split()[0] == needed for job in self.failed):
                break
            for number, matrix in enumerate(self._matrix_of(definition)):
                title = " ".join([name, *matrix.values()])
                if title not in self.jobs or title in self.failed:
                    self.jobs[title] = Job(self, number, matrix)
                    outputs = self.jobs[title].run_steps(definition)
                    self.outputs |= {f"needs.{name}.outputs.{k}": v for k, v in outputs.items()}
        return self

    def rerun_failed_jobs(self):
        self.attempt += 1
        return self.finish()

    def _matrix_of(self, definition):
        if "strategy" not in definition:
            return [{}]
        assert definition["strategy"]["fail-fast"] is False
        include = definition["strategy"]["matrix"]["include"]
        return json.loads(self.outputs[re.fullmatch(r"\${{ fromJSON\((.*)\) }}", include)[1]])


class Job:
    def __init__(self, run, number, matrix):
        self.run, self.github = run, run.github
        self.home = Path(tempfile.mkdtemp(prefix="job-", dir=run.github.directory))
        self.workspace = self.home / "work"
        self.workspace.mkdir()
        self.log, self.has_failed, self._post_steps = "", False, []
        self.context = {
            "github.workspace": self.workspace,
            "github.run_id": run.id,
            "github.run_attempt": str(run.attempt),
            "github.token": "token",
            "strategy.job-index": number,
            **{f"matrix.{name}": value for name, value in matrix.items()},
            **{f"secrets.{name}": value for name, value in self.github.secrets.items()},
        }
        self.env = self._expand_all(self.github.workflow["env"])
        self.context |= {f"env.{name}": value for name, value in self.env.items()}

    def run_steps(self, definition):
        """Run the job, and return its outputs."""
        for step in definition["steps"]:
            if not self._should_run(step.get("if", "")):
                continue
            outputs = self._run_script(step) if "run" in step else self._run_action(step)
            prefix = f"steps.{step.get('id')}"
            self.context[f"{prefix}.outcome"] = "success"
            self.context |= {f"{prefix}.outputs.{k}": v for k, v in (outputs or {}).items()}
        if self.has_failed:
            return {}
        for action in self._post_steps:
            action()
        return self._expand_all(definition.get("outputs", {}))

    def _should_run(self, condition):
        comparisons = re.findall(r"(\S+) ([!=])= '(.*?)'", condition)
        is_true = all((self.context.get(k) == v) == (sign == "=") for k, sign, v in comparisons)
        return is_true and (not self.has_failed or "!cancelled()" in condition)

    def _expand(self, text):
        def value_of(match):
            if pattern := re.fullmatch(r"hashFiles\('(.*)'\)", match[1]):
                files = sorted(filter(Path.is_file, self.workspace.glob(pattern[1])))
                assert files
                return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()
            return str(self.context[match[1]])

        return re.sub(r"\${{ (.*?) }}", value_of, str(text))

    def _expand_all(self, table):
        return {name: self._expand(value) for name, value in table.items()}

    def _run_script(self, step):
        (output := self.home / "output").write_text("")
        runner = {
            "HOME": str(self.home),
            "HIPBUILD_CACHE_DIR": str(self.home / ".cache/hipbuild"),
            "GIT_CONFIG_GLOBAL": os.devnull,
            "PATH": f"{self.github.directory}/bin:{os.environ['PATH']}",
            "GITHUB_OUTPUT": str(output),
            "GITHUB_REF": "refs/heads/main",
            "GITHUB_REPOSITORY": "team/wheels",
            "GITHUB_SHA": self.run.commit,
        }
        result = subprocess.run(
            ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", self._expand(step["run"])],
            cwd=self.workspace / step.get("working-directory", ""),
            env=os.environ | runner | self.env | self._expand_all(step.get("env", {})),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        self.log += result.stdout
        self.has_failed |= result.returncode != 0
        if (self.home / "deploy").exists():
            self.github.deploy()
        return dict(line.split("=", 1) for line in output.read_text().splitlines())

    def _run_action(self, step):
        name = re.fullmatch(r"actions/(.*)@v\d+", step["uses"])[1]
        inputs = {key.replace("-", "_"): v for key, v in self._expand_all(step["with"]).items()}
        return getattr(self, "_" + re.sub(r"\W", "_", name))(**inputs)

    def _checkout(self, path, ref=None, persist_credentials="True"):
        directory = self.workspace / path
        call("git", "init", directory)
        call("git", "remote", "add", "origin", self.github.remote.as_uri(), cwd=directory)
        call("git", "fetch", "--depth=1", "origin", ref or self.run.commit, cwd=directory)
        call("git", "checkout", "-B", ref or "main", "FETCH_HEAD", cwd=directory)
        if persist_credentials == "False":
            call("git", "remote", "remove", "origin", cwd=directory)

    def _setup_python(self, python_version):
        assert python_version.split()

    def _cache(self, path, key):
        self._cache_restore(path, key)
        self._post_steps.append(lambda: self._cache_save(path, key))

    def _cache_restore(self, path, key, restore_keys=None):
        assert "," not in key
        prefixes = (key, *filter(None, [restore_keys]))
        if matches := [name for name in self.github.caches if name.startswith(prefixes)]:
            call("tar", "-xf", self.github.caches[matches[-1]], cwd=self.workspace)
        return {"cache-primary-key": key}

    def _cache_save(self, path, key):
        """An entry is never replaced."""
        if key not in self.github.caches and (self.workspace / path).exists():
            self.github.caches[key] = self.home / f"{path}.tar"
            call("tar", "-cf", self.github.caches[key], path, cwd=self.workspace)

    def _upload_artifact(self, name, path, overwrite="False", **_):
        assert not FORBIDDEN_IN_ARTIFACTS.search(name + path)
        assert not path.startswith(".")
        assert overwrite == "True" or name not in self.run.artifacts
        self.run.artifacts[name] = self.workspace / path

    def _download_artifact(self, pattern, path, merge_multiple):
        assert merge_multiple == "True"
        (self.workspace / path).mkdir()
        for name in fnmatch.filter(self.run.artifacts, pattern):
            shutil.copy(self.run.artifacts[name], self.workspace / path)
