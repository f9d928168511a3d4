"""The built-in models. To add one, export a Pyro program from `latentia.models` and give it an entry in `BUILT_INS`.

An entry repeats its program's signature, because importing the program would import torch.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from latentia.compiler import examples, variants
from latentia.compiler.priors import FLAT_PRIOR, build_default_prior, get_prior_form, merge_prior
from latentia.compiler.variants import ModelVariant
from latentia.errors import InputError
from latentia.inference.problem import Params, Problem

type Model = str | Callable[..., Any]  # a built-in's name or a Pyro program
EXAMPLE_OPTIONS = frozenset({"family", "covariance", "M", "stop"})  # they select an example, without any data


class ValidatedCall(NamedTuple):
    program: str  # a name in `latentia.models`
    arguments: dict[str, Any]
    variant: ModelVariant | None  # set if the built-in `has_variants`


@dataclass(frozen=True)
class BuiltIn:
    """Everything that the library needs to know about a built-in, apart from its program."""

    name: str
    signature: tuple[str, ...]
    # How `latentia fit` reads its input: one column for each argument, all columns as `x`, or a parallel corpus.
    table_layout: Literal["named_columns", "matrix", "sentence_pairs"] = "named_columns"
    flags: frozenset[str] = frozenset()  # the model options of `latentia fit` that apply
    example: Mapping[str, Any] = field(default_factory=dict)  # arguments small enough to enumerate
    default_family: str | None = None  # of the emissions of a mixture or an HMM
    trials_argument: str = "trials"  # receives `--trials`
    # For each simplex parameter, the arguments that give the lengths of its last axes.
    size_arguments: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # For a parameter that exists under a prior, the one that replaces it under EM and is its inverse.
    inverse_parameters: Mapping[str, str] = field(default_factory=dict)

    @property
    def has_variants(self) -> bool:
        """Whether a `ModelVariant` determines the formulas, so that a cached plan is found without tracing."""
        return self.default_family is not None

    @property
    def is_chain(self) -> bool:
        return "lengths" in self.signature

    def bind_arguments(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Return `args` and `kwargs` by argument name."""
        names = self.signature
        if len(args) > len(names) or not kwargs.keys() <= set(names[len(args) :]):
            raise InputError(
                f"{self.name} takes {', '.join(names)}, each once, "
                f"but got {len(args)} positional arguments and the keywords {sorted(kwargs)}"
            )
        return dict(zip(names, args, strict=False)) | dict(kwargs)

    def validate_call(self, args: tuple[Any, ...], kwargs: Mapping[str, Any], method: str = "em") -> ValidatedCall:
        """Validate the arguments and fill in their defaults, including the prior that `method` needs."""
        arguments = self.bind_arguments(args, kwargs)
        prior = None if method == "em" else arguments.get("prior")
        if self.default_family is None:
            if "prior" in self.signature:
                arguments["prior"] = None if method == "em" else merge_prior(FLAT_PRIOR, prior)
            return ValidatedCall(self.name, arguments, None)
        for name in ("x", "K"):
            if arguments.get(name) is None:
                raise InputError(f"{self.name} needs {name}: it takes {', '.join(self.signature)}")
        arguments = variants.validate_arguments({"family": self.default_family} | arguments, self.is_chain)
        variant = variants.select_variant(arguments, method, get_prior_form(prior))
        if method != "em":
            arguments["prior"] = merge_prior(build_default_prior(arguments, variant.prior_form), prior)
        return ValidatedCall(variant.program, arguments, variant)

    def build_example(self, **options: Any) -> dict[str, Any]:
        """Return example arguments for the given `EXAMPLE_OPTIONS`."""
        for name, value in options.items():
            if value and name not in self.signature:
                raise InputError(f"{self.name} has no option {name}")
        if self.default_family is None:
            return dict(self.example)
        variant = examples.select_example_variant(self.is_chain, self.default_family, **options)
        return {
            name: value for name, value in examples.build_variant_example(variant).items() if name in self.signature
        }

    def extract_settings(self, arguments: Mapping[str, Any], problem: Problem) -> dict[str, Any]:
        """Return what a fit must remember: the scalar arguments, and vocabulary sizes that new data may not reach."""
        settings = {name: np.asarray(value).item() for name, value in arguments.items() if np.isscalar(value)}
        if "lengths" in arguments:
            settings["lengths"] = None
        for name, sizes in self.size_arguments.items():
            if (parameter := problem.parameters.get(name)) and parameter.domain.is_normalized:
                settings |= dict(zip(sizes, parameter.shape[-len(sizes) :], strict=True))
        return settings

    def convert_params(self, params: Params, problem: Problem) -> dict[str, Any]:
        """Return `params` together with those of their `inverse_parameters` that `problem` has."""
        converted = dict[str, Any](params)
        for names in self.inverse_parameters.items():
            for source, target in names, names[::-1]:
                if source in params and target in problem.parameters:
                    is_matrix = problem.parameters[target].domain.is_symmetric
                    converted[target] = np.linalg.inv(params[source]) if is_matrix else 1 / params[source]
        return converted

    def require_generative(self, params: Params) -> None:
        """Raise `InputError` if running the program at `params` would not sample from the model."""
        if "sticks" in params:  # the weights enter through `pyro.factor`, which forward sampling ignores
            raise InputError("a fit with stick_concentration cannot be sampled: use BayesianGaussianMixture.sample")


def _define_state_model(name: str, signature: tuple[str, ...], default_family: str, flags: set[str]) -> BuiltIn:
    return BuiltIn(
        name,
        signature,
        "matrix",
        frozenset({"k", "columns", "covariance", *flags}),
        default_family=default_family,
        size_arguments={"probs": ("V",)},
        inverse_parameters={"precisions": "covariances"},
    )


def _define_alignment_model(name: str, options: tuple[str, ...], **example: Any) -> BuiltIn:
    return BuiltIn(
        name,
        ("source", "target", "source_lengths", "target_lengths", *options),
        "sentence_pairs",
        example=examples.SENTENCE_PAIRS | example,
        size_arguments={"translation": ("U", "V")},
    )


BUILT_INS = {
    built_in.name: built_in
    for built_in in (
        _define_state_model("gmm", ("x", "K", "covariance", "prior"), "gaussian", flags=set()),
        _define_state_model(
            "mixture",
            ("x", "K", "family", "covariance", "trials", "V", "prior"),
            "gaussian",
            flags={"family", "trials"},
        ),
        _define_state_model(
            "hmm",
            ("x", "lengths", "K", "family", "covariance", "trials", "V", "M", "stop", "prior"),
            "categorical",
            flags={"family", "trials", "sequence", "components", "stop"},
        ),
        _define_alignment_model(
            "ibm1", ("p_source", "U", "V", "prior"), p_source=np.array([0.02, 0.001, 0.3, 0.004, 0.05])
        ),
        _define_alignment_model("ibm2", ("U", "V")),
        _define_alignment_model("ibm2_diagonal", ("p_null", "U", "V")),
        _define_alignment_model("hmm_alignment", ("p_null", "reach", "U", "V"), reach=2),
        BuiltIn(
            "two_coins",
            ("heads", "tosses", "prior"),
            flags=frozenset({"trials"}),
            example={"heads": np.array([5.0, 9, 8, 4, 7]), "tosses": np.full(5, 10.0)},
            trials_argument="tosses",
        ),
        BuiltIn("three_coins", ("y", "prior"), example={"y": np.array([1.0, 1, 0, 1, 0, 0, 1, 0, 1, 1])}),
    )
}


def find_built_in(model: Model) -> BuiltIn | None:
    """Return the entry of `model`, given by name or as a function of `latentia.models`; None for any other program."""
    if isinstance(model, str):
        return BUILT_INS.get(model)
    is_exported = getattr(model, "__module__", "").startswith("latentia.models.")
    return BUILT_INS.get(getattr(model, "__name__", "")) if is_exported else None
