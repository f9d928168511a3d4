"""Everything that a proof may rely on, besides the laws of arithmetic and of matrix products."""

# Textbook facts that are trusted without proof.
TRUSTED_FACTS = {
    "Jensen's inequality": "Σ w log f ≤ log Σ w f, for weights w ≥ 0 that sum to one and f > 0",
    "derivative of log det": "∂ log det A / ∂A = A⁻ᵀ",
    "derivative of an inverse": "d(A⁻¹) = −A⁻¹ dA A⁻¹",
    "moments": "the means of x, log x and the like under each conjugate family, which variational Bayes averages by",
}

# Rewriting rules, each tested against explicit expansion.
REWRITE_RULES = {
    "algebra": "the laws of arithmetic, powers, determinants and transposes; sums are linear and may be re-ordered",
    "definition": "a defined symbol is replaced by what it stands for",
    "logarithm": "log ab = log a + log b and log aᵇ = b log a, for positive a and b",
    "trace": "tr AB = tr BA = tr BᵀAᵀ",
    "constant sum": "a sum of n equal terms is n times one",
    "indicator": "Σ_i [i = a] f(i) = f(a), for a in range",
    "padding": "Σ_{i ≤ n} [i ≤ m] f(i) = Σ_{i ≤ m} f(i), for m ≤ n",
    "stated total": "a total that is given, such as Σ_k π_k = 1",
    "short sum": "a sum of at most eight terms is written out",
    "exchange of sums": "a sum over an index passes inside a sum over paths",
    "shift of index": "Σ_t f(t + c) over a range is Σ_t f(t) over the shifted range",
    "end term": "the first or last term of a sum is written apart",
    "swap of sum and product": "Σ_z Π_n g(n, z_n) = Π_n Σ_k g(n, k)",
    "end of a path": "an indicator that fixes the first or last state of a path takes that state out of the sum",
    "solution": "an imposed equation that is linear, or a pure power, in an unknown is solved for it",
    "sign": "squares, positive terms, their sums and products, and tr AB for semi-definite A, B are not negative",
}
