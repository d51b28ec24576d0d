"""Render a small scene with gsplat, and compare the image and its gradients with torch on the CPU.

The backward kernels sum over warps and labeled partitions, so the gradients would show a wrong
wavefront size.
"""

import sys

import torch
from gsplat import rasterization
from gsplat.cuda import _torch_impl

NOT_RUN = 77
# None of these is a multiple of a warp or a tile.
GAUSSIANS, WIDTH, HEIGHT = 301, 50, 37
INTRINSICS = torch.tensor([[40.0, 0, WIDTH / 2], [0, 40, HEIGHT / 2], [0, 0, 1]]).repeat(2, 1, 1)
# Rounding can move a pixel across gsplat's thresholds, so errors are measured over a whole tensor.
TOLERANCE = 0.01

Tensors = dict[str, torch.Tensor]


def make_scene() -> Tensors:
    """Return Gaussians that are all in view of two cameras."""
    cameras = torch.eye(4).repeat(2, 1, 1)
    cameras[:, :3, 3] = torch.tensor([[0.0, 0.0, 4.0], [0.3, -0.2, 4.5]])
    return {
        "means": torch.rand(GAUSSIANS, 3) * 2 - 1,
        "quats": torch.randn(GAUSSIANS, 4),
        "scales": torch.rand(GAUSSIANS, 3) * 0.2 + 0.05,
        "opacities": torch.rand(GAUSSIANS) * 0.3 + 0.05,
        "colors": torch.rand(GAUSSIANS, 3),
        "viewmats": cameras,
    }


def render_with_torch(scene: Tensors) -> torch.Tensor:
    """Blend every Gaussian into every pixel, from front to back."""
    covariances, _ = _torch_impl._quat_scale_to_covar_preci(scene["quats"], scene["scales"])
    _, centers, depths, conics, _ = _torch_impl._fully_fused_projection(
        scene["means"], covariances, scene["viewmats"], INTRINSICS, WIDTH, HEIGHT
    )
    images = []
    for camera, order in enumerate(depths.argsort()):
        dx = centers[camera, order, 0] - (torch.arange(WIDTH)[None, :, None] + 0.5)
        dy = centers[camera, order, 1] - (torch.arange(HEIGHT)[:, None, None] + 0.5)
        xx, xy, yy = conics[camera, order].unbind(dim=1)
        falloff = torch.exp(-(xx * dx * dx + yy * dy * dy) / 2 - xy * dx * dy)
        alphas = scene["opacities"][order] * falloff
        alphas = alphas * (alphas >= 1 / 255)
        light_behind = (1 - alphas).cumprod(dim=2)
        weights = alphas * light_behind / (1 - alphas) * (light_behind > 1e-4)
        images.append(weights @ scene["colors"][order])
    return torch.stack(images)


def inputs_on(device: str, scene: Tensors) -> Tensors:
    return {name: value.to(device, copy=True).requires_grad_() for name, value in scene.items()}


def results_of(images: torch.Tensor, inputs: Tensors, weights: torch.Tensor) -> Tensors:
    images.backward(weights.to(images.device))
    gradients = {f"the gradient of {name}": value.grad.cpu() for name, value in inputs.items()}
    return {"the image": images.detach().cpu(), **gradients}


def compare(device: str) -> None:
    scene, weights = make_scene(), torch.rand(2, HEIGHT, WIDTH, 3)
    inputs = inputs_on("cpu", scene)
    expected = results_of(render_with_torch(inputs), inputs, weights)
    for packed in (False, True):
        inputs = inputs_on(device, scene)
        images, _, _ = rasterization(
            **inputs, Ks=INTRINSICS.to(device), width=WIDTH, height=HEIGHT, packed=packed
        )
        for name, actual in results_of(images, inputs, weights).items():
            error = (actual - expected[name]).norm() / expected[name].norm()
            if not error < TOLERANCE:
                sys.exit(f"with {packed=}, {name} differs from torch's by {error:.1%}")


def main() -> None:
    # With a CUDA build of torch, the device "cuda" is an NVIDIA card.
    if not torch.version.hip:
        print(f"torch {torch.__version__} is not built for ROCm")
        sys.exit(NOT_RUN)
    torch.manual_seed(0)
    compare("cuda")
    print("a rendered image and its gradients agree with torch")


if __name__ == "__main__":
    main()
