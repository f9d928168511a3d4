"""Checkpoints, as a journal of E-steps.

A fit depends on the data only through its E-steps. Replayed against their stored results, it repeats every start and
extrapolation at almost no cost, and continues exactly as it would have. SQLite makes each entry atomic.
"""

import hashlib
import io
import sqlite3
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from latentia.errors import InputError
from latentia.inference.problem import Params
from latentia.inference.statistics import Moments, Statistics
from latentia.runtime.files import CHECKPOINT, check_output

APPLICATION_ID, FORMAT_VERSION = int.from_bytes(b"Ltnt"), 1
MIN_STABLE_EIGENVALUE = 3e-3  # of a within-state correlation matrix; below it an E-step depends on the matrix inverse
_SCHEMA = f"""
    BEGIN;
    PRAGMA application_id = {APPLICATION_ID};
    PRAGMA user_version = {FORMAT_VERSION};
    CREATE TABLE steps (digest BLOB UNIQUE, model TEXT, arrays BLOB);
    COMMIT;
"""


class CheckpointJournal:
    """Wraps `engine`, and memoises its E-steps in the SQLite file `path`."""

    def __init__(self, engine: Any, path: str | Path) -> None:
        check_output(path, CHECKPOINT)
        self.engine, self.path, self.is_closed = engine, path, False
        self.variant = ""  # distinguishes E-steps on the same data with some rows omitted
        self.is_verified = False  # against the model's first step, the only one stored with its parameters
        with self._open_database() as connection:
            application, version, page_count = (
                connection.execute(f"PRAGMA {name}").fetchone()[0]
                for name in ("application_id", "user_version", "page_count")
            )
            if not page_count:
                connection.executescript(_SCHEMA)
            elif application != APPLICATION_ID:
                raise InputError(f"{path} is not a checkpoint. Name another file.")
            elif version > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {version}, above {FORMAT_VERSION}. Upgrade Latentia to resume from it."
                )

    def run_e_step(self, params: Params, hard: bool = False) -> tuple[Statistics, float]:
        if self.is_closed:
            return self.engine.run_e_step(params, hard)
        # One file may serve several models, such as those of a range of K.
        shapes = repr(sorted((name, np.shape(value)) for name, value in params.items()))
        self.is_verified = self.is_verified or self._verify_first_step(shapes)
        model = shapes + self.variant
        inputs = {"hard": np.array(hard), **{f"params/{name}": np.asarray(params[name]) for name in sorted(params)}}
        digest = hashlib.sha256(b"".join([model.encode(), *(array.tobytes() for array in inputs.values())])).digest()
        if arrays := self._find_step("digest = ?", digest):
            return _decode_result(arrays)
        statistics, log_likelihood = self.engine.run_e_step(params, hard)
        if np.isfinite(log_likelihood):
            entry, stored_inputs = io.BytesIO(), {} if self.is_verified else inputs
            np.savez(entry, allow_pickle=False, **stored_inputs, **_encode_result(statistics, log_likelihood))
            with self._open_database() as connection:
                connection.execute("INSERT OR IGNORE INTO steps VALUES (?, ?, ?)", (digest, model, entry.getbuffer()))
            self.is_verified = True
        return statistics, log_likelihood

    def close(self) -> None:
        """Stop journaling. E-steps after the fit, such as those for standard errors, are not stored."""
        self.is_closed = True

    def _verify_first_step(self, shapes: str) -> bool:
        """Recompute the first stored step for the parameter `shapes`, to detect changes. Return whether it exists.

        On nearly collinear columns, steps stored by another version or machine can differ by more than the tolerance.
        Those are neither replayed nor rejected: the fit continues under a new `variant`.
        """
        while stored := self._find_step("model = ?", shapes + self.variant):
            statistics, log_likelihood = self.engine.run_e_step(
                _select_prefixed("params/", stored), bool(stored["hard"])
            )
            recomputed = _encode_result(statistics, log_likelihood)
            if all(name in stored and _is_close(stored[name], array) for name, array in recomputed.items()):
                return True
            if not any(map(_is_ill_conditioned, statistics.values())):
                raise InputError(f"{self.path} is a checkpoint of other data or another model. Name another file.")
            self.variant += " recomputed"
        return False

    def _find_step(self, condition: str, value: Any) -> dict[str, Any]:
        with self._open_database() as connection:
            row = connection.execute(f"SELECT arrays FROM steps WHERE {condition} ORDER BY rowid", (value,)).fetchone()
            return dict(np.load(io.BytesIO(row[0]), allow_pickle=False)) if row else {}

    @contextmanager
    def _open_database(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(Path(self.path).resolve(), isolation_level=None)) as connection:
                yield connection
        except InputError:
            raise
        except sqlite3.OperationalError as error:
            raise InputError(
                f"cannot use the checkpoint {self.path}: {error}. Any earlier steps in it are safe."
            ) from None
        except (sqlite3.DatabaseError, zipfile.BadZipFile, EOFError, ValueError, TypeError) as error:
            raise InputError(f"{self.path} is damaged, or is not a checkpoint ({error}). Name another file.") from None


def _encode_result(statistics: Statistics, log_likelihood: float) -> dict[str, Any]:
    parts = ((name, *part) for name, moments in statistics.items() for part in vars(moments).items())
    arrays = {f"{field}/{name}": array for name, field, array in parts if array is not None}
    return {"log_likelihood": np.array(log_likelihood), **arrays}


def _decode_result(arrays: Mapping[str, Any]) -> tuple[Statistics, float]:
    statistics = {
        name: Moments(weight, arrays[f"mean/{name}"], arrays.get(f"scatter/{name}"))
        for name, weight in _select_prefixed("weight/", arrays).items()
    }
    return statistics, float(arrays["log_likelihood"])


def _select_prefixed(prefix: str, arrays: Mapping[str, Any]) -> dict[str, Any]:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def _is_ill_conditioned(moments: Moments) -> bool:
    if moments.scatter is None or not np.isfinite(scatter := moments.scatter.sum(0)).all():
        return False
    scales = np.sqrt(np.maximum(scatter.diagonal(0, -2, -1), 1e-150))
    correlation = np.where(np.eye(scales.shape[-1]), 1, scatter / scales[..., None] / scales[..., None, :])
    return bool(np.linalg.eigvalsh(correlation).min() < MIN_STABLE_EIGENVALUE)


def _is_close(a: Any, b: Any) -> bool:
    """Return whether `a` equals `b` up to the rounding error of a different partition into shards."""
    tolerance = (1e-8 if a.ndim else 1e-12) * (1 + np.abs(a).max(initial=0))
    return a.shape == b.shape and bool((np.abs(a - b) <= tolerance).all())
