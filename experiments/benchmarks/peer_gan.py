"""SLNP-GAN's networks in PyTorch, as one would write them: with one-hot maps, and with upsampling before a 3x3."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

WIDTH, LATENT, SLOTS = 64, 100, 32


def unit(inputs: int, outputs: int, stride: int = 1, relu: bool = True) -> nn.Module:
    layers = [nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.InstanceNorm2d(outputs, affine=True)]
    return nn.Sequential(*layers, *[nn.ReLU(inplace=True)] * relu)


def up(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Upsample(scale_factor=2), unit(inputs, outputs))


class Skip(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def residuals(width: int, count: int) -> list[nn.Module]:
    return [Skip(unit(width, width), unit(width, width, relu=False)) for _ in range(count)]


def noise_prior() -> nn.Module:
    """The frozen decoder and encoder, to the mean and the log variance. Their batch norms count as folded in."""

    def residual_unit() -> nn.Module:
        first, second, third = (nn.Conv2d(256, 256, 3, 1, 1) for _ in range(3))
        return Skip(first, nn.ReLU(), second, nn.ReLU(), third)

    net, widths = (
        nn.Sequential(nn.Linear(LATENT, 4096), nn.Unflatten(1, (256, 4, 4)), residual_unit()),
        (256, 128, 64, 32, 3),
    )
    for index in range(4):
        net.extend([nn.ReLU(), nn.ConvTranspose2d(widths[index], widths[index + 1], 4, 2, 1)])
    net.append(nn.Tanh())
    for index in reversed(range(4)):
        net.extend([nn.Conv2d(widths[index + 1], widths[index], 3, 2, 1), nn.ReLU()])
    return net.extend([residual_unit(), nn.Flatten(), nn.Linear(4096, 2 * LATENT)]).requires_grad_(False)


class Generators(nn.Module):
    def __init__(self, channels: int, size: int) -> None:
        super().__init__()
        w, self.grid = WIDTH, size // 64
        self.prior, self.embed = noise_prior(), nn.Linear(channels, 2 * w)
        self.encode0 = nn.Sequential(unit(channels, w), *(unit(k * w, 2 * k * w, 2) for k in (1, 2, 4)))
        self.seed = nn.Sequential(
            *(nn.Linear(2 * w + LATENT, self.grid**2 * 4 * w), nn.ReLU(), nn.Unflatten(1, (-1, self.grid, self.grid))),
            *(up(4 * w, 2 * w), up(2 * w, w)),
        )
        self.decode0 = nn.Sequential(
            unit(9 * w + channels, 8 * w), *residuals(8 * w, 6), *(up(2 * k * w, k * w) for k in (4, 2, 1))
        )
        self.encode1 = nn.Sequential(unit(channels, w // 2), unit(w // 2, w, 2))
        self.classes, self.instance = nn.Embedding(channels, w), nn.Linear(2 * w, w)
        self.decode1 = nn.Sequential(nn.Conv2d(3 * w, 2 * w, 1), nn.ReLU(), *residuals(2 * w, 3), up(2 * w, w))
        self.image0, self.image1 = nn.Conv2d(w, 3, 3, 1, 1), nn.Conv2d(w, 3, 3, 1, 1)

    def forward(self, maps: list[Tensor], instances: Tensor, classes: Tensor) -> list[Tensor]:
        """`maps` are one-hot, at both sizes. `instances` [B, H, W] numbers the slots, and `classes` has each one's."""
        mean, log_variance = self.prior(torch.randn(len(instances), LATENT, device=instances.device)).chunk(2, 1)
        noise, shares = mean + (log_variance / 2).exp() * torch.randn_like(mean), F.avg_pool2d(maps[0], 8)
        seed = self.seed(torch.cat([self.embed(shares.mean((2, 3))), noise], 1))
        y0, mu1 = self.decode0(torch.cat([self.encode0(maps[0]), seed, shares], 1)), self.encode1(maps[1])

        slots = torch.arange(SLOTS, device=instances.device)[:, None, None]
        masks = F.max_pool2d((instances[:, None] == slots).float(), 2).flatten(2)
        means = masks / masks.sum(2, keepdim=True).clamp(min=1)
        v = self.instance(torch.cat([self.classes(classes), means @ mu1.flatten(2).mT], 2))
        context = (y0.flatten(2).mT @ v.mT).softmax(2) @ v
        spread = (means @ context).gather(1, instances.flatten(1)[..., None].expand(-1, -1, WIDTH))
        largest = F.max_pool2d(spread.mT.unflatten(2, instances.shape[1:]), 2)
        y1 = self.decode1(torch.cat([y0 + mu1, largest, context.mT.reshape(y0.shape)], 1))
        return [self.image0(y0).tanh(), self.image1(y1).tanh()]


class Discriminator(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        w = WIDTH
        self.layers = nn.ModuleList([nn.Conv2d(3 + channels, w, 4, 2, 1)]).extend(
            nn.Sequential(nn.Conv2d(k * w, 2 * k * w, 4, 2, 1, bias=False), nn.InstanceNorm2d(2 * k * w, affine=True))
            for k in (1, 2, 4)
        )
        self.embed, self.join = nn.Linear(channels, 2 * w), nn.Conv2d(10 * w, 8 * w, 1)
        self.logits = nn.Sequential(nn.Upsample(scale_factor=2), nn.Conv2d(8 * w, 1, 3, 1, 1))

    def forward(self, image: Tensor, one_hot: Tensor) -> list[Tensor]:
        """The hidden layers, and last the logits."""
        found = [torch.cat([image, one_hot], 1)]
        for layer in self.layers:
            found.append(F.leaky_relu(layer(found[-1]), 0.2))
        tiled = self.embed(one_hot.mean((2, 3)))[..., None, None].expand(-1, -1, *found[-1].shape[2:])
        found.append(F.leaky_relu(self.join(torch.cat([found[-1], tiled], 1)), 0.2))
        return [*found[1:], self.logits(found[-1])]
