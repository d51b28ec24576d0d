"""Have Triton compile the forward and backward kernels for a target, with no GPU."""

import os
import sys
from pathlib import Path

NOT_RUN = 77
OLDEST_TRITON = (3, 5, 1)


class AbsentGpu:
    """Answers what Triton asks its driver before it compiles."""

    def __init__(self, target):
        self.target = target

    def get_current_target(self):
        return self.target

    def get_current_device(self):
        return 0

    def get_current_stream(self, _device):
        return 0

    def get_benchmarker(self):
        return None


def control(_pointer):
    """An empty kernel. If it fails to compile, the problem is in Triton."""
    return


def compile_instead_of_launching(processor):
    import triton
    from triton.backends.compiler import GPUTarget

    wavefront = 64 if processor.startswith(("gfx8", "gfx9")) else 32
    triton.runtime.driver.set_active(AbsentGpu(GPUTarget("hip", processor, wavefront)))
    launch = triton.JITFunction.run

    def compile_only(function, *arguments, **options):
        kernel = launch(function, *arguments, **{**options, "warmup": True})
        Path(f"{kernel.name}-{kernel.hash[:8]}.hsaco").write_bytes(kernel.asm["hsaco"])

    triton.JITFunction.run = compile_only


def main(target):
    for name in [name for name in os.environ if name.startswith(("TRITON_", "FLASH_ATTENTION_"))]:
        del os.environ[name]
    os.environ["TRITON_CACHE_DIR"] = str(Path("../triton-cache").resolve())
    import torch
    import triton

    if tuple(map(int, triton.__version__.split("+")[0].split(".")[:3])) < OLDEST_TRITON:
        print(f"Triton {triton.__version__} cannot compile with no GPU; 3.5.1 can")
        sys.exit(NOT_RUN)
    if "generic" in target:
        print("Triton compiles for one processor, and not for a generic target")
        sys.exit(NOT_RUN)
    try:
        compile_instead_of_launching(target.partition(":")[0])
        triton.jit(control)[1,](torch.zeros(1))
    except Exception as error:  # noqa: BLE001
        print(f"Triton {triton.__version__} compiles nothing for {target} here: {error!r}")
        sys.exit(NOT_RUN)
    next(Path().glob("control*")).unlink()
    from flash_attn import flash_attn_func, flash_attn_interface

    for operator in (
        flash_attn_interface._flash_attn_forward,
        flash_attn_interface._flash_attn_backward,
    ):
        operator.register_kernel("cpu")(operator._init_fn)
    for causal in (False, True):
        q, k, v = torch.zeros(3, 1, 128, 2, 64, dtype=torch.float16, requires_grad=True)
        flash_attn_func(q, k, v, causal=causal).sum().backward()


if __name__ == "__main__":
    main(sys.argv[1])
