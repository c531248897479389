"""EfficientNet-B0 under NAS-FPN, in PyTorch. It pads symmetrically, which spares it TensorFlow's explicit padding."""

import torch.nn.functional as F
from torch import Tensor, nn

MULTIPLE = 128  # of an image's sides: the coarsest level's stride

# Repeats, kernel, stride, expansion and width, grouped by the level that they end in: 3, 4 and 5.
LEVELS = (
    ((1, 3, 1, 1, 16), (2, 3, 2, 6, 24), (2, 5, 2, 6, 40)),
    ((3, 3, 2, 6, 80), (3, 5, 1, 6, 112)),
    ((4, 5, 2, 6, 192), (1, 3, 1, 6, 320)),
)


def unit(inputs: int, outputs: int, size: int = 1, stride: int = 1, groups: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False), nn.BatchNorm2d(outputs)]


class InvertedBottleneck(nn.Module):
    def __init__(self, inputs: int, outputs: int, size: int, stride: int, expansion: int, drop_rate: float) -> None:
        super().__init__()
        hidden = inputs * expansion
        expand = [*unit(inputs, hidden), nn.SiLU(True)] if expansion > 1 else []
        self.spatial = nn.Sequential(*expand, *unit(hidden, hidden, size, stride, hidden), nn.SiLU(True))
        squeeze = [nn.Conv2d(hidden, inputs // 4, 1), nn.SiLU(True)]
        self.excite = nn.Sequential(*squeeze, nn.Conv2d(inputs // 4, hidden, 1), nn.Sigmoid())
        self.project = nn.Sequential(*unit(hidden, outputs))
        self.residual, self.drop_rate = stride == 1 and inputs == outputs, drop_rate

    def forward(self, x: Tensor) -> Tensor:
        y = self.spatial(x)
        y = self.project(y * self.excite(y.mean((2, 3), keepdim=True)))
        if self.residual and self.training:
            y = y * F.dropout(y.new_ones(len(y), 1, 1, 1), self.drop_rate)
        return x + y if self.residual else y


def fit(x: Tensor, level: Tensor) -> Tensor:
    if x.shape[2] > level.shape[2]:
        return F.max_pool2d(x, x.shape[2] // level.shape[2])
    return x if x.shape == level.shape else F.interpolate(x, level.shape[2:])


def gate(coarser: Tensor, finer: Tensor, level: Tensor) -> Tensor:
    a = fit(coarser, level)
    return a + fit(finer, level) * a.amax((2, 3), keepdim=True).sigmoid()


class Cell(nn.ModuleList):
    def __init__(self, width: int) -> None:
        super().__init__(
            nn.Sequential(nn.ReLU(), nn.Conv2d(width, width, 3, 1, 1, groups=width, bias=False), *unit(width, width))
            for _ in range(7)
        )

    def forward(self, levels: list[Tensor]) -> list[Tensor]:
        p3, p4, p5, p6, p7 = levels
        n6 = self[1](p4 + self[0](gate(p6, p4, p4)))
        n7 = self[2](p3 + fit(n6, p3))
        n8 = self[3](n6 + fit(n7, p4))
        n9 = self[4](gate(n8, n7, p5) + p5)
        n10 = self[5](gate(n9, n6, p7) + p7)
        return [n7, n8, n9, self[6](gate(n10, n9, p6)), n10]


class Segmenter(nn.Module):
    """With several `passes`, it gives one image's Monte Carlo samples. All before the dropout runs once."""

    def __init__(self, classes: int, width: int, cells: int, dropout: float = 0.0, passes: int = 1) -> None:
        super().__init__()
        self.dropout, self.passes = dropout, passes
        self.stages, self.laterals = nn.ModuleList(), nn.ModuleList()
        layers, inputs, count = [*unit(3, 32, 3, 2), nn.SiLU(True)], 32, 0
        for groups in LEVELS:
            for repeats, size, stride, expansion, outputs in groups:
                for step in [stride] + [1] * (repeats - 1):
                    layers.append(InvertedBottleneck(inputs, outputs, size, step, expansion, 0.2 * count / 16))
                    inputs, count = outputs, count + 1
            self.stages.append(nn.Sequential(*layers))
            self.laterals.append(nn.Sequential(*unit(inputs, width)))
            layers = []
        self.cells = nn.Sequential(*(Cell(width) for _ in range(cells)))
        convolutions = [layer for _ in range(3) for layer in (*unit(width, width, 3), nn.ReLU(True))]
        self.head, self.classifier = nn.Sequential(*convolutions), nn.Conv2d(width, classes, 1)

    def forward(self, x: Tensor) -> Tensor:
        size, levels = (x.shape[2] // 4, x.shape[3] // 4), []
        for stage, lateral in zip(self.stages, self.laterals, strict=True):
            x = stage(x)
            levels.append(lateral(x))
        levels += [F.max_pool2d(levels[-1], 2), F.max_pool2d(levels[-1], 4)]
        first, *others = (F.interpolate(level, size, mode="bilinear") for level in self.cells(levels))
        x, sampling = self.head(sum(others, first)), self.passes > 1
        x = x.expand(self.passes, -1, -1, -1) if sampling else x
        return self.classifier(F.dropout2d(x, self.dropout, self.training or sampling))
