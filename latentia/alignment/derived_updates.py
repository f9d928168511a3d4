"""The derived update of a translation table, for the sparse aligners. Once cached, it needs neither torch nor SymPy."""

from dataclasses import dataclass

from latentia.compiler.driver import get_row_update
from latentia.inference.plans.plan import RowUpdate
from latentia.runtime.array_types import Array


@dataclass(frozen=True)
class DerivedRowNormalizer:
    """A `RowNormalizer` that evaluates the generated `plan` elementwise."""

    plan: RowUpdate
    prior: Array | float

    def compute_summand(self, counts: Array) -> Array:
        return self.plan.summand({"count": counts, "prior": self.prior})

    def compute_entry(self, counts: Array, total: Array) -> Array:
        return self.plan.entry({"count": counts, "prior": self.prior, "total": total})


def get_row_normalizer(method: str = "em", concentration: Array | float = 1.0) -> DerivedRowNormalizer:
    """Return IBM 1's update for `method`, "em" or "vb". The latter gives exp E[log t], which its E-step uses.

    >>> get_row_normalizer().compute_entry(3.0, 4.0)
    np.float64(0.75)
    """
    return DerivedRowNormalizer(get_row_update(method), concentration)
