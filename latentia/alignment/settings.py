"""An aligner's options, their validation and their defaults."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from latentia.alignment.derived_updates import get_row_normalizer
from latentia.alignment.directed import TrainingConfig
from latentia.alignment.links import MAX_POSITION_COUNT, SYMMETRISATION_METHODS
from latentia.alignment.position_priors import TENSION_BOUNDS
from latentia.errors import InputError

MODELS = "ibm1", "ibm2", "hmm"
FLAGS = {
    "reverse": "-r",
    "iterations": "-I",
    "diagonal": "-d",
    "tension": "-T",
    "learn_tension": "-o",
    "variational": "-v",
    "alpha": "-a",
    "null": "-N",
    "p_null": "-q",
    "agreement": "--no-agreement",
    "symmetrise": "--symmetrise",
    "threshold": "--threshold",
    "max_length": "--max-length",
}


@dataclass(frozen=True)
class AlignerSettings:
    """None selects the model's default. The field names are part of the saved format."""

    model: str | None = None
    reverse: bool = False
    iterations: int | None = None
    diagonal: bool = False
    tension: float | None = None
    learn_tension: bool = False
    variational: bool = False
    alpha: float = 0.01
    null: bool = True
    p_null: float | None = None
    agreement: bool = True
    symmetrise: str | None = None
    threshold: float | None = None
    max_length: int = 1000

    def __post_init__(self) -> None:
        if self.model not in (None, *MODELS):
            raise InputError(f"unknown alignment model {self.model!r}: name one of {', '.join(MODELS)}")
        self._validate_option(
            "symmetrise",
            str,
            lambda method: method in SYMMETRISATION_METHODS,
            f"one of {', '.join(SYMMETRISATION_METHODS)}",
        )
        self._validate_option("iterations", Integral, lambda count: count >= 1, "an integer from 1")
        self._validate_option(
            "max_length",
            Integral,
            lambda n: 0 < n < MAX_POSITION_COUNT,
            f"an integer from 1 to {MAX_POSITION_COUNT - 1}",
        )
        self._validate_option(
            "tension",
            Real,
            lambda x: abs(x) <= TENSION_BOUNDS[1],
            f"between {TENSION_BOUNDS[0]:g} and {TENSION_BOUNDS[1]:g}",
        )
        self._validate_option("alpha", Real, lambda x: 0 < x < math.inf, "above 0")
        self._validate_option("p_null", Real, lambda p: 0 <= p < 1, "at least 0 and below 1")
        self._validate_option("threshold", Real, lambda p: 0 < p < 1, "between 0 and 1")
        if self.model in ("ibm1", "hmm"):
            self._reject_options(("diagonal", "tension"), f"belongs to ibm2, not to {self.model}")
        if self.uses_agreement:
            reason = "needs a model of one direction, and hmm is symmetric: add agreement=False (--no-agreement)"
            self._reject_options(("variational", "null", "symmetrise"), reason)
        else:
            self._reject_options(("threshold",), "belongs to the hmm model with agreement")
        if self.symmetrise:
            self._reject_options(("reverse",), "has no meaning when both directions are symmetrised")

    @property
    def uses_agreement(self) -> bool:
        return self.model == "hmm" and self.agreement

    @property
    def program(self) -> str:
        """The name of the Pyro program."""
        if self.diagonal or self.tension is not None:  # in fast_align, too, -T implies -d
            return "ibm2_diagonal"
        return "hmm_alignment" if self.model == "hmm" else self.model or "ibm1"

    @property
    def directions(self) -> tuple[bool, ...]:
        """For each model of one direction, whether it is reversed."""
        return (False, True) if self.symmetrise else (bool(self.reverse),)

    @property
    def update_count(self) -> int:
        """As in fast_align, the last iteration only decodes."""
        return (self.iterations or (9 if self.uses_agreement else 5)) - 1

    @property
    def null_probability(self) -> float:
        return float(self.p_null if self.p_null is not None else 0.2 if self.model == "hmm" else 0.08)

    @property
    def link_threshold(self) -> float:
        return self.threshold or 0.4

    def build_training_config(self) -> TrainingConfig:
        plain, tension = get_row_normalizer("em"), 4.0 if self.tension is None else self.tension
        lexical = get_row_normalizer("vb", self.alpha) if self.variational else plain
        null = bool(self.null)
        return TrainingConfig(
            self.program, self.update_count, null, self.null_probability, tension, self.learn_tension, plain, lexical
        )

    def _validate_option(self, name: str, expected_type: Any, is_valid: Any, requirement: str) -> None:
        value = getattr(self, name)
        if not (
            value is None is getattr(AlignerSettings, name) or (isinstance(value, expected_type) and is_valid(value))
        ):
            raise InputError(f"{name} ({FLAGS[name]}) must be {requirement}, not {value!r}")

    def _reject_options(self, names: tuple[str, ...], reason: str) -> None:
        for name in names:
            if getattr(self, name) != getattr(AlignerSettings, name):
                raise InputError(f"{name} ({FLAGS[name]}) {reason}")
