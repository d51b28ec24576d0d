"""The build path, from a request to a published artifact. Start reading at `build.py`.

In the order in which a wheel passes through them:

    matrix/      turns flags or hipbuild.toml into one `BuildSpec` for each artifact
    draft/       guesses a recipe for a project that has none
    executors/   decides where each spec is built: here, in a container, or on Slurm
    plan/        chooses the toolchain and computes the build key; `job.py` holds the result
    lookup.py    looks the key up in the wheelhouse; `reuse.py` finishes a build that is done
    prepare.py   makes the workspace, with the source that `source/` fetches and patches
    steps/       runs CMake, make and the wheel's backend, with `launcher/` before the compiler
    package/     makes the wheel or archive
    checking.py  checks it, with the help of `loading.py` and `probe.py`, and stores it
    publish.py   lists it in its indexes

`fetch.py` only downloads, for a later offline build. `report.py` has the types of the results.
"""
