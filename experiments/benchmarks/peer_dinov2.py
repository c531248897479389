"""DINOv2-small in PyTorch: under a DPT head, and frozen under a light head with an image branch."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

WIDTH, HEADS, PATCH, TRAINED_GRID, DPT_WIDTH = 384, 6, 14, 37, 64


class Block(nn.Module):
    """In a frozen block, the layer scales count as folded into the weights."""

    def __init__(self, fused: bool, frozen: bool) -> None:
        super().__init__()
        self.qkv, self.output = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH)), nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )
        self.fused, self.scales = fused, None if frozen else nn.Parameter(torch.ones(2, WIDTH))

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        if self.fused:
            attended = F.scaled_dot_product_attention(q, k, v)
        else:
            attended = (q * q.shape[-1] ** -0.5 @ k.mT).softmax(-1) @ v
        x = x + self.scaled(self.output(attended.transpose(1, 2).flatten(2)), 0)
        return x + self.scaled(self.mlp(x), 1)

    def scaled(self, x: Tensor, index: int) -> Tensor:
        return x if self.scales is None else x * self.scales[index]


class Encoder(nn.Module):
    def __init__(self, grid: int, fused: bool, frozen: bool) -> None:
        super().__init__()
        self.patches, self.norm = nn.Conv2d(3, WIDTH, PATCH, PATCH), nn.LayerNorm(WIDTH)
        self.positions = nn.Parameter(torch.randn(1, WIDTH, grid, grid))
        self.blocks = nn.ModuleList(Block(fused, frozen) for _ in range(12))
        self.requires_grad_(not frozen)

    def forward(self, images: Tensor) -> list[Tensor]:
        """Four taps [B, C, h, w]."""
        patches, positions, taps = self.patches(images), self.positions, []
        if positions.shape[2:] != patches.shape[2:]:
            positions = F.interpolate(positions, patches.shape[2:], mode="bicubic")
        tokens = F.pad((patches + positions).flatten(2).mT, (0, 0, 1, 0))
        for index, block in enumerate(self.blocks, 1):
            tokens = block(tokens)
            if index % 3 == 0:
                taps.append(self.norm(tokens[:, 1:]).mT.unflatten(2, patches.shape[2:]))
        return taps


def residual() -> nn.Module:
    first, second = (nn.Conv2d(DPT_WIDTH, DPT_WIDTH, 3, 1, 1) for _ in range(2))
    return nn.Sequential(nn.ReLU(), first, nn.ReLU(True), second)


class Level(nn.Module):
    """One tap, rescaled and fused with the coarser ones. As in ours, the last 1x1 comes before the enlarging."""

    def __init__(self, hidden: int, rescale: nn.Module) -> None:
        super().__init__()
        last = nn.Conv2d(hidden, DPT_WIDTH, 3, 1, 1, bias=False)
        self.reassemble = nn.Sequential(nn.Conv2d(WIDTH, hidden, 1), rescale, last)
        self.lateral, self.merged, self.project = residual(), residual(), nn.Conv2d(DPT_WIDTH, DPT_WIDTH, 1)

    def forward(self, tap: Tensor, coarser: Tensor | None) -> Tensor:
        x = self.reassemble(tap)
        x = x + self.lateral(x)
        if coarser is not None:
            x = x + F.interpolate(coarser, x.shape[2:], mode="bilinear")
        return self.project(x + self.merged(x))


class Dpt(nn.Module):
    def __init__(self, classes: int, fused: bool) -> None:
        super().__init__()
        self.encoder = Encoder(TRAINED_GRID, fused, frozen=False)
        enlarged = [Level(hidden, nn.ConvTranspose2d(hidden, hidden, k, k)) for hidden, k in ((48, 4), (96, 2))]
        self.levels = nn.ModuleList([*enlarged, Level(192, nn.Identity()), Level(384, nn.Conv2d(384, 384, 3, 2, 1))])
        self.head = nn.Sequential(
            nn.Upsample(scale_factor=2, mode="bilinear"),
            *(nn.Conv2d(DPT_WIDTH, DPT_WIDTH, 3, 1, 1), nn.ReLU(True), nn.Conv2d(DPT_WIDTH, classes, 1)),
        )

    def forward(self, images: Tensor, factors: Tensor | None = None) -> Tensor:
        """`factors` [B, C, 1, 1] scale the taps' channels."""
        fused = None
        for level, tap in zip(self.levels[::-1], self.encoder(images)[::-1], strict=True):
            fused = level(tap if factors is None else tap * factors, fused)
        return self.head(fused)


def unit(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(True)
    )


class Frozen(nn.Module):
    """The head has the widths of ours at `model.head_width=128`. The positions are resized already."""

    def __init__(self, classes: int, size: int) -> None:
        super().__init__()
        self.encoder = Encoder(size // PATCH, fused=True, frozen=True)
        self.context = nn.Sequential(unit(4 * WIDTH, 128, 1), unit(128, 32))
        self.detail = nn.Sequential(unit(3, 16, stride=2), unit(16, 32, stride=2))
        self.fuse = nn.Sequential(unit(64, 32), unit(32, 32), nn.Conv2d(32, classes, 1))

    def forward(self, images: Tensor) -> Tensor:
        coarse, fine = self.context(torch.cat(self.encoder(images), 1)), self.detail(images)
        return self.fuse(torch.cat([F.interpolate(coarse, fine.shape[2:], mode="bilinear"), fine], 1))
