"""scikit-learn's protocol for settings, without scikit-learn, for models that check theirs when they are made."""

import copy
import functools
import inspect
from typing import Any, ClassVar, Self

from .model import Model, locked, writing


class Parameterized(Model):
    """Each argument of the constructor can be read under its own name."""

    _keep_the_fit: ClassVar[frozenset[str]] = frozenset()  # settings on which nothing learned depends

    @classmethod
    @functools.cache
    def _defaults(cls) -> dict[str, Any]:
        """The constructor's arguments, with those that a subclass hands on through `**keywords`."""
        defaults: dict[str, Any] = {}
        for base in cls.__mro__[:-1]:
            if "__init__" in vars(base):
                _, *arguments = inspect.signature(vars(base)["__init__"]).parameters.values()
                named = [one for one in arguments if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
                defaults = {one.name: one.default for one in named} | defaults
                if len(named) == len(arguments):
                    break
        return defaults

    @locked
    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments. With `deep`, also those of an own learner that has some, as `learner__name`."""
        params = {name: getattr(self, name) for name in self._defaults()}
        learner: Any = params.get("learner")
        if deep and hasattr(learner, "get_params"):
            params |= {f"learner__{name}": value for name, value in learner.get_params().items()}
        return params

    @writing
    @locked
    def set_params(self, **params: Any) -> Self:
        """Change settings. A bad name or value changes nothing.

        A fitted model becomes unfitted, since it learned under the old settings. It stays fitted if the only new
        values are of `n_jobs` and `random_state`, or of GO-MTL's `tol`, `max_iter` and `warm_start`.
        """
        self._standing()
        old, prefix = self.get_params(deep=False), "learner__"
        nested = {name.removeprefix(prefix): params.pop(name) for name in list(params) if name.startswith(prefix)}
        if unknown := [name for name in params if name not in old]:
            raise ValueError(f"{type(self).__name__} has no setting {unknown[0]!r}: it has {', '.join(old)}")
        new = old | params
        if nested:
            if not hasattr(new.get("learner"), "set_params"):
                raise ValueError(f"{prefix}{next(iter(nested))} needs a learner that has set_params")
            new["learner"] = copy.deepcopy(new["learner"])
            new["learner"].set_params(**nested)
        fresh = type(self)(**new)
        changed = {name for name, value in fresh.get_params(deep=False).items() if not _same(value, old[name])}
        state = self._state if changed <= self._keep_the_fit else None
        vars(self).update(vars(fresh) | {"_lock": self._lock, "_write_lock": self._write_lock, "_state": state})
        return self


def _same(one: Any, other: Any) -> bool:
    return one is other or (type(one) is type(other) and type(one) in (int, float, str) and one == other)
