"""The adversarial step in plain PyTorch and float64, pass by pass. It shares no code with semseg_jax.

python -m tests.references.torch_adversarial
"""

import numpy as np
import torch
import torch.nn.functional as F

from tests.references import adversarial_cases as cases


def convolve(x, kernel, bias=None, **options):
    return F.conv2d(x, kernel.permute(3, 2, 0, 1).contiguous(), bias, **options)


def resize(x, size):
    return F.interpolate(x, size, mode="bilinear", align_corners=True)


def bce(logits, target, valid):
    return F.binary_cross_entropy_with_logits(logits[valid], torch.full_like(logits[valid], target))


class Network:
    """Holds the tensors whose names start with `prefix`."""

    prefix = ""

    def __init__(self, case, tensors):
        self.case = case
        self.tensors = {k.removeprefix(self.prefix): v for k, v in tensors.items() if k.startswith(self.prefix)}
        self.params = {k.removeprefix("params/"): v for k, v in self.tensors.items() if k.startswith("params/")}

    def requires_grad_(self, wanted):
        for name, tensor in self.params.items():
            tensor.requires_grad_(wanted and not (self.case.freeze_norms and "/norm/" in name))


class Segmenter(Network):
    prefix = "segmenter/"

    def __call__(self, images):
        mean, deviation = images.new_tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
        stem = F.relu(self.unit("1", ((images / 255 - mean) / deviation).permute(0, 3, 1, 2), stride=2))
        stages = [F.max_pool2d(stem, 3, 2, 1)]
        for stage in (1, 2, 3, 4):
            stages.append(self.stage(stage, stages[-1]))
        if self.case.head == "deeplabv2":
            return resize(self.classify("classifier", stages[4]), cases.SIZE)
        logits = self.classify("classifier0", stages[4])
        for name, tap in ("classifier1", stages[1]), ("classifier2", stem):
            logits = resize(logits, tap.shape[2:]) + self.classify(name, tap)
        return resize(logits, cases.SIZE)

    def stage(self, stage, x):
        # As in torchvision, the first 3x3 of a dilated stage keeps the rate of the stage before.
        stride, first_rate, rate = {1: (1, 1, 1), 2: (2, 1, 1), 3: (1, 1, 2), 4: (1, 2, 4)}[stage]
        x = self.block(f"layer{stage}_0", x, stride, first_rate, rate)
        for index in range(1, self.case.depths[stage - 1]):
            x = self.block(f"layer{stage}_{index}", x, 1, rate, rate)
        return self.attend(f"after_stage_{stage}", x) if stage in self.case.attention else x

    def block(self, name, x, stride, first_rate, rate):
        if self.case.bottleneck:
            y = F.relu(self.unit(f"{name}/1", x))
            y = self.unit(f"{name}/3", F.relu(self.unit(f"{name}/2", y, stride, first_rate)))
        else:
            y = self.unit(f"{name}/2", F.relu(self.unit(f"{name}/1", x, stride, first_rate)), 1, rate)
        return F.relu(y + (x if x.shape == y.shape else self.unit(f"{name}/downsample", x, stride)))

    def unit(self, name, x, stride=1, rate=1):
        kernel = self.params[f"backbone/{name}/conv/kernel"]
        x = convolve(x, kernel, stride=stride, padding=rate * (len(kernel) // 2), dilation=rate)
        statistics = (self.tensors[f"batch_stats/backbone/{name}/norm/{leaf}"] for leaf in ("mean", "var"))
        affine = (self.params[f"backbone/{name}/norm/{leaf}"] for leaf in ("scale", "bias"))
        return F.batch_norm(x, *statistics, *affine, training=True)

    def attend(self, name, x):
        def project(part, y):
            return convolve(y, self.params[f"{name}/{part}/kernel"], self.params[f"{name}/{part}/bias"])

        q, k, v = (project(part, x).flatten(2).mT for part in ("query", "key", "value"))
        context = F.scaled_dot_product_attention(q, k, v, scale=1.0).mT.unflatten(2, x.shape[2:])
        return x + self.params[f"{name}/alpha"] * project("output", context)

    def classify(self, name, x):
        branches = zip(
            self.params[f"head/{name}/kernel"], self.params[f"head/{name}/bias"], (6, 12, 18, 24), strict=True
        )
        return sum(convolve(x, kernel, bias, padding=rate, dilation=rate) for kernel, bias, rate in branches)


class Discriminator(Network):
    prefix = "discriminator/"

    def __call__(self, x):
        for index in range(5):
            x = convolve(x, self.kernel(index), self.params[f"conv{index}/bias"], stride=2, padding=1)
            x = F.leaky_relu(x, 0.2) if index < 4 else x
        return resize(x, cases.SIZE)[:, 0]

    def kernel(self, index):
        kernel = self.params[f"conv{index}/kernel"]
        if not self.case.spectral_norm:
            return kernel
        u, v = self.vectors[index]
        return kernel / (v @ kernel.flatten(0, 2) @ u)

    @torch.no_grad()
    def power_iteration(self):
        self.vectors = []
        for index in range(5):
            matrix, name = self.params[f"conv{index}/kernel"].flatten(0, 2), f"spectral/norm{index}/conv{index}/kernel"
            v = F.normalize(matrix @ self.tensors[f"{name}/u"][0], dim=0)
            u = F.normalize(v @ matrix, dim=0)
            self.tensors[f"{name}/u"].copy_(u)
            self.tensors[f"{name}/sigma"].copy_(v @ matrix @ u)
            self.vectors.append((u, v))


def labeled_pass(case, g, d, image, label, valid):
    z = g(image.double())
    p = z.softmax(1) * (label != 255)[:, None]
    ce, adv = F.cross_entropy(z, label.long(), ignore_index=255), bce(d(p), 1, valid)
    loss = ce + case.w_adv * adv
    loss.backward()
    return loss, p.detach(), {"loss_ce": ce, "loss_adv": adv}


def unlabeled_pass(case, g, d, step, image, valid):
    z = g(image.double())
    p = z.softmax(1) * valid[:, None]
    confidence = d(p)
    trusted = (confidence.detach().sigmoid() > case.threshold) & valid
    adv, semi = bce(confidence, 1, valid), z.new_zeros(())
    if step >= case.warmup_steps and trusted.any():
        semi = F.cross_entropy(z, z.detach().argmax(1).masked_fill(~trusted, 255), ignore_index=255)
    loss = case.w_adv_unlabeled * adv + case.w_semi * semi
    loss.backward()
    metrics = {"loss_adv_unlabeled": adv, "loss_semi": semi, "trusted_share": trusted[valid].double().mean()}
    return loss, p.detach(), metrics


def discriminator_passes(d, fakes, fakes_valid, label, valid):
    on_fake = bce(d(torch.cat(fakes)), 0, torch.cat(fakes_valid)) / 2
    on_fake.backward()
    one_hot = torch.stack([label == index for index in range(cases.CLASSES)], 1).double()
    on_real = bce(d(one_hot), 1, valid) / 2
    on_real.backward()
    return on_fake + on_real


def backward_passes(case, g, d, step):
    """Leaves the gradients on the weights, and returns the loss terms."""
    labeled, unlabeled = ({k: torch.tensor(v) for k, v in fields.items()} for fields in cases.batch(step).values())
    if case.spectral_norm:
        d.power_iteration()
    d.requires_grad_(False)
    loss, p, metrics = labeled_pass(case, g, d, **labeled)
    loss_u, p_u, metrics_u = unlabeled_pass(case, g, d, step, **unlabeled)
    d.requires_grad_(True)
    seen = 2 if case.discriminator_sees_unlabeled else 1
    fakes, fakes_valid = [p, p_u][:seen], [labeled["valid"], unlabeled["valid"]][:seen]
    loss_d = discriminator_passes(d, fakes, fakes_valid, labeled["label"], labeled["valid"])
    return {"loss": loss + loss_u, "loss_d": loss_d, **metrics, **metrics_u}


def poly_schedules(g, d):
    backbone = [tensor for name, tensor in g.params.items() if name.startswith("backbone/") and tensor.requires_grad]
    rest = [tensor for name, tensor in g.params.items() if not name.startswith("backbone/")]
    groups = [{"params": backbone}, {"params": rest, "lr": cases.RATE * cases.HEAD_MULTIPLIER}]
    sgd = torch.optim.SGD(groups, cases.RATE, cases.MOMENTUM, weight_decay=cases.DECAY)
    adam = torch.optim.Adam(d.params.values(), cases.DISCRIMINATOR_RATE, cases.BETAS)
    return [torch.optim.lr_scheduler.PolynomialLR(optimizer, cases.STEPS_PLANNED, 0.9) for optimizer in (sgd, adam)]


def digests(case):
    initial, found = cases.weights(case), {}
    tensors = {name: torch.tensor(value, dtype=torch.float64) for name, value in initial.items()}
    g, d = Segmenter(case, tensors), Discriminator(case, tensors)
    g.requires_grad_(True)
    schedules = poly_schedules(g, d)
    for step in range(cases.STEPS_TAKEN):
        found |= {f"{step}/metric/{name}": value.item() for name, value in backward_passes(case, g, d, step).items()}
        found |= {f"{step}/gradient/{k}": v.grad.numpy().copy() for k, v in tensors.items() if v.requires_grad}
        for schedule in schedules:
            schedule.optimizer.step()
            schedule.optimizer.zero_grad()
            schedule.step()
        found |= {f"{step}/change/{k}": v.detach().numpy() - initial[k] for k, v in tensors.items()}
    return {name: cases.digest(value) for name, value in found.items()}


def main():
    arrays = {}
    for name, case in cases.CASES.items():
        found = digests(case)
        arrays |= {f"{name}_names": list(found), f"{name}_digests": list(found.values())}
    np.savez_compressed(cases.STORED, **arrays)


if __name__ == "__main__":
    main()
