"""The text files that users bring: their lines, and lists of images."""

import collections
import csv
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

import charset_normalizer

from semseg_jax.data.files import SUFFIXES
from semseg_jax.errors import require, some

MAX_BYTES = 64 << 20
COMMENT = re.compile(r"#(?![0-9a-fA-F]{6}[\s,;:=]+\S)")  # A line may start with a colour.


def read_lines(path: Path, key: str) -> list[tuple[int, str]]:
    """The numbered lines that hold something other than a comment."""
    require(path.is_file(), f"{key}: there is no file {path}. Check the path.")
    require(path.stat().st_size <= MAX_BYTES, f"{key}: {path} is over {MAX_BYTES >> 20} MiB, too large for a list.")
    text = charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16"], threshold=2.0).best()
    require(text is not None, f"{key}: {path} is not Unicode text. Save it as UTF-8.")
    lines = [_visible(line).strip() for line in str(text).splitlines()]
    kept = [(number, line) for number, line in enumerate(lines, 1) if line.strip(',;" \t') and not COMMENT.match(line)]
    require(all(len(line) < 100_000 for _, line in kept), f"{key}: {path} has a line too long for a list of names.")
    require(kept, f"{key}: {path} is empty. It should hold one name a line.")
    return kept


def _visible(text: str) -> str:
    return re.sub("[\ufeff\u200b\x00\x1a]", "", unicodedata.normalize("NFC", text).replace("\xa0", " "))


def fields(line: str, separators: str) -> list[str]:
    delimiter = next((separator for separator in separators if separator in line), ",")
    return [field.strip() for field in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]


def _tails(name: str) -> Iterator[str]:
    """a/b/c.jpg -> a/b/c, b/c, c."""
    name = _visible(name).replace("\\", "/").casefold().strip("\"'“” ")
    name = name.rpartition(".")[0] if name.endswith(SUFFIXES) else name
    parts = name.removesuffix("_leftimg8bit").split("/")
    return ("/".join(parts[start:]) for start in range(len(parts)))


class _Index:
    def __init__(self, names: Sequence[str]) -> None:
        self._whole, self._tails = {next(_tails(name)): [name] for name in names}, collections.defaultdict(list)
        for name in names:
            for tail in _tails(name):
                self._tails[tail].append(name)

    def find(self, path: str) -> list[str]:
        """The name that `path` ends in, or else the names that end in `path`."""
        tails = list(_tails(path))
        return next((self._whole[tail] for tail in tails if tail in self._whole), self._tails.get(tails[0], []))

    def on_line(self, line: str) -> list[str]:
        """The images that a line could mean. Names may hold spaces, so longer readings go first."""
        up_to_ending = re.match(rf"(?i).*?({'|'.join(map(re.escape, SUFFIXES))})\b", line)
        for reading in (up_to_ending[0] if up_to_ending else line, fields(line, "\t;,")[0], line.split()[0]):
            found, rest = self.find(reading), line[line.find(reading) + len(reading) :].strip(',;" \t')
            others = self.on_line(rest) if found and 0 < len(rest) < 500 else []
            if found and (not rest or others or up_to_ending):
                return sorted({*found, *others})
        return []


def select(path: Path, key: str, names: Sequence[str], kind: str = "images") -> set[str]:
    """Those of `names` that the file lists, as bare names or paths. A mask after the image is passed over."""
    index, selected, unknown = _Index(names), set(), []
    for number, line in read_lines(path, key):
        matches = index.on_line(line)
        require(
            len(matches) < 2,
            f"{key}: line {number} of {path} fits {some(matches)}. Write one image a line, with its subfolder.",
        )
        selected.update(matches)
        if not matches:
            unknown.append(f"line {number} ({line[:80]})")
    require(
        not unknown,
        f"{key}: {path} names images that are not among the {len(names)} {kind}: "
        f"{some(unknown, 3)}. Remove these lines, or check that the list is for this data set.",
    )
    return selected
