"""Why EM works for any model: the evidence lower bound (ELBO), its tightness, and the monotonicity of EM."""

from sympy import S, log

from latentia.algebra.terms import Sum, Term, Unevaluated, Var, make_index, make_range, make_size
from latentia.derivations.likelihood import OLD, Probabilities
from latentia.derivations.steps import DerivationBuilder, Step
from latentia.verifier.claims import Declaration, Fact

Z = make_index("Z")
Z_RANGE = make_range(Z, 1, make_size("C"))
q = Var("q(#1)", (Z,))
ELBO = Var(r"\mathcal{L}(q, \theta)")
KL = Var(r"\mathrm{KL}(q \,\|\, p(Z \mid X, \theta))")


def sum_over_z(term: Term) -> Term:
    return Sum(term, *Z_RANGE)


def _define_distributions(builder: DerivationBuilder, theta: str, reasons: tuple[str, str]) -> Probabilities:
    """Define the likelihood and the posterior at the parameters `theta`, with one of `reasons` for each."""
    joint, likelihood = Var(rf"p(X, #1 \mid {theta})", (Z,)), Var(rf"p(X \mid {theta})")
    posterior = Var(rf"p(#1 \mid X, {theta})", (Z,))
    builder.declare(Declaration(joint, (Z_RANGE,), "positive"))
    builder.add_definition(reasons[0], likelihood, sum_over_z(joint))
    builder.add_definition(reasons[1], posterior, joint / likelihood, [Z_RANGE])
    return Probabilities(joint, likelihood, posterior)


def _build_elbo(q: Var, joint: Var) -> Term:
    return sum_over_z(q * log(joint / q))


def derive_elbo() -> list[Step]:
    """Return the steps that justify EM. They are the same for every model."""
    builder = DerivationBuilder(section="The bound")
    reasons = (
        "Let $X$ be all the data and $Z$ one of the $C$ ways to set all the latents. The likelihood sums them out.",
        "Bayes' rule gives the posterior.",
    )
    p = _define_distributions(builder, r"\theta", reasons)
    builder.declare(Declaration(q, (Z_RANGE,), "positive"), facts=[Fact(sum_over_z(q), "=", S.One)])
    _show_lower_bound(builder, p)
    _show_tightness(builder, p)
    _show_monotonicity(builder, p)
    return builder.steps


def _show_lower_bound(builder: DerivationBuilder, p: Probabilities) -> None:
    """log p(X) ≥ ELBO(q), by Jensen's inequality."""
    elbo = _build_elbo(q, p.joint)
    builder.add_definition("For any distribution $q$ over $Z$, define the evidence lower bound (ELBO).", ELBO, elbo)
    log_of_mean = log(sum_over_z(q * Unevaluated(p.joint / q)))
    builder.add_claim("Multiply and divide by $q$.", log(p.likelihood), "=", log_of_mean)
    builder.extend_claim("Jensen's inequality: the logarithm is concave, and $q$ sums to one.", "≥", elbo)
    builder.extend_claim("That is the ELBO.", "=", ELBO)


def _show_tightness(builder: DerivationBuilder, p: Probabilities) -> None:
    """log p(X) = ELBO(q) + KL(q ‖ posterior), so the bound is tight at the posterior."""
    builder.section = "When the bound is tight"
    reason = "The Kullback-Leibler divergence measures how far $q$ is from the posterior."
    builder.add_definition(reason, KL, sum_over_z(q * log(q / p.posterior)))
    reason = "The likelihood does not depend on $Z$, so average it under $q$."
    builder.add_claim(reason, log(p.likelihood), "=", sum_over_z(q * log(p.likelihood)))
    reason = "The likelihood is the joint over the posterior."
    builder.extend_claim(reason, "=", sum_over_z(q * log(p.joint / p.posterior)))
    builder.extend_claim("Multiply and divide by $q$, and split the logarithm.", "=", ELBO + KL)
    builder.add_claim("The divergence is never negative, by Jensen's inequality again.", KL, "≥", S.Zero)
    reason = "With the posterior as $q$, the ratio is the same for every $Z$, and the ELBO equals the log-likelihood."
    builder.add_claim(reason, _build_elbo(p.posterior, p.joint), "=", log(p.likelihood))


def _show_monotonicity(builder: DerivationBuilder, p: Probabilities) -> None:
    """log p(X | θ) − log p(X | θ_old) ≥ Q(θ) − Q(θ_old), which the M-step makes non-negative."""
    builder.section = "Why a step never lowers the likelihood"
    reasons = "Take the likelihood at the current parameters,", "and the E-step: their posterior, as $q$."
    old = _define_distributions(builder, r"\theta" + OLD, reasons)
    elbo, old_elbo = _build_elbo(old.posterior, p.joint), _build_elbo(old.posterior, old.joint)
    Q, old_Q = sum_over_z(old.posterior * log(p.joint)), sum_over_z(old.posterior * log(old.joint))
    entropy = -sum_over_z(old.posterior * log(old.posterior))

    reason = r"The ELBO is then the expected complete-data log-likelihood plus an entropy that is free of $\theta$."
    builder.add_claim(reason, elbo, "=", Q + entropy)
    reason = r"The bound holds at any $\theta$, and is tight at the current one."
    builder.add_claim(reason, log(p.likelihood) - log(old.likelihood), "≥", elbo - old_elbo)
    reason = "The entropies cancel. The M-step maximises the first sum, so it makes this difference at least zero."
    builder.extend_claim(reason, "=", Q - old_Q)
