"""The M-step: for each parameter, set the gradient to zero, solve, and show that the point is a maximum."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from sympy import Add, Mul, S, factor_terms, log

from latentia.algebra.assumptions import is_positive
from latentia.algebra.equations import solve_for_unknown
from latentia.algebra.normal_form import is_zero
from latentia.algebra.substitution import collect_variable_names, replace_variables
from latentia.algebra.terms import Delta, Deriv, Sum, Term, Transpose, Var, make_inner_product
from latentia.derivations.program import Quantity, get_stem, make_indexed_var, reduce_over, select_summands
from latentia.derivations.steps import DerivationBuilder, Step
from latentia.verifier.claims import Declaration, Fact
from latentia.verifier.proof_search import solve_equations

LAGRANGIAN = Var(r"\mathcal{J}")


@dataclass(frozen=True)
class Update:
    parameter: Quantity
    gradient: Term  # of the objective, without Lagrange multipliers
    formula: Term | None = None  # the maximiser with the other parameters fixed, if it has a closed form
    joint: Term | None = None  # the same with the `eliminated` parameters at their own maximisers
    eliminated: tuple[str, ...] = ()

    @property
    def solution(self) -> Term | None:
        return self.formula if self.joint is None else self.joint

    @property
    def stationarity(self) -> Fact:
        """The condition that the gradient vanishes, for an unconstrained parameter."""
        return Fact(self.gradient, "=", S.Zero, self.parameter.ranges)


@dataclass(frozen=True)
class MStepObjective:
    """The function that an M-step maximises: its symbol, and its value in terms of the statistics."""

    name: Var
    value: Term
    multipliers: Mapping[str, Quantity]  # by the name of the parameter that each one constrains


def declare_objective(
    builder: DerivationBuilder, name: Var, value: Term, parameters: Sequence[Quantity]
) -> MStepObjective:
    """Return the objective, after declaring a Lagrange multiplier for each simplex in `parameters`."""
    multipliers = {}
    for parameter in (q for q in parameters if q.simplex):
        ranges = parameter.ranges[:-1]
        letter = builder.allocate_letter(r"\eta", r"\nu", r"\zeta", r"\omega", r"\kappa", r"\tau")
        multipliers[parameter.name] = Quantity(letter, Declaration(make_indexed_var(letter, ranges), ranges))
        builder.declare(multipliers[parameter.name].declaration)
    return MStepObjective(name, value, multipliers)


def solve_updates(
    builder: DerivationBuilder, objective: MStepObjective, parameters: Sequence[Quantity]
) -> list[Update]:
    """Return the update of each of `parameters`, ordered so that each follows those whose new values it uses."""
    pending = {q.var.name: _solve_update(builder, objective, q) for q in parameters}
    ordered: list[Update] = []
    while pending:
        ready = [
            name
            for name, update in pending.items()
            if update.solution is not None and not collect_variable_names(update.solution) & pending.keys()
        ]
        if ready:
            ordered.append(pending.pop(ready[0]))
        elif joint_updates := _solve_coupled_updates(builder, list(pending.values())):
            pending |= joint_updates
        else:  # Take one without a closed form first: the others follow from it.
            ordered.append(pending.pop(min(pending, key=lambda name: pending[name].formula is not None)))
    return ordered


def _solve_update(builder: DerivationBuilder, objective: MStepObjective, parameter: Quantity) -> Update:
    var, ranges = parameter.var, parameter.ranges
    gradient = derive_gradient(builder, objective.value, parameter)
    if not _has_log_barrier(objective.value, parameter):
        return Update(parameter, gradient)
    if parameter.simplex:
        eta = objective.multipliers[parameter.name].var
        equations = [Fact(gradient, "=", eta, ranges), parameter.simplex_constraint]
        solution = solve_equations(equations, [var, eta], builder.get_assumptions())
        formula = factor_terms(solution[var]) if {var, eta} <= solution.keys() else None
    else:
        formula = solve_for_unknown(gradient, var, builder.get_assumptions(ranges))
    return Update(parameter, gradient, None if formula is None else builder.rename_indices(formula, ranges))


def build_derivative(builder: DerivationBuilder, value: Term, parameter: Quantity) -> Term:
    """Return ∂value/∂parameter, unevaluated. For a symmetric matrix only the gradient's symmetric part counts."""
    gradient = Deriv(value, parameter.var)
    if parameter.declaration.domain != "definite":
        return gradient
    is_symmetric = is_zero(gradient - Transpose(gradient), builder.get_assumptions(parameter.ranges))
    return gradient if is_symmetric else (gradient + Transpose(gradient)) / 2


def derive_gradient(builder: DerivationBuilder, value: Term, parameter: Quantity) -> Term:
    """Return ∂value/∂parameter, simplified.

    If one row of a table has a second use, [j = 1] a / A_1k + b / A_jk is collected as ([j = 1] a + b) / A_jk.
    """
    var = parameter.var
    gradient = builder.simplify_term(build_derivative(builder, value, parameter), parameter.ranges)
    has_fixed_index = any(member.name == var.name and member != var for member in gradient.atoms(Var))
    if not (has_fixed_index and gradient.is_commutative):
        return gradient
    coefficients: dict[Term, Term] = defaultdict(lambda: S.Zero)
    for part in Add.make_args(gradient):
        fixed = {i: v for f in Mul.make_args(part) if isinstance(f, Delta) for i, v in (f.args, f.args[::-1])}
        fixed |= {s.index: s.lo for s in parameter.ranges if s.lo == s.hi}
        member = var.at(*(fixed[i] if i in fixed and fixed[i].is_Integer else i for i in var.indices))
        factors = Mul.make_args(part.xreplace({member: var}))
        coefficients[Mul(*(f for f in factors if f.has(var)))] += Mul(*(f for f in factors if not f.has(var)))
    return Add(*(coefficient * basis for basis, coefficient in coefficients.items()))


def _has_log_barrier(value: Term, parameter: Quantity) -> bool:
    """Whether `value` falls to −∞ at the boundary of the domain of `parameter`, so that a root lies inside it."""
    logs = [part.args[0] for part in value.atoms(log) if parameter.var.name in collect_variable_names(part)]
    if parameter.declaration.domain == "unit":
        return any(a.is_Add for a in logs) and len(set(logs)) > 1  # both log p and log(1 − p)
    return parameter.declaration.domain == "real" or bool(logs)


def _solve_coupled_updates(builder: DerivationBuilder, pending: Sequence[Update]) -> dict[str, Update]:
    """Solve jointly for coefficients that depend on each other, such as a slope and an intercept.

    Return the last one's update with its `joint` formula, by variable name; or nothing if elimination fails.
    """
    linear = [
        u for u in pending if u.formula is not None and u.joint is None and u.parameter.declaration.domain == "real"
    ]
    if len(linear) < 2:
        return {}
    equations = [u.stationarity for u in linear]
    solution = solve_equations(equations, [u.parameter.var for u in linear], builder.get_assumptions())
    *others, last = linear
    var, pending_names = last.parameter.var, {u.parameter.var.name for u in pending}
    if len(solution) < len(linear) or collect_variable_names(solution[var]) & pending_names:
        return {}
    joint = builder.rename_indices(solution[var], last.parameter.ranges)
    return {var.name: replace(last, joint=joint, eliminated=tuple(u.parameter.name for u in others))}


def explain_updates(
    builder: DerivationBuilder, objective: MStepObjective, updates: Sequence[Update], data_steps: Mapping[str, Step]
) -> None:
    """Add a section for each update. `data_steps` has, by parameter name, the update in terms of the data."""
    if objective.multipliers:
        _define_lagrangian(builder, objective, [u.parameter for u in updates if u.parameter.simplex])
    by_name = {u.parameter.name: u for u in updates}
    for update in updates:
        builder.section = f"The update for ${get_stem(update.parameter.var)}$"
        _show_stationary_point(builder, objective, update)
        if update.formula is None:
            continue
        if step := data_steps.get(update.parameter.name):
            builder.steps.append(replace(step, section=builder.section))
        if update.joint is not None:
            _show_elimination(builder, update, [by_name[name] for name in update.eliminated])
        _show_concavity(builder, objective, update)


def _define_lagrangian(builder: DerivationBuilder, objective: MStepObjective, simplices: Sequence[Quantity]) -> None:
    penalties = (
        reduce_over(Sum, objective.multipliers[q.name].var * (1 - q.simplex_constraint.lhs), q.ranges[:-1])
        for q in simplices
    )
    reason = "Probabilities must sum to one, so add a Lagrange multiplier for each such sum."
    builder.add_definition(reason, LAGRANGIAN, Add(objective.name, *penalties))


def _show_stationary_point(builder: DerivationBuilder, objective: MStepObjective, update: Update) -> None:
    """Differentiate and, if there is a closed form, solve for the parameter and its Lagrange multiplier η."""
    parameter, var, ranges = update.parameter, update.parameter.var, update.parameter.ranges
    eta = objective.multipliers[parameter.name].var if parameter.simplex else S.Zero
    derivative = build_derivative(builder, LAGRANGIAN if parameter.simplex else objective.name, parameter)
    reason = "Differentiate."
    if update.formula is None:
        reason += " The root has no closed form, so this part is maximised numerically."
    builder.add_claim(reason, derivative, "=", update.gradient - eta, ranges)
    if update.formula is None:
        return

    equations, unknowns = [Fact(update.gradient - eta, "=", S.Zero, ranges)], [var]
    builder.add_condition("Set that to zero.", equations[0])
    if parameter.simplex:
        equations, unknowns = [*equations, parameter.simplex_constraint], [var, eta]
        solution = solve_equations(equations, unknowns, builder.get_assumptions())
        multiplier = Fact(eta, "=", builder.rename_indices(solution[eta], ranges[:-1]), ranges[:-1])
        builder.add_conclusion("Solve for the probability, and make its sum one.", multiplier, equations, unknowns)
    builder.add_conclusion("So the new value is", Fact(var, "=", update.formula, ranges), equations, unknowns)


def _show_elimination(builder: DerivationBuilder, update: Update, others: Sequence[Update]) -> None:
    """Conclude `update.joint` from the stationarity conditions of `update` and `others`."""
    for other in others:
        reason = f"The gradient by ${get_stem(other.parameter.var)}$, found below, vanishes too."
        builder.add_condition(reason, other.stationarity)
    coupled = [*others, update]
    conclusion = Fact(update.parameter.var, "=", update.joint, update.parameter.ranges)
    equations, unknowns = [u.stationarity for u in coupled], [u.parameter.var for u in coupled]
    builder.add_conclusion("Eliminate between these equations.", conclusion, equations, unknowns)


def _show_concavity(builder: DerivationBuilder, objective: MStepObjective, update: Update) -> None:
    """Show that the objective is concave in the parameter, or in a power of it, so that the root is the maximum."""
    parameter = update.parameter
    terms = select_summands(builder.simplify_term(objective.value), {parameter.var.name})
    for power in {"positive": (1, -1, -2), "definite": (1, -1)}.get(parameter.declaration.domain, (1,)):
        trial = replace(builder, used_letters=set(builder.used_letters), steps=[])
        function, u = (
            (objective.name, parameter.var) if power == 1 else _change_variable(trial, terms, parameter, power)
        )
        if _prove_concavity(trial, function, u, parameter):
            builder.context, builder.used_letters = trial.context, trial.used_letters
            builder.steps += trial.steps
            return


def _change_variable(builder: DerivationBuilder, terms: Term, parameter: Quantity, power: int) -> tuple[Var, Var]:
    """Define `terms` as a function of u = parameter ** `power`, and return the symbols of that function and of u."""
    var, ranges = parameter.var, parameter.ranges
    letters = (r"\Lambda", r"\Psi") if var.shape else (r"\tau", r"\chi")
    u = make_indexed_var(builder.allocate_letter(*letters), ranges, var.shape)
    builder.declare(Declaration(u, ranges, parameter.declaration.domain))
    function = Var(builder.allocate_letter(r"\mathcal{F}", r"\mathcal{G}"))
    meaning = "its inverse" if power == -1 else "its inverse square"
    reason = f"Write the terms that hold ${get_stem(var)}$ as a function of ${get_stem(u)}$, {meaning}."
    builder.add_definition(
        reason, function, builder.simplify_term(replace_variables(terms, {var: u ** (S.One / power)}))
    )
    return function, u


def _prove_concavity(builder: DerivationBuilder, function: Var, u: Var, parameter: Quantity) -> bool:
    """If the second derivative of `function` by `u` is visibly non-positive, add those steps and return True."""
    second_derivative, direction = Deriv(Deriv(function, u), u), ""
    if u.shape:
        h = Var(builder.allocate_letter(*(("H", "G") if u.shape[1] != 1 else ("h", "g"))), (), u.shape)
        builder.declare(Declaration(h, (), "symmetric" if parameter.declaration.domain == "definite" else "real"))
        second_derivative = make_inner_product(h, Deriv(make_inner_product(h, Deriv(function, u)), u))
        direction = f" along any direction ${h.name}$"
    curvature = builder.simplify_term(second_derivative, parameter.ranges)
    if not is_positive(-curvature, builder.get_assumptions(parameter.ranges), strictly=False):
        return False
    reason = f"To see that this is a maximum, take the second derivative{direction}."
    builder.add_claim(reason, second_derivative, "=", curvature, parameter.ranges)
    reason = f"So the objective is concave in ${get_stem(u)}$, and its only stationary point is its maximum."
    builder.extend_claim(reason, "≤", S.Zero)
    return True
