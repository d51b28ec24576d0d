"""A 4-bit round trip and a GEMV, against torch. A wrong wavefront size gives only noise."""

import sys

import torch

NOT_RUN = 77
# NF4 loses 9 to 11 % of a normal sample. The GEMV only rounds to 16 bits.
ROUND_TRIP_LIMIT = 0.15
GEMV_LIMIT = 0.02


def relative_error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    return float((actual.float().cpu() - expected).norm() / expected.norm())


def compare(device: str) -> str:
    import bitsandbytes.functional as bnb

    torch.manual_seed(0)
    weights, vector = torch.randn(512, 1024), torch.randn(1, 1024).half()
    errors = {}
    for blocksize in (128, 1024):
        packed, state = bnb.quantize_4bit(
            weights.half().to(device), blocksize=blocksize, quant_type="nf4"
        )
        restored = bnb.dequantize_4bit(packed, state).float().cpu()
        product = bnb.gemv_4bit(vector.to(device), packed.t(), state=state)
        errors = {
            "the round trip": (relative_error(restored, weights), ROUND_TRIP_LIMIT),
            "the GEMV": (relative_error(product, vector.float() @ restored.T), GEMV_LIMIT),
        }
        for name, (error, limit) in errors.items():
            if not error <= limit:  # NaN fails too.
                sys.exit(
                    f"{name} is off by {error:.1%} in blocks of {blocksize}; {limit:.0%} is allowed"
                )
    return ", ".join(f"{name} is within {error:.2%}" for name, (error, _) in errors.items())


def main() -> None:
    try:
        torch.ones(8, device="cuda").sum().item()
    except (AssertionError, RuntimeError) as error:
        print(f"torch itself cannot use the GPU: {str(error).splitlines()[0]}")
        sys.exit(NOT_RUN)
    from bitsandbytes.cextension import lib

    # The import succeeds even if the library does not load.
    if lib.compiled_with_cuda is not True:
        sys.exit("bitsandbytes did not load its ROCm library")
    print(compare("cuda"))


if __name__ == "__main__":
    main()
