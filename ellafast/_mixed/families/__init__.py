"""The losses. A new one is a file here and an entry in this table."""

from .family import Family, Posteriors, Target
from .gaussian import Gaussian
from .logistic import Logistic
from .poisson import Poisson

__all__ = ["FAMILIES", "Family", "Posteriors", "Target"]

FAMILIES: dict[str, Family] = {family.name: family for family in (Gaussian(), Poisson(), Logistic())}
