"""The M-step: the derived updates, applied to expected statistics."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from latentia.inference.constraints import DOMAINS
from latentia.inference.plans.numerical import maximize_objective
from latentia.inference.plans.operations import LINKS
from latentia.inference.plans.plan import Plan, SitePlan, UpdatePlan, ValuePlan
from latentia.inference.problem import Params
from latentia.inference.statistics import Statistics
from latentia.runtime.array_types import Array

# Sweeps over updates that read each other. Each raises the objective, and needs no pass over the data.
MAX_SWEEP_COUNT = 500


@dataclass(frozen=True)
class MStep:
    plan: Plan
    constants: Mapping[str, Any]
    factor_names: tuple[str, ...]  # the name of each site's statistics

    def __call__(self, statistics: Statistics, params: Params, fixed: Collection[str] = ()) -> Params:
        free = [update for update in self.plan.updates if update.name not in fixed]
        with np.errstate(all="ignore"):
            values = self.build_scope(statistics, params)
            # q(θ) first, then the model's own parameters. Maximising over both at once, given a diffuse q(z), would
            # shrink a learned prior to a point, from which no later step can recover.
            for is_variational in (True, False):
                block = [update for update in free if update.is_variational == is_variational]
                closed = [update for update in block if update.formula]
                self._apply_closed_forms(closed, values, fixed)
                if numerical := [update for update in block if not update.formula]:
                    self._maximize_numerically(numerical, closed, values, fixed)
            new = {
                u.name: LINKS[self.parameters[u.name].link].inverse(values[self.parameters[u.name].var]) for u in free
            }
        return {**params, **new}

    def compute_gradients(self, statistics: Statistics, params: Params) -> dict[str, Array]:
        """Return the objective's gradient by each linked parameter. At the E-step's `params` it is the score."""
        with np.errstate(all="ignore"):
            values = self.build_scope(statistics, params)
            return {
                u.name: self.parameters[u.name].broadcast_value(u.gradient(values), values) for u in self.plan.updates
            }

    @cached_property
    def parameters(self) -> dict[str, ValuePlan]:
        return {parameter.name: parameter for parameter in self.plan.parameters}

    def build_scope(self, statistics: Statistics, params: Params) -> dict[str, Any]:
        """Return the constants, `params` and `statistics`, under their names in the formulas."""
        values = self.plan.build_scope(self.constants, params)
        for site, name in zip(self.plan.sites, self.factor_names, strict=True):
            if site.statistics:
                values |= self._extract_statistics(site, statistics[name])
        return values

    def _extract_statistics(self, site: SitePlan, moments: Any) -> dict[str, Array]:
        states = site.get_state_shape(self.plan.state_counts(self.constants))
        states = (1,) * len(states) if len(moments.weight) == 1 else states
        axes = (*states, *site.columns(self.constants), *site.symbols(self.constants))
        pooled_axes = tuple(axis for axis in range(len(axes)) if axis not in site.kept_axes)
        moments = moments.reshape_cells(axes).merge_cells(pooled_axes)
        feature_slices = site.get_feature_slices(self.constants)
        arrays = {}
        for statistic in site.statistics:
            indices = [feature_slices[feature] for feature in statistic.feature_indices]
            if len(indices) == 1:
                mean = moments.mean if site.degree == 2 else moments.mean * moments.weight[..., None]
                array = mean[..., indices[0]]
            else:
                array = moments.scatter[(..., *indices)] if indices else moments.weight
            # The engines order the axes by time step, and the formulas by latent. A count is constant along the rest.
            constant_axes = [axis for axis in range(len(site.kept_axes)) if axis not in statistic.axes]
            array = np.transpose(array, (*constant_axes, *statistic.axes, *range(len(site.kept_axes), np.ndim(array))))
            arrays[statistic.var] = array[(*(0 for _ in constant_axes), ...)]
        return arrays

    def _apply_closed_forms(
        self, updates: Sequence[UpdatePlan], values: dict[str, Any], fixed: Collection[str]
    ) -> None:
        """Apply `updates` to `values` in place, repeating until convergence if they depend on each other."""
        constrained_updates = [update for update in updates if any(name in fixed for name in update.eliminated)]
        needs_iteration = bool(constrained_updates) or any(update.reads_later_update for update in updates)
        for _ in range(MAX_SWEEP_COUNT if needs_iteration else 1):
            has_changed = False
            for update in updates:
                formula = update.formula if update.joint is None or update in constrained_updates else update.joint
                assert formula is not None
                var = self.parameters[update.name].var
                old, values[var] = values[var], self._constrain_update(update, formula(values), values)
                has_changed = has_changed or (needs_iteration and not np.allclose(values[var], old, rtol=1e-14, atol=0))
            if not has_changed:
                return

    def _constrain_update(self, update: UpdatePlan, formula: Any, values: Mapping[str, Any]) -> Array:
        """Project the value `formula` onto the parameter's domain. An entry with no expected count keeps its value."""
        parameter = self.parameters[update.name]
        domain = DOMAINS[parameter.constraint]
        new = domain.project_update(parameter.broadcast_value(formula, values))
        expected_count = np.asarray(update.expected_count(values) if update.expected_count else 1)
        if expected_count.all() and np.isfinite(new.sum()):
            return new
        event_axes = tuple(range(new.ndim - max(parameter.rank, domain.is_normalized), new.ndim))
        is_undetermined = (
            ~np.isfinite(new).all(event_axes, keepdims=True) | (expected_count == 0)[(..., *(None,) * parameter.rank)]
        )
        return np.where(is_undetermined, values[parameter.var], new)

    def _maximize_numerically(
        self,
        updates: Sequence[UpdatePlan],
        closed: Sequence[UpdatePlan],
        values: dict[str, Any],
        fixed: Collection[str],
    ) -> None:
        """Maximise over the parameters of `updates`, with those of `closed` profiled out by their formulas."""
        parameters = [self.parameters[update.name] for update in updates]

        def evaluate_objective(point: Sequence[Array]) -> tuple[float, list[Array]]:
            values.update({p.var: value for p, value in zip(parameters, point, strict=True)})
            self._apply_closed_forms(closed, values, fixed)
            gradients = [
                p.broadcast_value(update.gradient(values), values)
                for p, update in zip(parameters, updates, strict=True)
            ]
            return float(self.plan.objective(values)), gradients

        start, constraints = [values[p.var] for p in parameters], [p.constraint for p in parameters]
        evaluate_objective(maximize_objective(evaluate_objective, start, constraints))  # leaves the optimum in `values`
