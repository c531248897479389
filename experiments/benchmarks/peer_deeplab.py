"""DeepLab-v2 and its discriminator, in PyTorch."""

from torch import Tensor, nn

DEPTHS = {50: (3, 4, 6, 3), 101: (3, 4, 23, 3)}


def conv_norm(inputs: int, outputs: int, size: int = 1, stride: int = 1, rate: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2 * rate, dilation=rate, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs).requires_grad_(False))


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, rate: int) -> None:
        super().__init__()
        self.reduce = conv_norm(inputs, outputs // 4)
        self.spatial = conv_norm(outputs // 4, outputs // 4, 3, stride, rate)
        self.expand = conv_norm(outputs // 4, outputs)
        self.shortcut = nn.Identity() if inputs == outputs else conv_norm(inputs, outputs, stride=stride)

    def forward(self, x: Tensor) -> Tensor:
        y = self.expand(self.spatial(self.reduce(x).relu_()).relu_())
        return y.add_(self.shortcut(x)).relu_()


def dilated_resnet(depth: int) -> nn.Module:
    """At output stride 8, with frozen norm scales. As in ours, a stage's first block keeps the rate before it."""
    net, inputs = nn.Sequential(conv_norm(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)), 64
    stages = [(256, 1, 1, 1), (512, 2, 1, 1), (1024, 1, 1, 2), (2048, 1, 2, 4)]
    for blocks, (outputs, stride, first_rate, rate) in zip(DEPTHS[depth], stages, strict=True):
        net.append(Bottleneck(inputs, outputs, stride, first_rate))
        net.extend(Bottleneck(outputs, outputs, 1, rate) for _ in range(blocks - 1))
        inputs = outputs
    return net


class AtrousHead(nn.ModuleList):
    def __init__(self, classes: int) -> None:
        super().__init__(nn.Conv2d(2048, classes, 3, padding=rate, dilation=rate) for rate in (6, 12, 18, 24))

    def forward(self, x: Tensor) -> Tensor:
        first, *others = (conv(x) for conv in self)
        return sum(others, first)


def segmenter(depth: int, classes: int) -> nn.Module:
    return nn.Sequential(dilated_resnet(depth), AtrousHead(classes))


def discriminator(classes: int) -> nn.Module:
    net, inputs = nn.Sequential(), classes
    for outputs in (64, 128, 256, 512):
        net.extend([nn.Conv2d(inputs, outputs, 4, 2, 1), nn.LeakyReLU(0.2, inplace=True)])
        inputs = outputs
    return net.append(nn.Conv2d(inputs, 1, 4, 2, 1))
