"""Looking at every file of a run: which stop it, which are left out, and what the user should know."""

import dataclasses
from collections.abc import Collection, Mapping

import numpy as np

from semseg_jax.data import duplicates, survey
from semseg_jax.data.examples import Example
from semseg_jax.data.roles import SCORED, Roles
from semseg_jax.data.summaries import MaskSummary, summarize
from semseg_jax.errors import some


@dataclasses.dataclass
class Findings:
    faults: list[str] = dataclasses.field(default_factory=list)  # No training starts until these are put right.
    unreadable: dict[str, str] = dataclasses.field(default_factory=dict)  # unlabelled images, by key, with the cause
    lookalikes: list[str] = dataclasses.field(default_factory=list)  # the keys of those that show a scored image
    notes: list[str] = dataclasses.field(default_factory=list)

    @property
    def left_out(self) -> set[str]:
        return {*self.unreadable, *self.lookalikes}


def inspect(
    roles: Roles, long_sides: Mapping[str, int], decoded: Collection[str], is_own_folder: bool
) -> tuple[dict[str, MaskSummary], Findings]:
    """The summary of each mask that can be used. Of the unlabelled images, those not `decoded` are only opened."""
    thumbnails: dict[str, np.ndarray | None] = {}
    summaries: dict[str, MaskSummary] = {}
    findings, only_opened = Findings(), {e for key, e in roles["unlabeled"].items() if key not in decoded}
    for role, examples in roles.items():

        def look(example: Example, role: str = role) -> tuple[MaskSummary | None, np.ndarray | None]:
            if role == "unlabeled" and example in only_opened:
                example.size()
                return None, None
            return None if role == "unlabeled" else summarize(example), example.thumbnail(long_sides[role])

        seen, faults = survey.each(look, examples, f"{role} images", whole=role != "unlabeled")
        summaries |= {key: summary for key, (summary, _) in seen.items() if summary}
        thumbnails |= {key: thumbnail for key, (_, thumbnail) in seen.items() if thumbnail is not None}
        if role == "unlabeled":
            findings.unreadable = faults
        else:
            findings.faults += faults.values()
    findings.faults += survey.turning_faults(list(summaries.values()))
    if is_own_folder:
        findings.lookalikes = _showing_scored_images(roles, thumbnails, summaries)
    if findings.lookalikes:
        names = [key.partition("/")[2] for key in findings.lookalikes]
        findings.notes.append(f"{len(names)} images look just like a scored one, and are left out: {some(names)}.")
    return summaries, findings


def _showing_scored_images(
    roles: Roles, thumbnails: Mapping[str, np.ndarray | None], summaries: Mapping[str, MaskSummary]
) -> list[str]:
    """A fixed camera's photos can differ by just a small defect, so a labelled one must have a like mask too."""
    scored = [key for role in SCORED for key in roles[role] if key in thumbnails and key not in roles["unlabeled"]]
    trained = [key for role in ("labeled", "unlabeled") for key in roles[role] if key in thumbnails]
    if not scored:
        return []

    def has_like_mask(key: str, other: str) -> bool:
        own, theirs = (np.sort(s.pixels[s.flat > 0]) / s.pixels.sum() for s in (summaries[key], summaries[other]))
        return own.shape == theirs.shape and np.allclose(own, theirs, rtol=0.05, atol=0)

    matches = duplicates.lookalikes(*([np.asarray(thumbnails[key]) for key in keys] for keys in (trained, scored)))
    found = [
        key
        for key, others in zip(trained, matches, strict=True)
        if any(key in roles["unlabeled"] or has_like_mask(key, scored[other]) for other in others)
    ]
    return found if roles["labeled"].keys() - {*found} else [key for key in found if key not in roles["labeled"]]


def of_duplicates(examples: list[Example]) -> list[str]:
    """`examples` are all that the folders hold, with or without a role."""
    distinct = {getattr(example, "image_path", example): example for example in examples}
    groups = [f"({some([e.name for e in group], 3)})" for group in duplicates.same_bytes(distinct.values())]
    note = f"{len(groups)} images are there more than once: {some(groups)}. No duplicate of a scored one is trained on."
    return [note] if groups else []
