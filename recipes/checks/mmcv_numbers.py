"""Compare mmcv's CARAFE and correlation with torch on the CPU.

These are the operators that sum over a warp, so they would show a wrong wavefront size. The
extension is loaded directly, because importing mmcv needs mmengine and OpenCV.
"""

import importlib
import os
import sys
from pathlib import Path
from types import ModuleType

import torch
from torch.nn.functional import interpolate, unfold
from torch.testing import assert_close

NOT_RUN = 77
# More channels than a wavefront has lanes, so that every lane adds to a sum.
BATCH, CHANNELS, HEIGHT, WIDTH = 2, 100, 8, 12
WINDOW, SCALE = 3, 2
FLOAT32 = {"rtol": 1e-4, "atol": 1e-4}


def windows_of(images: torch.Tensor) -> torch.Tensor:
    """Return the window around each pixel, with the shape (batch, channel, offset, y, x)."""
    return unfold(images, WINDOW, padding=WINDOW // 2).view(BATCH, CHANNELS, -1, HEIGHT, WIDTH)


def compare_carafe(extension: ModuleType, device: str) -> None:
    features = torch.randn(BATCH, CHANNELS, HEIGHT, WIDTH, requires_grad=True)
    masks = torch.rand(BATCH, WINDOW**2, HEIGHT * SCALE, WIDTH * SCALE, requires_grad=True)
    windows = interpolate(windows_of(features), scale_factor=(1, SCALE, SCALE))
    expected = (windows * masks[:, None]).sum(dim=2)
    gradient = torch.randn_like(expected)
    expected.backward(gradient)

    def zeros(like: torch.Tensor) -> torch.Tensor:
        return torch.zeros(like.shape, device=device)

    # The caller provides every buffer. The backward pass reuses the transposed features.
    sizes = {"kernel_size": WINDOW, "group_size": 1, "scale_factor": SCALE}
    inputs = [features.detach().to(device), masks.detach().to(device)]
    transposed, output = zeros(features), zeros(expected)
    extension.carafe_forward(*inputs, transposed, zeros(expected), zeros(masks), output, **sizes)
    assert_close(output.cpu(), expected, **FLOAT32)

    buffers = [zeros(like) for like in (expected, expected, features, masks)]
    gradients = [zeros(features), zeros(masks)]
    extension.carafe_backward(
        gradient.to(device), transposed, inputs[1], *buffers, *gradients, **sizes
    )
    assert_close([each.cpu() for each in gradients], [features.grad, masks.grad], **FLOAT32)


def compare_correlation(extension: ModuleType, device: str) -> None:
    first, second = torch.randn(2, BATCH, CHANNELS, HEIGHT, WIDTH)
    expected = (first[:, :, None] * windows_of(second)).sum(dim=1)
    output = torch.zeros(BATCH, WINDOW, WINDOW, HEIGHT, WIDTH, device=device)
    sizes = {"k": 1, "patch": WINDOW, "pad": 0, "dilation": 1, "dilation_patch": 1, "d": 1}
    arguments = {name + axis: size for name, size in sizes.items() for axis in "HW"}
    extension.correlation_forward(first.to(device), second.to(device), output, **arguments)
    assert_close(output.cpu().flatten(1, 2), expected, **FLOAT32)


def main() -> None:
    # With a CUDA build of torch, the device "cuda" is an NVIDIA card.
    if not torch.version.hip:
        print(f"torch {torch.__version__} is not built for ROCm")
        sys.exit(NOT_RUN)
    sys.path.append(str(Path(os.environ["HIPBUILD_ARTIFACT"], "mmcv")))
    extension = importlib.import_module("_ext")
    torch.manual_seed(0)
    compare_carafe(extension, "cuda")
    compare_correlation(extension, "cuda")
    print("CARAFE, its gradients and correlation agree with torch")


if __name__ == "__main__":
    main()
