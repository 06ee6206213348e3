"""The losses. A new one is a file here and an entry in this table."""

from .binomial import Binomial
from .family import Family, Posteriors, Target
from .gamma import Gamma
from .gaussian import Gaussian
from .log_link import LogLink
from .logistic import Logistic, Softmax
from .poisson import Poisson
from .switch import switches

__all__ = ["FAMILIES", "Family", "LogLink", "Posteriors", "Target", "any_level", "any_link", "any_spread"]

FAMILIES: dict[str, Family] = {
    family.name: family for family in (Gaussian(), Poisson(), Gamma(), Binomial(), Logistic(), Softmax())
}
any_link, any_level, any_spread = switches(FAMILIES.values())
