"""The build path, from a request to a published artifact. Start reading at `build.py`.

The modules, in the order in which a build uses them:

    matrix/      turns flags or hipbuild.toml into one `BuildSpec` for each artifact
    draft/       generates a recipe for a project that has none
    executors/   decides where each spec is built: locally, in a container, or on Slurm
    plan/        chooses the toolchain and computes the build key; `job.py` wraps the result
    lookup.py    looks up the key in the wheelhouse; `reuse.py` handles a cache hit
    prepare.py   creates the workspace, with the source that `source/` fetches and patches
    steps/       runs CMake, make and the build backend; `launcher/` wraps the compiler
    package/     creates the wheel or archive
    checking.py  checks and stores the artifact, using `loading.py` and `probe.py`
    publish.py   adds the artifact to its indexes

`fetch.py` only downloads, for a later offline build. `report.py` defines the result types.
"""
