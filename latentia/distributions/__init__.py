"""Distribution families. `families.py` has one entry for each; `Density` and `FamilyExpectation` are their terms."""

from latentia.distributions.families import FAMILIES, find_families, find_pyro_family
from latentia.distributions.family import DistributionFamily
lazy from latentia.distributions.density import Density
lazy from latentia.distributions.expectation import FamilyExpectation, make_expectation

__all__ = [
    "FAMILIES",
    "Density",
    "DistributionFamily",
    "FamilyExpectation",
    "find_families",
    "find_pyro_family",
    "make_expectation",
]
