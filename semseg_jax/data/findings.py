"""Looking at every file of a run: which stop it, which are left out, and what the user should know."""

import collections
import dataclasses
from collections.abc import Collection, Mapping

import numpy as np

from semseg_jax.data import duplicates, survey
from semseg_jax.data.examples import Example
from semseg_jax.data.roles import SCORED, Roles
from semseg_jax.data.summaries import MaskSummary, summarize
from semseg_jax.errors import some

MOST_COPIES = 3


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
    thumbnails: dict[str, np.ndarray] = {}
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
        _leave_out_lookalikes(roles, thumbnails, findings)
    return summaries, findings


def _leave_out_lookalikes(roles: Roles, thumbnails: Mapping[str, np.ndarray], findings: Findings) -> None:
    """A photo has a few copies at most. If many look like it, the camera is fixed, and they differ in what matters."""
    scored = [key for role in SCORED for key in roles[role] if key in thumbnails and key not in roles["unlabeled"]]
    if not scored:
        return
    turns = [np.rot90(side, k) for key in scored for side in (thumbnails[key], thumbnails[key].T) for k in range(4)]
    alike = collections.defaultdict(set)
    for key, found in zip(thumbnails, duplicates.lookalikes(list(thumbnails.values()), turns), strict=True):
        for place in found:
            alike[scored[place // 8]].add(key)
    copies = {key for own, keys in alike.items() if len(keys - {own}) <= MOST_COPIES for key in keys}
    copies &= roles["unlabeled"].keys() | (roles["labeled"].keys() if roles["labeled"].keys() - copies else set())
    findings.lookalikes = sorted(copies)
    if names := [key.partition("/")[2] for key in findings.lookalikes]:
        findings.notes.append(f"{len(names)} images look just like a scored one, and are left out: {some(names)}.")
    if any(len(keys) > MOST_COPIES + 1 for keys in alike.values()):
        findings.notes.append(
            "many images look alike, as a fixed camera's do, and all are kept. If they are frames of one video or "
            "copies of one photo, the score is too high: give other scenes as data.val_images."
        )


def of_duplicates(examples: list[Example]) -> list[str]:
    """`examples` are all that the folders hold, with or without a role."""
    distinct = {getattr(example, "image_path", example): example for example in examples}
    groups = [f"({some([e.name for e in group], 3)})" for group in duplicates.same_bytes(distinct.values())]
    note = f"{len(groups)} images are there more than once: {some(groups)}. No duplicate of a scored one is trained on."
    return [note] if groups else []
