"""The data of one run: its images by role and its classes, checked, and recorded so that the run can resume."""

import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from semseg_jax.console import warn
from semseg_jax.data import lists, survey, synthetic
from semseg_jax.data.classes import Classes, check_same_names
from semseg_jax.data.domains import TARGET, Domains, speaking_of_target
from semseg_jax.data.examples import Example, Source, WithOwnClasses
from semseg_jax.data.inference import check_values, infer_classes
from semseg_jax.data.roles import SCORED, Roles, assign_roles
from semseg_jax.data.settings import DataSettings
from semseg_jax.errors import require, some

Summaries = list[survey.MaskSummary]


@dataclasses.dataclass(frozen=True)
class Dataset:
    roles: Roles
    classes: Classes  # the model's, so the target's if there is one
    source_classes: Classes | None  # if there is a target: the same classes, in the labelled masks' values
    class_pixels: tuple[int, ...]  # over the labelled images
    ignored_pixels: int

    def __getitem__(self, role: str) -> list[Example]:
        own = self.source_classes
        return [WithOwnClasses(e, own) if own and not k.startswith(TARGET) else e for k, e in self.roles[role].items()]

    @property
    def final_split(self) -> str:
        return next(role for role in SCORED if self.roles[role])

    def domain(self, role: str) -> str | None:
        """Where the role's images are from, if the run has two domains."""
        if self.source_classes is None:
            return None
        return "target" if all(key.startswith(TARGET) for key in self.roles[role]) else "source"

    def to_json(self) -> dict[str, Any]:
        files = {
            role: {key: example.fingerprint(role != "unlabeled") for key, example in examples.items()}
            for role, examples in self.roles.items()
        }
        return {
            "classes": dataclasses.asdict(self.classes),
            "source_classes": dataclasses.asdict(self.source_classes) if self.source_classes else None,
            "class_pixels": self.class_pixels,
            "ignored_pixels": self.ignored_pixels,
            "files": files,
        }


def prepare(domains: Domains, seed: int, with_unlabeled: bool) -> Dataset:
    """Reads every file that the run will use. Without `with_unlabeled`, no unlabelled image is decoded."""
    source = domains.open()
    roles = assign_roles(source, domains, seed, with_unlabeled)
    if source.classes and source.target:  # Known without the masks, so a disagreement need not wait for them.
        _target_classes(source.target, domains, _classes(source, domains.data, []), [])
    scored = {key: example for role in SCORED for key, example in roles[role].items()}
    labeled = survey.summarize_all(list(roles["labeled"].values()))
    own, others = (
        survey.summarize_all([example for key, example in scored.items() if key.startswith(TARGET) == of_target])
        for of_target in (False, True)
    )
    source_classes = classes = _classes(source, domains.data, labeled + own)
    if source.target:
        classes = _target_classes(source.target, domains, source_classes, others)
    pixels = _counted("labelled", labeled, source_classes)
    if own:
        _counted("validation", own, source_classes)
    if others:
        with speaking_of_target():
            _counted("target's", others, classes)
    survey.check_images(list(roles["unlabeled"].values()))
    if domains.data.synthetic:
        synthetic.check_classes(Path(domains.data.synthetic), source_classes)
        survey.class_pixels(survey.summarize_all(list(roles["synthetic"].values())), source_classes)
    ignored = sum(int(summary.pixels.sum()) for summary in labeled) - sum(pixels)
    dataset = Dataset(roles, classes, source_classes if source.target else None, pixels, ignored)
    _warn_of_another_split(dataset, domains.deployed, bool((source.target or source).test))
    return dataset


def reopen(source: Source, stored: Mapping[str, Any], needed: Iterable[str]) -> Dataset:
    """The data set that `to_json` recorded. The files of the `needed` roles must all be there, unchanged."""
    present = source.everything()
    roles: Roles = {role: {} for role in stored["files"]}
    for role in needed:
        files = stored["files"][role]
        changed = [k for k in files if k not in present or present[k].fingerprint(role != "unlabeled") != files[k]]
        require(
            not changed,
            f"These {role} images, or their masks, have changed or gone since the run began: "
            f"{some([key.removeprefix(TARGET).partition('/')[2] for key in changed])}. "
            "Put them back, or train in another --workdir.",
        )
        roles[role] = {key: present[key] for key in files}
    classes, source_classes = (stored[key] and Classes.from_json(stored[key]) for key in ("classes", "source_classes"))
    return Dataset(roles, classes, source_classes, tuple(stored["class_pixels"]), stored["ignored_pixels"])


def _counted(kind: str, summaries: Summaries, classes: Classes) -> tuple[int, ...]:
    pixels = survey.class_pixels(summaries, classes)
    require(any(pixels), f"Every pixel of the {kind} masks is ignored. Check the masks and data.ignore.")
    return pixels


def _classes(source: Source, settings: DataSettings, summaries: Summaries) -> Classes:
    names = lists.class_names(settings.classes) if settings.classes else ()
    if source.classes is None:
        return infer_classes(summaries, names, settings.ignore)
    classes = source.classes.ignoring(settings.ignore)
    require(
        len(names) in (0, len(classes)),
        f"data.classes names {len(names)} classes, but {settings.name} has {len(classes)}. Leave data.classes out.",
    )
    return dataclasses.replace(classes, names=names or classes.names)


def _target_classes(target: Source, domains: Domains, of_source: Classes, summaries: Summaries) -> Classes:
    """Unless the target has classes of its own, its masks are read as the source's are."""
    settings = domains.deployed
    with speaking_of_target():
        is_another_data_set = target.classes and settings.name != domains.data.name
        if is_another_data_set or (settings.classes and (target.classes or summaries)):
            classes = _classes(target, settings, summaries)
        else:
            classes = of_source.ignoring(settings.ignore)
            check_values(summaries, classes, "the target's masks", ", or name their classes in data.classes")
        names = lists.class_names(settings.classes) if settings.classes else classes.names
    check_same_names(
        {"the source": of_source.names, "the target": names},
        "Both need the same classes in the same order: see data.classes and target.classes, and each one's ignore. "
        "For your own images, set target.name=folder and target.images.",
    )
    return dataclasses.replace(classes, names=of_source.names, means=of_source.means)


def _warn_of_another_split(dataset: Dataset, settings: DataSettings, has_test: bool) -> None:
    if dataset.domain(dataset.final_split) == "source":
        fix = "set data.eval_split=test" if has_test else "give a few of its images masks, in target.masks"
        warn(f"the final score is on the source's val, and says nothing of the target. To score that, {fix}.")
    elif dataset.final_split != settings.eval_split:
        warn(f"{settings.name} has no {settings.eval_split} masks, so the final score is on val.")
