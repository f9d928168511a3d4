"""Label switching. Permuting the J states leaves the likelihood unchanged, so each of its modes has J! copies.

States that the prior also treats alike are exchangeable: their labels are arbitrary, and draws are relabelled to agree
with each other. Where the prior distinguishes states, the copies are modes of different density that no small step
connects, so the optimiser and the samplers also try swaps.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, islice, product
from math import isclose
from typing import Literal

import numpy as np
lazy from scipy.optimize import linear_sum_assignment

from latentia.errors import InputError
from latentia.inference.coordinates import ExtrapolationCoordinates
from latentia.inference.em import EM
from latentia.inference.problem import Parameter, Params, Problem
from latentia.runtime.array_types import Array, Integers

# How a permutation acts on a parameter: along some axes, counted from the right; or, for J = 2, as 1 − x or −x.
Action = tuple[int, ...] | Literal["complement", "negative"]
_MAX_CANDIDATE_COUNT = 200  # combinations of actions


@dataclass(frozen=True)
class LabelSymmetry:
    problem: Problem
    actions: Mapping[str, Action]
    probe: Params  # values in general position

    @staticmethod
    def detect_symmetry(em: EM, params: Params) -> LabelSymmetry | None:
        """Find actions under which a swap and a rotation, which generate every permutation, keep the likelihood."""
        problem, J = em.problem, next(iter(em.problem.latents.values()))
        if J < 2 or problem.labels is not None or (problem.structure == "alignment" and not problem.chain):
            return None
        free = {name: parameter for name, parameter in problem.parameters.items() if name not in em.fixed}
        probe, orders = _perturb_params(free, params), (_make_transposition(J, 0, 1), np.roll(np.arange(J), 1))
        log_likelihood = _compute_log_likelihood(em, probe)
        choices = {name: _list_actions(parameter, J) for name, parameter in free.items()}
        for actions in islice(_iter_candidates(choices), _MAX_CANDIDATE_COUNT):
            symmetry = LabelSymmetry(problem, actions, probe)
            if any(actions.values()) and all(
                _is_close(_compute_log_likelihood(em, symmetry(probe, order)), log_likelihood) for order in orders
            ):
                return symmetry
        return None

    def __call__(self, params: Params, order: Integers) -> Params:
        """Return `params` with the old state `order[j]` as state j. They may have leading axes, such as draws."""
        return {name: _apply_action(self.actions.get(name, ()), value, order) for name, value in params.items()}

    @cached_property
    def equivalence_classes(self) -> Integers:
        """For each of the J states, the first state that is exchangeable with it."""
        J, log_prior = next(iter(self.problem.latents.values())), self.problem.compute_penalty(self.probe)
        classes = np.arange(J)
        for j in range(J):
            equivalent_states = (
                i
                for i in np.unique(classes[:j])
                if _is_close(self.problem.compute_penalty(self(self.probe, _make_transposition(J, i, j))), log_prior)
            )
            classes[j] = next(equivalent_states, j)
        return classes

    @property
    def has_exchangeable_states(self) -> bool:
        """Whether any two states are exchangeable."""
        return len(np.unique(self.equivalence_classes)) < len(self.equivalence_classes)

    @cached_property
    def swaps(self) -> list[Integers]:
        """The transpositions that change the prior density."""
        J = len(self.equivalence_classes)
        return [
            _make_transposition(J, i, j)
            for i, j in combinations(range(J), 2)
            if self.equivalence_classes[i] != self.equivalence_classes[j]
        ]

    def sort_by_prior(self, params: Params) -> Params:
        """Permute `params` until no swap raises the prior density. Return the same object if none does."""
        while self.swaps:
            best = max((self(params, order) for order in self.swaps), key=self.problem.compute_penalty)
            if not self.problem.compute_penalty(best) > self.problem.compute_penalty(params) + 1e-6:
                break
            params = best
        return params

    def sample_swap(self, params: Params, rng: np.random.Generator) -> Params:
        """Make a Metropolis move by one swap, in whose ratio the likelihood cancels. Return `params` if rejected."""
        if not self.swaps or rng.random() < 0.2:  # a swap at every step would reach only half the permutations
            return params
        proposal = self(params, self.swaps[rng.integers(len(self.swaps))])
        log_ratio = self.problem.compute_penalty(proposal) - self.problem.compute_penalty(params)
        return proposal if log_ratio > -rng.standard_exponential() else params

    def align_chains(self, samples: Params, pivot: Params) -> Params:
        """Apply `align_labels` to all the chains together. Each sample is chains × draws × the parameter's shape."""
        draws = {name: value.reshape(-1, *value.shape[2:]) for name, value in samples.items()}
        return {name: value.reshape(samples[name].shape) for name, value in self.align_labels(draws, pivot).items()}

    def align_labels(self, draws: Params, pivot: Params) -> Params:
        """Relabel the exchangeable states of `draws`, on the first axis, to match `pivot` and then each other.

        This is k-means over permutations (Celeux 1998), with a variance for each feature of each state.
        """
        penalties = np.where(self.equivalence_classes[:, None] == self.equivalence_classes, 0, np.inf)
        if not self.has_exchangeable_states:
            return draws
        features = self._extract_state_features(draws)
        centres = self._extract_state_features({name: value[None] for name, value in pivot.items()})[0]
        origin, scale = features.mean((0, 1)), features.std((0, 1)) + 1e-150
        features, centres = (features - origin) / scale, (centres - origin) / scale
        variances, orders = np.ones_like(centres), np.zeros(features.shape[:2], int)
        for _ in range(10):
            costs = (1 / variances) @ features.mT**2 - 2 * (centres / variances) @ features.mT
            previous_orders, orders = orders, np.array([linear_sum_assignment(cost + penalties)[1] for cost in costs])
            if (orders == previous_orders).all():
                break
            aligned = np.take_along_axis(features, orders[..., None], 1)
            centres, variances = aligned.mean(0), aligned.var(0) + 1e-6
        result = {name: value.copy() for name, value in draws.items()}
        unique_orders, order_indices = np.unique(orders, axis=0, return_inverse=True)
        for index, order in enumerate(unique_orders):
            is_selected = order_indices == index
            for name, value in self({name: value[is_selected] for name, value in draws.items()}, order).items():
                result[name][is_selected] = value
        return result

    def _extract_state_features(self, draws: Params) -> Array:
        """Return draws × J × features: the entries that belong to a single state."""
        parts = []
        for name, action in self.actions.items():
            value = draws[name]
            if self.problem.parameters[name].domain.is_scale:
                value = np.log(np.maximum(value, 1e-300))
            if isinstance(action, str):
                parts.append(np.stack([_apply_action(action, value, _make_transposition(2, 0, 1)), value], 1))
            elif action:
                parts.append(np.moveaxis(*((value.diagonal(0, *action), -1) if action[1:] else (value, action[0])), 1))
        return np.concatenate([part.reshape(*part.shape[:2], -1) for part in parts], -1)


def _apply_action(action: Action, value: Array, order: Integers) -> Array:
    if isinstance(action, str):
        return value if order[0] == 0 else np.asarray(1 - value if action == "complement" else -value)
    for axis in action:
        value = value.take(order, axis)
    return value


def _list_actions(parameter: Parameter, J: int) -> list[Action]:
    """List the actions that a permutation of J states may have on `parameter`, the most probable first."""
    shape, domain = parameter.shape, parameter.domain
    axes = [axis for axis in range(-len(shape), -2 if domain.event_rank == 2 else 0) if shape[axis] == J]
    singles, pairs = list(combinations(axes, 1)), list(combinations(axes, 2))
    actions: list[Action] = [*pairs, *singles, ()] if domain.is_normalized else [*singles, (), *pairs]
    if J == 2 and domain.is_binary_probability:
        actions.insert(len(singles), "complement")
    return [*actions, "negative"] if J == 2 and domain.has_units else actions


def _iter_candidates(choices: Mapping[str, list[Action]]) -> Iterator[dict[str, Action]]:
    """Yield an action for each parameter, with more and more of them differing from their first choice."""
    first_choices = {name: actions[0] for name, actions in choices.items()}
    ambiguous = [name for name, actions in choices.items() if actions[1:]]
    for count in range(len(ambiguous) + 1):
        for names in combinations(ambiguous, count):
            for others in product(*(choices[name][1:] for name in names)):
                yield first_choices | dict(zip(names, others, strict=True))


def _perturb_params(free: Mapping[str, Parameter], params: Params) -> Params:
    """Return generic values near `params`, no two equal by chance. None decreases, so each keeps any lower bound."""
    parameters = {name: parameter for name, parameter in free.items() if parameter.domain.is_known}
    interior = {name: parameter.domain.move_to_interior(params[name], 0.01) for name, parameter in parameters.items()}
    units = {name: np.array(np.std(interior[name]) or 0.1) for name in interior if parameters[name].domain.has_units}
    coordinates = ExtrapolationCoordinates(parameters, units)
    displacement = np.random.default_rng(0).uniform(0, 0.2, coordinates.to_coordinates(interior).size)
    return coordinates.apply_displacement({**params, **interior}, displacement)


def _compute_log_likelihood(em: EM, params: Params) -> float:
    try:
        with np.errstate(all="ignore"):
            return em.engine.run_e_step(params)[1]
    except np.linalg.LinAlgError, FloatingPointError, InputError:  # a wrong action may break a constraint
        return np.nan


def _make_transposition(J: int, i: int, j: int) -> Integers:
    order = np.arange(J)
    order[[i, j]] = j, i
    return order


def _is_close(a: float, b: float) -> bool:
    return bool(np.isfinite(a)) and isclose(a, b, rel_tol=1e-11, abs_tol=1e-10)
