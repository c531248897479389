"""A frozen DINOv2-small under a light head with an image branch, in PyTorch, with fused attention."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

WIDTH, HEADS, PATCH = 384, 6, 14


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv, self.output = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH)), nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: Tensor) -> Tensor:
        """The layer scales count as folded into the weights."""
        attended = F.scaled_dot_product_attention(*self.qkv(x).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4))
        x = x + self.output(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


def unit(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(True)
    )


class Segmenter(nn.Module):
    """The head has the widths of ours at `model.head_width=128`."""

    def __init__(self, classes: int, size: int) -> None:
        super().__init__()
        self.patches, self.norm = nn.Conv2d(3, WIDTH, PATCH, PATCH), nn.LayerNorm(WIDTH)
        self.positions = nn.Parameter(torch.randn((size // PATCH) ** 2, WIDTH))  # already resized
        self.blocks = nn.ModuleList(Block() for _ in range(12))
        self.requires_grad_(False)
        self.context = nn.Sequential(unit(4 * WIDTH, 128, 1), unit(128, 32))
        self.detail = nn.Sequential(unit(3, 16, stride=2), unit(16, 32, stride=2))
        self.fuse = nn.Sequential(unit(64, 32), unit(32, 32), nn.Conv2d(32, classes, 1))

    def forward(self, images: Tensor) -> Tensor:
        patches, taps = self.patches(images), []
        tokens = F.pad(patches.flatten(2).mT + self.positions, (0, 0, 1, 0))
        for index, block in enumerate(self.blocks, 1):
            tokens = block(tokens)
            if index % 3 == 0:
                taps.append(self.norm(tokens[:, 1:]))
        coarse, fine = self.context(torch.cat(taps, 2).mT.unflatten(2, patches.shape[2:])), self.detail(images)
        return self.fuse(torch.cat([F.interpolate(coarse, fine.shape[2:], mode="bilinear"), fine], 1))
