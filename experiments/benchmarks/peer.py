"""The worker for PyTorch's steps. It may run in an interpreter that has torch and nothing else."""

import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from experiments.benchmarks import peer_dinov2, peer_efficientnet, peer_gan, worker
from experiments.benchmarks.worker import Job, Result, Step

DEPTHS = {50: (3, 4, 6, 3), 101: (3, 4, 23, 3)}
IGNORE = 255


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


def discriminator(classes: int) -> nn.Module:
    net, inputs = nn.Sequential(), classes
    for outputs in (64, 128, 256, 512):
        net.extend([nn.Conv2d(inputs, outputs, 4, 2, 1), nn.LeakyReLU(0.2, inplace=True)])
        inputs = outputs
    return net.append(nn.Conv2d(inputs, 1, 4, 2, 1))


class Form:
    """Puts networks and inputs on the job's device, in its layout and precision."""

    def __init__(self, job: Job) -> None:
        self.job, self.device = job, "cuda" if job.device == "gpu" else "cpu"
        self.layout = torch.channels_last if job.channels_last else torch.contiguous_format

    def placed(self, module: nn.Module) -> Callable[..., Any]:
        """Moves `module`, and returns a function that runs it in the job's precision."""
        module.to(self.device, memory_format=self.layout)
        forward = torch.compile(module, dynamic=False) if self.job.compiled else module
        return torch.autocast(self.device, torch.bfloat16, enabled=self.job.precision == "bfloat16")(forward)

    def network(self, module: nn.Module, resized: bool = True) -> Callable[[Tensor], Tensor]:
        """As `placed`, for float32 logits at the size of the crop."""
        forward = self.placed(module)

        def logits(x: Tensor) -> Tensor:
            coarse = forward(x).float()
            return F.interpolate(coarse, x.shape[2:], mode="bilinear", align_corners=True) if resized else coarse

        return logits

    def one_hot(self, labels: Tensor, channels: int) -> Tensor:
        return self.maps(channels, labels.shape[1:]).zero_().scatter_(1, labels[:, None], 1.0)

    def maps(self, channels: int, size: tuple[int, int] | None = None) -> Tensor:
        shape = (self.job.batch, channels, *(size or (self.job.size, self.job.size)))
        return torch.empty(shape, device=self.device, memory_format=self.layout)

    def labels(self, size: tuple[int, int] | None = None) -> Tensor:
        return self.maps(1, size)[:, 0].random_(self.job.classes).long()

    def finish(self, *optimizers: torch.optim.Optimizer) -> None:
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        if self.device == "cuda":
            torch.cuda.synchronize()


def bce(logits: Tensor, real: bool) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, (torch.ones_like if real else torch.zeros_like)(logits))


def adversarial(job: Job) -> Step:
    """The published passes, each with its own backward pass. Unlike ours, it masks no padding or ignored pixels."""
    form = Form(job)
    g_module, d_module = nn.Sequential(dilated_resnet(job.depth), AtrousHead(job.classes)), discriminator(job.classes)
    g, d = form.network(g_module), form.network(d_module)
    sgd = torch.optim.SGD([w for w in g_module.parameters() if w.requires_grad], 2.5e-4, 0.9, weight_decay=1e-4)
    adam = torch.optim.Adam(d_module.parameters(), 1e-4, betas=(0.9, 0.99))
    labeled, unlabeled, labels = form.maps(3).normal_(), form.maps(3).normal_(), form.labels()

    def unlabeled_pass() -> None:
        logits = g(unlabeled)
        verdict = d(logits.softmax(1))
        targets = torch.where(verdict.squeeze(1).sigmoid() > 0.2, logits.argmax(1), IGNORE)
        (0.1 * F.cross_entropy(logits, targets, ignore_index=IGNORE) + 0.001 * bce(verdict, True)).backward()

    def labeled_pass() -> Tensor:
        logits = g(labeled)
        prediction = logits.softmax(1)
        (F.cross_entropy(logits, labels, ignore_index=IGNORE) + 0.01 * bce(d(prediction), True)).backward()
        return prediction.detach()

    def step() -> None:
        d_module.requires_grad_(False)
        unlabeled_pass()
        prediction = labeled_pass()
        d_module.requires_grad_(True)
        (bce(d(prediction), False) / 2).backward()
        (bce(d(form.one_hot(labels, job.classes)), True) / 2).backward()
        form.finish(sgd, adam)

    return step


def adaptation(job: Job) -> Step:
    """A backward pass for each domain and each discriminator's input. Unlike ours, it restyles no image."""
    form, (source_size, target_size) = Form(job), worker.adaptation_crops(job)
    g_module = nn.Sequential(dilated_resnet(job.depth), AtrousHead(job.classes))
    d_modules = nn.ModuleList([discriminator(job.classes), discriminator(job.classes)])
    g, inter, intra = form.network(g_module), form.network(d_modules[0], resized=False), form.network(d_modules[1])
    sgd = torch.optim.SGD([w for w in g_module.parameters() if w.requires_grad], 2.5e-4, 0.9, weight_decay=5e-4)
    adam = torch.optim.Adam(d_modules.parameters(), 1e-4, betas=(0.9, 0.99))
    source, target = form.maps(3, source_size).normal_(), form.maps(3, target_size).normal_()
    labels, pseudo, confidence = (
        form.labels(source_size),
        form.labels(target_size),
        form.maps(1, target_size).uniform_(),
    )
    easy = (confidence > 0.5).float()

    def mean(values: Tensor, weights: Tensor) -> Tensor:
        return (values * weights).sum() / weights.sum()

    def source_pass() -> Tensor:
        logits = g(source)
        F.cross_entropy(logits, labels, ignore_index=IGNORE).backward()
        return logits.detach().softmax(1)

    def target_pass() -> Tensor:
        logits = g(target)
        maps = logits.softmax(1)
        loss = mean(F.cross_entropy(logits, pseudo, reduction="none")[:, None], easy)
        loss += 9 * mean((maps.gather(1, pseudo[:, None]) - confidence).abs(), easy)
        (loss + 0.05 * mean(F.softplus(-intra(maps)), 1 - easy) + 0.01 * bce(inter(maps), True)).backward()
        return maps.detach()

    def step() -> None:
        d_modules.requires_grad_(False)
        source_maps, target_maps = source_pass(), target_pass()
        d_modules.requires_grad_(True)
        (bce(inter(source_maps), True) / 2).backward()
        (bce(inter(target_maps), False) / 2).backward()
        verdict = intra(target_maps)
        ((mean(F.softplus(-verdict), easy) + mean(F.softplus(verdict), 1 - easy)) / 2).backward()
        form.finish(sgd, adam)

    return step


def _supervised(form: Form, module: nn.Module, optimizer: Callable[[list[Tensor]], torch.optim.Optimizer]) -> Step:
    network, images, labels = form.network(module), form.maps(3).normal_(), form.labels()
    stepping = optimizer([weight for weight in module.parameters() if weight.requires_grad])

    def step() -> None:
        F.cross_entropy(network(images), labels, ignore_index=IGNORE).backward()
        form.finish(stepping)

    return step


def efficientnet(job: Job) -> Step:
    module = peer_efficientnet.Segmenter(job.classes, worker.PYRAMID_WIDTH, worker.PYRAMID_CELLS)
    return _supervised(Form(job), module, lambda weights: torch.optim.SGD(weights, 2.5e-4, 0.9, weight_decay=1e-5))


def frozen(job: Job) -> Step:
    return _supervised(Form(job), peer_dinov2.Segmenter(job.classes, job.size), torch.optim.AdamW)


def _generator(form: Form) -> tuple[nn.Module, Callable[[], tuple[list[Tensor], list[Tensor]]]]:
    """The module, and a function that gives the one-hot maps and the images, at both sizes."""
    channels, labels = form.job.classes + 1, form.labels()
    module, instances = peer_gan.Generators(channels, form.job.size), labels % peer_gan.SLOTS
    g, classes = form.placed(module), labels[:, 0, : peer_gan.SLOTS]

    def draw() -> tuple[list[Tensor], list[Tensor]]:
        maps = [form.one_hot(labels[:, ::2, ::2], channels), form.one_hot(labels, channels)]
        return maps, g(maps, instances, classes)

    return module, draw


def gan(job: Job) -> Step:
    """As in ours, one forward pass serves both losses. It steps with Adam, which is less work than AMM."""
    form, d_modules = Form(job), nn.ModuleList(peer_gan.Discriminator(job.classes + 1) for _ in range(2))
    (g_module, draw), ds, real = _generator(form), list(map(form.placed, d_modules)), form.maps(3).uniform_(-1, 1)
    g_weights, d_weights = ([w for w in module.parameters() if w.requires_grad] for module in (g_module, d_modules))
    optimizers = torch.optim.Adam(g_weights, 1e-4), torch.optim.Adam(d_weights, 4e-4)

    def step() -> None:
        g_loss = d_loss = 0
        for d, one_hot, fake, truth in zip(ds, *draw(), (F.avg_pool2d(real, 2), real), strict=True):
            (*wanted, on_real), (*found, on_fake) = d(truth, one_hot), d(fake, one_hot)
            matching = sum(F.l1_loss(a, b.detach()).float() for a, b in zip(found, wanted, strict=True)) / len(found)
            g_loss += bce(on_fake.float(), True) + 10 * matching
            d_loss += (bce(on_real.float(), True) + bce(on_fake.float(), False)) / 2
        d_loss.backward(inputs=d_weights, retain_graph=True)
        g_loss.backward(inputs=g_weights)
        form.finish(*optimizers)

    return step


def synthesize(job: Job) -> Step:
    _, draw = _generator(Form(job))
    return torch.no_grad()(lambda: ((draw()[1][1].float() + 1) * 127.5).round().byte().cpu())


def main(job: Job) -> None:
    on_gpu = job.device == "gpu"
    if on_gpu and not torch.cuda.is_available():
        sys.exit(f"JAX runs on a GPU, but PyTorch {torch.__version__} sees none. Give another --peer-python.")
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    seconds = worker.time_steps(globals()[job.function](job), job.steps)
    peak = torch.cuda.max_memory_allocated() if on_gpu else worker.peak_resident_bytes()
    form = job.precision + ", channels last" * job.channels_last + (", torch.compile" if job.compiled else ", eager")
    worker.send(
        Result(form, f"PyTorch {torch.__version__}", torch.cuda.get_device_name() if on_gpu else "", *seconds, peak)
    )


if __name__ == "__main__":
    main(worker.received_job())
