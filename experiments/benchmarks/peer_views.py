"""The strong views in PyTorch: a batch at a time and on the device, as ours are. Images are [B, 3, H, W] in 0..255."""

import torch
import torch.nn.functional as F
from torch import Tensor

BLUR_REACH = 6


def strong_colors(x: Tensor) -> Tensor:
    jitter, grey, blur, brightness, contrast, saturation, hue, sigma = torch.rand(8, len(x), 1, 1, 1, device=x.device)
    y = (x * (0.5 + brightness)).clamp(0, 255)
    y = torch.lerp(_grey(y).mean((2, 3), keepdim=True), y, 0.5 + contrast).clamp(0, 255)
    y = torch.lerp(_grey(y), y, 0.5 + saturation).clamp(0, 255)
    x = torch.where(jitter < 0.8, _turn_hue(y, (hue - 0.5) / 2), x)
    return _blurred(torch.where(grey < 0.2, _grey(x), x), torch.where(blur < 0.5, 0.1 + 1.9 * sigma, 0.01))


def cutmix(fields: list[Tensor]) -> list[Tensor]:
    """Half of the images get a box of the one before, in all the fields [B, ..., H, W]."""
    batch, side, device = len(fields[0]), fields[0].shape[-1], fields[0].device
    chosen, area, ratio, top, left = torch.rand(5, batch, 1, 1, device=device)
    area, ratio, at = 0.02 + 0.38 * area, 0.3 ** (2 * ratio - 1), torch.arange(side, device=device) / side

    def span(length: Tensor, place: Tensor) -> Tensor:
        start = place * (1 - length)
        return (start <= at) & (at < start + length)

    box = span((area * ratio).sqrt(), top).mT & span((area / ratio).sqrt(), left) & (chosen < 0.5)
    return [torch.where(box[:, None] if field.ndim == 4 else box, field.roll(1, 0), field) for field in fields]


def complementary_factors(batch: int, channels: int, device: str) -> Tensor:
    """[2 B, C, 1, 1]: each view keeps half of the channels, doubled. Half of the images keep all."""
    first = 2.0 * (torch.rand(batch, channels, 1, 1, device=device) < 0.5)
    first[torch.randperm(batch, device=device)[: batch // 2]] = 1
    return torch.cat([first, 2 - first])


def _grey(x: Tensor) -> Tensor:
    return 0.299 * x[:, :1] + 0.587 * x[:, 1:2] + 0.114 * x[:, 2:]


def _turn_hue(x: Tensor, turn: Tensor) -> Tensor:
    (red, green, blue), top = x.chunk(3, 1), x.amax(1, keepdim=True)
    chroma = top - x.amin(1, keepdim=True)
    past = torch.where(top == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    sixths = torch.where(top == red, green - blue, past) / chroma.clamp(min=1e-6) + 6 * turn
    k = torch.cat([sixths + 5, sixths + 3, sixths + 1], 1) % 6
    return top - chroma * torch.minimum(k, 4 - k).clamp(0, 1)


def _blurred(x: Tensor, sigma: Tensor) -> Tensor:
    offsets = torch.arange(-BLUR_REACH, BLUR_REACH + 1, device=x.device)
    kernels = (-((offsets / sigma) ** 2) / 2).softmax(-1).repeat_interleave(3, 0)
    planes = F.pad(x, (BLUR_REACH,) * 4, "replicate").flatten(0, 1)[None]
    for kernel in (kernels, kernels.mT):
        planes = F.conv2d(planes, kernel, groups=len(kernel))
    return planes.reshape(x.shape)
