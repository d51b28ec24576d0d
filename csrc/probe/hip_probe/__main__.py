"""Run one test step on one GPU, in its own process. The last line of output is the result."""

import json
import sys
from pathlib import Path

from hip_probe import _native

USAGE = (
    "usage: python -m hip_probe self-test GPU | gemm GPU ROCBLAS_LIBRARY | load GPU BUNDLES_JSON"
)


def self_test(gpu: int) -> str:
    device = _native.devices()[gpu]
    properties = {name: getattr(device, name) for name in dir(device) if name[0] != "_"}
    print(json.dumps(properties), "running the kernels", sep="\n", flush=True)
    _native.check_arithmetic(gpu)
    _native.check_shared_memory(gpu)
    _native.check_wavefront(gpu)
    _native.check_cuda_layer(gpu)
    return "arithmetic, shared memory, a wavefront reduction and CUDA's warp functions are correct"


def gemm(gpu: int, library: str) -> str:
    _native.check_gemm(library, gpu)
    return "rocblas_sgemm gave the correct result"


def load(gpu: int, plan_file: str) -> str:
    plan = json.loads(Path(plan_file).read_text())
    for bundle in plan["bundles"]:
        print(f"loading {bundle['file']!a}", flush=True)
        with Path(plan["root"], bundle["file"]).open("rb") as file:
            file.seek(bundle["offset"])
            image = file.read(bundle["size"])
        try:
            _native.load_code(image, bundle["kernels"], gpu)
        except _native.HipError as error:
            sys.exit(f"{bundle['file']}: {error}")
    kernels = sum(len(bundle["kernels"]) for bundle in plan["bundles"])
    return f"{len(plan['bundles'])} code object(s) loaded, and {kernels} kernel(s) found in them"


def main(arguments: list[str]) -> None:
    steps = {("self-test", 2): self_test, ("gemm", 3): gemm, ("load", 3): load}
    if not (step := steps.get(("".join(arguments[:1]), len(arguments)))):
        sys.exit(USAGE)
    try:
        print(step(int(arguments[1]), *arguments[2:]))
    except (_native.HipError, _native.WrongAnswer) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(sys.argv[1:])
