"""fast_align's translation table format: `source<TAB>target<TAB>ln p` on each line, with NULL as `<eps>`."""

import math
import re
from pathlib import Path
from typing import BinaryIO

import numpy as np

from latentia.alignment.corpus import NULL
from latentia.alignment.sparse_table import Lexicon
from latentia.errors import InputError
from latentia.formats.text import read_tokens
from latentia.runtime.files import HEAD_SIZE, FileKind, write_atomically

_EPSILON = "<eps>"
_CHUNK_LINE_COUNT = 2**16  # lines per write


def _is_lexicon(file: BinaryIO) -> bool:
    """Return whether the first lines are entries. A numeric table can have the same shape, but contains no words."""
    lines = file.readlines(HEAD_SIZE)
    entries = [re.fullmatch(rb"(\S+\t\S+)\t(?:-[\d.e+-]+|-inf|0|[\d.]+e-\d+)\s*", line) for line in lines]
    return all(entries) and any(re.search(rb"[^\d.eE\t+-]", entry[1]) for entry in entries if entry)


FILE_KIND = FileKind("a translation table", _is_lexicon)


def write_lexicon(path: str | Path, lexicon: Lexicon, beam: float) -> None:
    """Write the entries with p ≥ max^(−beam), where max is their row's maximum, and always that maximum itself."""
    source, target, rows, columns, probabilities = lexicon
    logs, row_max = np.log(probabilities), np.full(len(source), -np.inf)
    np.maximum.at(row_max, rows, logs)
    with np.errstate(invalid="ignore"):
        kept = np.flatnonzero(logs >= np.fmin(row_max, -beam * row_max)[rows])
    kept, names = kept[np.argsort(rows[kept], kind="stable")], [_EPSILON, *source[1:]]
    with write_atomically(path, FILE_KIND) as file:
        for first in range(0, len(kept), _CHUNK_LINE_COUNT):
            chunk = kept[first : first + _CHUNK_LINE_COUNT]
            entries = zip(rows[chunk].tolist(), columns[chunk].tolist(), logs[chunk].tolist(), strict=True)
            text = "".join([f"{names[e]}\t{target[f]}\t{log:.10g}\n" for e, f, log in entries])
            file.write(text.encode(errors="surrogateescape"))


def read_lexicon(path: str | Path) -> Lexicon:
    """Read a translation table. Of duplicate entries, the last is used."""
    source, target, logs = {_EPSILON: 0}, {NULL: 0}, {}
    for line_number, line in enumerate(read_tokens(path).decode(errors="surrogateescape").split("\n"), 1):
        if not line.strip():
            continue
        try:
            e, f, text = line.rstrip().split("\t")
            log = float(text)
        except ValueError:
            log = math.nan
        if not log <= 1e-6:
            raise InputError(f"{path}, line {line_number}: expected a word, a tab, a word, a tab and a log-probability")
        logs[source.setdefault(e, len(source)) << 32 | target.setdefault(f, len(target))] = log
    if not logs:
        raise InputError(f"{path} contains no translations")
    keys, values = np.fromiter(logs, np.int64), np.exp(np.fromiter(logs.values(), float))
    return Lexicon(
        [NULL, *list(source)[1:]], list(target), (keys >> 32).astype(np.uint32), keys.astype(np.uint32), values
    )
