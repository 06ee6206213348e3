"""The losses. A new one is a file here and an entry in this table."""

from typing import Any

from .binomial import Binomial
from .family import Family, Posteriors, Setting, Target
from .gamma import Gamma
from .gaussian import Gaussian
from .log_link import LogLink
from .logistic import Logistic, Softmax
from .negative_binomial import NegativeBinomial
from .ordered import Ordered
from .poisson import Poisson
from .shaped import Cases, Shaped
from .switch import switches
from .tweedie import Tweedie

__all__ = ["FAMILIES", "Cases", "Family", "LogLink", "Ordered", "Posteriors", "Setting", "Shaped", "Target", "Tweedie"]
__all__ += ["any_level", "any_link", "any_spread"]

_KINDS: list[Any] = [Gaussian, Poisson, Gamma, Binomial, Logistic, Softmax, NegativeBinomial, Tweedie, Ordered]
FAMILIES: dict[str, Family] = {kind.name: kind() for kind in _KINDS}
any_link, any_level, any_spread = switches(FAMILIES.values())
