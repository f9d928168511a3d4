"""Alignment models as a header and arrays. The kernels do no bounds checks, so every index is validated on reading."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from latentia.alignment.agreement import BUCKET_COUNT, JUMP_CLASS_COUNT, AgreementModel, StemVocabulary, WordCounts
from latentia.alignment.directed import DirectedModel
from latentia.alignment.engine import SparseLayout
from latentia.alignment.position_priors import TENSION_BOUNDS, PairShapes
from latentia.alignment.row_updates import RowNormalizer
from latentia.alignment.sparse_table import SparseTable
from latentia.formats.saved import Arrays
from latentia.runtime.array_types import Array

Header = Mapping[str, Any]


def pack_models(models: AgreementModel | list[DirectedModel]) -> tuple[Header, Arrays]:
    """Return the header and arrays of `models`. The vocabularies are the first model's source and target."""
    if isinstance(models, AgreementModel):
        arrays = {"counts": models.counts, **_prefix_names(0, models.table._asdict())}
        arrays |= _prefix_names(0, models.word_counts[0]._asdict()) | _prefix_names(1, models.word_counts[1]._asdict())
        return {"vocabularies": [vocabulary.words for vocabulary in models.vocabularies]}, arrays
    arrays = {}
    for k, model in enumerate(models):
        arrays |= _prefix_names(k, {**model.layout.table._asdict(), "shapes": model.layout.shapes.keys, **model.params})
    ratios = [model.length_ratio for model in models]
    return {"vocabularies": [models[0].source, models[0].target], "length_ratios": ratios}, arrays


def unpack_agreement_model(header: Header, arrays: Arrays, p_null: float, update: RowNormalizer) -> AgreementModel:
    left, right = vocabularies = _read_vocabularies(header)
    table = _read_table(arrays, 0, len(left), len(right))
    word_counts = [
        WordCounts(
            *(
                _validate_values(
                    arrays[f"{k}.{name}"], (2, JUMP_CLASS_COUNT, BUCKET_COUNT) if name == "jumps" else (len(words),)
                )
                for name in WordCounts._fields
            )
        )
        for k, words in enumerate(vocabularies)
    ]
    counts = _validate_values(arrays["counts"], table.rows.shape)
    return AgreementModel(
        (StemVocabulary(left), StemVocabulary(right)), (word_counts[0], word_counts[1]), table, counts, p_null, update
    )


def unpack_directed_model(header: Header, arrays: Arrays, k: int, null: bool, p_null: float) -> DirectedModel:
    source, target = _read_vocabularies(header)[:: -1 if k else 1]
    table, shapes = _read_table(arrays, k, len(source), len(target)), PairShapes(arrays[f"{k}.shapes"].astype(np.int64))
    sizes = {"translation": table.rows.shape, "position": (shapes.cell_offsets[-1],), "jump": (BUCKET_COUNT,)}
    present = ["translation", *(name for name in ("position", "jump") if f"{k}.{name}" in arrays)]
    params = {name: _validate_values(arrays[f"{k}.{name}"], sizes[name]) for name in present}
    if f"{k}.tension" in arrays:
        params["tension"] = np.array(float(arrays[f"{k}.tension"]))
        _require_valid(abs(params["tension"]) <= TENSION_BOUNDS[1], f"|tension| exceeds {TENSION_BOUNDS[1]}")
    return DirectedModel(
        source, target, SparseLayout(table, shapes, null, p_null * null), params, float(header["length_ratios"][k])
    )


def _prefix_names(k: int, arrays: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{k}.{name}": array for name, array in arrays.items()}


def _read_vocabularies(header: Header) -> list[list[str]]:
    for words in header["vocabularies"]:
        _require_valid(
            words[0] == "" and all(isinstance(word, str) for word in words), "a vocabulary is not a list of words"
        )
        _require_valid(len(set(words)) == len(words), "a vocabulary repeats a word")
    return header["vocabularies"]


def _read_table(arrays: Arrays, k: int, height: int, width: int) -> SparseTable:
    starts, rows = (
        np.ascontiguousarray(arrays[f"{k}.starts"], np.int64),
        np.ascontiguousarray(arrays[f"{k}.rows"], np.uint32),
    )
    _require_valid(starts.shape == (width + 1,) and rows.shape == (starts[-1],), "the table's sizes are inconsistent")
    _require_valid(
        np.diff(starts, prepend=0).min() >= 0 and rows.max(initial=0) < height, "a table index is out of range"
    )
    return SparseTable(starts, rows)


def _validate_values(array: Array, shape: tuple[int, ...]) -> Array:
    _require_valid(
        array.shape == shape and np.isfinite(array).all() and (array >= 0).all(),
        f"a parameter is not a finite, non-negative array of shape {shape}",
    )
    return np.ascontiguousarray(array, float)


def _require_valid(condition: Any, message: str) -> None:
    if not condition:
        raise ValueError(message)
