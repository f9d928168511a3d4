"""The mathematics of a graduate course. Each document has true steps and, where it can, an error."""

import pytest
from checking.marked import mismatches

DOCUMENTS = {
    "Poisson moments": r"""
Let $X \sim \mathrm{Poisson}(\lambda)$.
$$E[X] = \lambda$$ %% ok
$$E[X^2] = \lambda + \lambda^2$$ %% ok
$$\operatorname{Var}(X) = \lambda^2$$ %% wrong
""",
    "beta moments": r"""
Let $\theta \sim \mathrm{Beta}(a, b)$.
$$E[\theta] = \frac{a}{a+b}$$ %% ok
$$E[\log \theta] = \psi(a) - \psi(a+b)$$ %% ok
$$E[\log \theta] = \psi(b) - \psi(a+b)$$ %% wrong
""",
    "Dirichlet moments": r"""
Let $\pi \sim \mathrm{Dir}(\alpha)$.
$$E[\pi_k] = \frac{\alpha_k}{\sum_{j=1}^K \alpha_j}$$ %% ok
$$E[\log \pi_k] = \psi(\alpha_k) + \psi(\sum_{j=1}^K \alpha_j)$$ %% wrong
""",
    "a sample mean": r"""
Let $x_i \sim \mathcal{N}(\mu, \sigma^2)$ and $\bar x = \frac1n \sum_{i=1}^n x_i$.
$$\operatorname{Var}(\bar x) = \frac{\sigma^2}{n}$$ %% ok
$$E[\frac1n \sum_{i=1}^n (x_i - \bar x)^2] = \frac{n-1}{n}\sigma^2$$ %% ok
$$E[\frac1n \sum_{i=1}^n (x_i - \bar x)^2] = \sigma^2$$ %% wrong
""",
    "generic variables": r"""
$$\operatorname{Var}(X) = E[X^2] - E[X]^2$$ %% ok
$$\operatorname{Var}(aX + b) = a^2 \operatorname{Var}(X)$$ %% ok
$$\operatorname{Var}(aX + b) = a \operatorname{Var}(X)$$ %% wrong
$$\operatorname{Cov}(X, Y) = E[XY] - E[X] E[Y]$$ %% ok
$$E[XY] = E[X] E[Y]$$ %% wrong
""",
    "independent variables": r"""
Let $X$ and $Y$ be independent.
$$E[XY] = E[X] E[Y]$$ %% ok
""",
    "generic vectors": r"""
Let $x \in \mathbb{R}^d$ have $E[x] = \mu$ and $\operatorname{Cov}(x) = \Sigma$,
and let $A \in \mathbb{R}^{d \times d}$.
$$E[x x^\top] = \Sigma + \mu \mu^\top$$ %% ok
$$\operatorname{Cov}(Ax) = A \Sigma A^\top$$ %% ok
$$\operatorname{Cov}(Ax) = A^\top \Sigma A$$ %% wrong
""",
    "mean field": r"""
$$q(\mu) = \mathcal{N}(\mu \mid m, s^2)$$
$$q(\tau) = \mathrm{Gamma}(\tau \mid a, b)$$
$$E_q[\tau (y - \mu)^2] = \frac{a}{b} ((y - m)^2 + s^2)$$ %% ok
$$E_q[\tau (y - \mu)^2] = \frac{a}{b} (y - m)^2$$ %% wrong
""",
    "entries": r"""
Let $X \in \mathbb{R}^{n \times p}$ and $B \in \mathbb{R}^{n \times n}$.
$$(X^\top B X)_{ij} = \sum_{k=1}^n \sum_{l=1}^n X_{ki} B_{kl} X_{lj}$$ %% ok
$$(X^\top B X)_{ij} = \sum_{k=1}^n \sum_{l=1}^n X_{ki} B_{lk} X_{lj}$$ %% wrong
""",
    "elementwise products and ones": r"""
Let $u, v \in \mathbb{R}^K$ and $A \in \mathbb{R}^{K \times K}$.
$$\mathbf{1}^\top (u \odot v) = u^\top v$$ %% ok
$$(A^\top u) \odot v = \operatorname{diag}(v) A^\top u$$ %% ok
$$(A^\top u) \odot v = \operatorname{diag}(v) A u$$ %% wrong
""",
    "a Gaussian marginal": r"""
$$p(z) = \mathcal{N}(z \mid m, \Lambda)$$
$$p(x \mid z) = \mathcal{N}(x \mid W z, \Sigma)$$
Here $W \in \mathbb{R}^{D \times D}$.
$$p(x) = \mathcal{N}(x \mid W m, \Sigma + W \Lambda W^\top)$$ %% ok
$$p(x) = \mathcal{N}(x \mid W m, \Sigma + W^\top \Lambda W)$$ %% wrong
""",
    "double integrals": r"""
$$\int_0^1 \int_0^1 x y^2 \, dx \, dy = \frac16$$ %% ok
$$\int_0^1 \int_0^y x \, dx \, dy = \frac13$$ %% wrong
""",
    "differentials": r"""
Let $A \in \mathbb{R}^{d \times d}$.
$$d \log \det A = \operatorname{tr}(A^{-1} dA)$$ %% ok
$$d(A^{-1}) = -A^{-1} (dA) A^{-1}$$ %% ok
$$d(A^{-1}) = A^{-1} (dA) A^{-1}$$ %% wrong
""",
    "uniform moments": r"""
Let $X \sim U(a, b)$.
$$E[X] = \frac{a+b}{2}$$ %% ok
$$\operatorname{Var}(X) = \frac{(b-a)^2}{6}$$ %% wrong
""",
    "special functions": r"""
$$5!! = 15$$ %% ok
$$\sin^{-1}(1) = \frac{\pi}{2}$$ %% ok
$$\lfloor 2.5 \rfloor = 2$$ %% ok
$$\lceil 2.5 \rceil = 2$$ %% wrong
""",
}


@pytest.mark.parametrize("name", DOCUMENTS)
def test_each_line_gets_its_verdict(name):
    assert mismatches(DOCUMENTS[name]) == []
