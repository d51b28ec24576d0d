"""Compare each step of NF4 quantization with torch on the CPU.

A kernel that assumes the wrong wavefront size gets some blocks wrong and the others right, which
an average would hide. So every scale, code and product is compared on its own.
"""

import os
import sys

import torch

NOT_RUN = 77
# None is the library's default, which is what models use.
BLOCK_SIZES = (None, 128, 1024)
# A value that is halfway between two codes may be rounded to either.
CODE_TOLERANCE = 1e-4
# These allow for float16. The first is relative to each weight, the second to a typical product.
WEIGHT_TOLERANCE, PRODUCT_TOLERANCE = 2e-3, 2e-2


def require(is_right: torch.Tensor, what: str) -> None:
    """Report a wrong answer unless every element is true."""
    if wrong := int((~is_right).sum()):
        sys.exit(f"{wrong} of {is_right.numel()} {what} are wrong")


def compare(device: str, block_size: "int | None") -> None:
    import bitsandbytes
    from bitsandbytes import functional

    torch.manual_seed(0)
    weights, inputs = torch.randn(512, 1024).half(), torch.randn(4, 1024).half()
    options = {"blocksize": block_size} if block_size else {}
    packed, state = functional.quantize_4bit(weights.to(device), quant_type="nf4", **options)
    in_blocks = f"in blocks of {state.blocksize}"

    blocks = weights.float().view(-1, state.blocksize)
    scales = blocks.abs().amax(dim=1, keepdim=True)
    require(state.absmax.cpu().view(-1, 1) == scales, f"scales {in_blocks}")

    levels, pairs = state.code.float().cpu(), packed.cpu().view(-1).long()
    chosen = levels[torch.stack([pairs >> 4, pairs & 15], dim=1)].view_as(blocks)
    scaled = blocks / scales
    nearest = (scaled.unsqueeze(-1) - levels).abs().amin(dim=-1)
    require((scaled - chosen).abs() <= nearest + CODE_TOLERANCE, f"codes {in_blocks}")

    expected = (chosen * scales).view_as(weights)
    restored = functional.dequantize_4bit(packed, state).float().cpu()
    require(torch.isclose(restored, expected, rtol=WEIGHT_TOLERANCE), f"weights {in_blocks}")

    # With more rows, matmul_4bit leaves the product to torch, and would not test this build.
    row, rows = inputs[:1].to(device), inputs.to(device)
    products = {
        "gemv_4bit": functional.gemv_4bit(row, packed.t(), state=state),
        "matmul_4bit for one row": bitsandbytes.matmul_4bit(row, packed.t(), state),
        "matmul_4bit": bitsandbytes.matmul_4bit(rows, packed.t(), state),
    }
    for name, product in products.items():
        exact = inputs[: len(product)].float() @ expected.T
        error = (product.float().cpu() - exact).abs()
        require(error <= PRODUCT_TOLERANCE * exact.std(), f"results of {name} {in_blocks}")


def main() -> None:
    # With a CUDA build of torch, the device "cuda" is an NVIDIA card.
    if not torch.version.hip:
        print(f"torch {torch.__version__} is not built for ROCm")
        sys.exit(NOT_RUN)
    # These make bitsandbytes load a library with another name.
    for name in ("BNB_ROCM_VERSION", "BNB_CUDA_VERSION"):
        os.environ.pop(name, None)
    from bitsandbytes.cextension import lib

    # The import succeeds even if the library does not load.
    if lib.compiled_with_cuda is not True:
        raise RuntimeError("bitsandbytes did not load its ROCm library")
    for block_size in BLOCK_SIZES:
        compare("cuda", block_size)
    print("every scale, code, weight and product agrees with torch")


if __name__ == "__main__":
    main()
