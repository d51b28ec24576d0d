"""Compare with torch's attention: on the GPU if a target is given, else in Triton's interpreter."""

import os
import sys
from types import SimpleNamespace

NOT_RUN = 77
OLDEST_INTERPRETER = (3, 7, 1)
# Variables that change what the kernels compute, or where they run.
STALE_PREFIXES = ("FLASH_ATTENTION_", "TRITON_INTERPRET", "TRITON_OVERRIDE_ARCH")
# For float16. The interpreter has no working bfloat16.
OUTPUT_LIMIT, GRADIENT_LIMIT = 4e-3, 1e-2


def give_up(reason):
    print(reason)
    sys.exit(NOT_RUN)


def prepare_interpreter():
    os.environ["TRITON_INTERPRET"] = "1"
    import triton

    if tuple(map(int, triton.__version__.split("+")[0].split(".")[:3])) < OLDEST_INTERPRETER:
        give_up(f"the interpreter of Triton {triton.__version__} cannot run it; that of 3.7.1 can")
    from triton.backends.compiler import GPUTarget

    # The kernels' tuning tables ask for a target when they are imported.
    target = GPUTarget("hip", "gfx90a", 64)
    triton.runtime.driver.set_active(
        SimpleNamespace(get_current_target=lambda: target, get_benchmarker=lambda: None)
    )
    from flash_attn import flash_attn_interface as interface

    for operator in (interface._flash_attn_forward, interface._flash_attn_backward):
        operator.register_kernel("cpu")(operator._init_fn)


def prepare_gpu():
    import torch
    import triton

    # With a CUDA build of torch, the device "cuda" is an NVIDIA card.
    if not torch.version.hip:
        give_up(f"torch {torch.__version__} is not built for ROCm")
    try:  # Triton compiles its driver at first use, with a C compiler and Python's headers.
        triton.runtime.driver.active.get_current_target()
    except Exception as error:  # noqa: BLE001
        give_up(f"Triton {triton.__version__} cannot use the GPU: {error!r}")


def largest_errors(device, causal):
    import torch
    from flash_attn import flash_attn_func

    torch.manual_seed(0)
    *inputs, weights = torch.randn(4, 2, 80, 2, 32).half()  # batch, tokens, heads, width
    ours = [tensor.to(device, copy=True).requires_grad_() for tensor in inputs]
    theirs = [tensor.float().requires_grad_() for tensor in inputs]
    actual = flash_attn_func(*ours, causal=causal)
    by_head = (tensor.transpose(1, 2) for tensor in theirs)
    attention = torch.nn.functional.scaled_dot_product_attention
    expected = attention(*by_head, is_causal=causal).transpose(1, 2)
    actual.backward(weights.to(device))
    expected.backward(weights.float())
    gradients = torch.stack([mine.grad.cpu() - other.grad for mine, other in zip(ours, theirs)])
    return float((actual.detach().cpu() - expected.detach()).abs().max()), float(
        gradients.abs().max()
    )


def main(on_gpu):
    for name in [name for name in os.environ if name.startswith(STALE_PREFIXES)]:
        del os.environ[name]
    (prepare_gpu if on_gpu else prepare_interpreter)()
    errors = [largest_errors("cuda" if on_gpu else "cpu", causal) for causal in (False, True)]
    for output, gradient in errors:
        if not (output <= OUTPUT_LIMIT and gradient <= GRADIENT_LIMIT):  # NaN fails too.
            sys.exit(f"it differs from torch by {output:.1e}, and its gradients by {gradient:.1e}")
    output, gradient = map(max, zip(*errors))
    print(f"within {output:.1e} of torch's attention, and its gradients within {gradient:.1e}")


if __name__ == "__main__":
    main(on_gpu=len(sys.argv) > 1)
