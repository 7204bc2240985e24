"""Searches that drop poor candidates early, after a share of the rows or of the trees."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from numbers import Real
from typing import Any, Literal

import numpy as np
from sklearn.model_selection import ParameterGrid

from oocml.arguments import check_count
from oocml.evaluation.search import schedules
from oocml.evaluation.search.base import Search
from oocml.evaluation.search.exhaustive import OverDistributions, OverGrid
from oocml.evaluation.search.learner import SearchLearner
from oocml.evaluation.search.schedules import Bracket
from oocml.learners.counted import Counted
from oocml.learners.plan import Way
from oocml.learners.registry import choose
from oocml.scoring.scorers import last_step
from oocml.splitting.rowsets import Fold

_USUAL_CUTS = 3


@dataclass(eq=False, repr=False, kw_only=True)
class _Halving(Search):
    _in_rounds = True
    factor: float = 3
    min_resources: int | Literal["exhaust", "smallest"] = "exhaust"

    @property
    def _factor(self) -> Fraction:
        if not (isinstance(self.factor, Real) and 1 < self.factor < math.inf):
            raise ValueError(f"factor must be a number above 1; got {self.factor!r}.")
        return Fraction(str(self.factor))

    def _cuts_allowed(self, full_rows: int) -> int | None:
        if self.min_resources in ("exhaust", "smallest"):
            return None
        least = check_count("min_resources", self.min_resources, also='"exhaust"')
        return schedules.cuts_in(full_rows / least, self._factor)

    def _take_results(self, search: SearchLearner, ratio: float, epochs: int) -> None:
        super()._take_results(search, ratio, epochs)
        shares = np.array([entry.share for entry in search.entries])
        self.n_candidates_ = list(Counter(shares).values())
        self.n_iterations_ = len(self.n_candidates_)
        rows = search.table["n_resources"]
        self.n_resources_ = [int(rows[shares == share].max()) for share in dict.fromkeys(shares)]


@dataclass(eq=False, repr=False, kw_only=True)
class _OneBracket(_Halving):
    aggressive_elimination: bool = False
    resource: str = "n_samples"
    max_resources: int | Literal["auto"] = "auto"

    def _with_resource(self, settings: list[dict[str, Any]]) -> list[dict[str, Any]]:
        if (self.resource, self.max_resources) == ("n_samples", "auto"):
            return settings
        fit = choose(last_step(self), last=True)
        if not issubclass(fit, Counted) or self.resource.rpartition("__")[2] != fit.count_parameter:
            raise ValueError(
                "The resource is a booster's or a forest's number of trees, or else rows trained, "
                f"of which epochs sets the most; got resource={self.resource!r} and max_resources="
                f"{self.max_resources!r}. Drop those."
            )
        if self.max_resources == "auto":
            return settings
        return [{**each, self.resource: self.max_resources} for each in settings]

    def _raises_count(self, way: Way) -> bool:
        return self.resource != "n_samples" or super()._raises_count(way)

    def _most_resources(self, epochs: int, folds: Sequence[Fold]) -> int:
        if self.max_resources == "auto":
            return super()._most_resources(epochs, folds)
        return check_count("max_resources", self.max_resources, also='"auto"')

    def _one_bracket(self, n_candidates: int, full_rows: int) -> list[Bracket]:
        needed = schedules.cuts_in(max(1, n_candidates), self._factor)
        allowed = self._cuts_allowed(full_rows)
        n_cuts = needed if allowed is None else min(needed, allowed)
        extra = (needed - n_cuts) * bool(self.aggressive_elimination)
        return [schedules.halving(range(n_candidates), n_cuts, self._factor, extra)]


@dataclass(eq=False, repr=False, kw_only=True)
class HalvingGridSearchCV(_OneBracket, OverGrid):
    """Successive halving over a grid, in which every round is cross-validated on all folds.

    All candidates train on a few rows and are scored on every fold. The best one in `factor`
    goes on training, `factor` times as far, and so on until the last have trained for `epochs`.
    With "auto", the last round goes on until the model's own rule stops it.
    A boosted model gets more trees in each round, and any other that does not train by epochs is
    fitted anew on a larger random subset.

    >>> X, y = make_classification(3000, random_state=0)
    >>> grid = {"alpha": np.logspace(-6, 2, 9)}
    >>> search = HalvingGridSearchCV(SGDClassifier(), grid, cv=3, epochs=3)
    >>> search.fit(oocml.DataLoader((X, y), batch_size=100)).n_candidates_, search.n_resources_
    ([9, 3, 1], [700, 2000, 6000])

    What is not named below is as in `GridSearchCV`. Of several metrics, `refit` names the one
    that decides.

    Parameters
    ----------
    factor
        By how much each round cuts the candidates and raises the rows trained.
    min_resources
        The fewest rows that a candidate trains on before it may be dropped. "exhaust" has as many
        rounds as leave fewer than `factor` candidates. Rounds end on whole batches, so
        "smallest" is the same.
    aggressive_elimination
        If `min_resources` allows too few rounds, make up for them with a deeper first cut.
    resource, max_resources
        The resource is rows trained, and `epochs` sets the most. For a boosted model it is the
        number of trees, whose parameter `resource` may name so that `max_resources` sets it.
        Naming `n_estimators` makes trees the resource of a forest too.

    Attributes
    ----------
    cv_results_
        A row for each candidate and round, with `candidate`, `iter` and `n_resources`. Rows of
        later rounds rank first.
    n_iterations_, n_candidates_, n_resources_
        The rounds, and for each the candidates scored and the rows that they had trained on.
    """

    def _candidates(self, seed: int, full_rows: int) -> tuple[list[Any], list[Bracket]]:
        settings = list(ParameterGrid(self.param_grid))
        return self._with_resource(settings), self._one_bracket(len(settings), full_rows)


@dataclass(eq=False, repr=False, kw_only=True)
class HalvingRandomSearchCV(_OneBracket, OverDistributions):
    """Successive halving over `n_candidates` drawn from lists or distributions.

    "exhaust" draws as many as `min_resources` lets be cut down to one, or else `factor` cubed.
    All else is as in `HalvingGridSearchCV`.

    >>> from scipy.stats import loguniform
    >>> X, y = make_classification(500, random_state=0)
    >>> space = {"alpha": loguniform(1e-5, 1)}
    >>> HalvingRandomSearchCV(SGDClassifier(), space, cv=2, epochs=9, n_candidates=9).fit(
    ...     X, y
    ... ).n_candidates_
    [9, 3, 1]
    """

    n_candidates: int | Literal["exhaust"] = "exhaust"

    def _candidates(self, seed: int, full_rows: int) -> tuple[list[Any], list[Bracket]]:
        if self.n_candidates == "exhaust":
            allowed = self._cuts_allowed(full_rows)
            count = math.ceil(self._factor ** (_USUAL_CUTS if allowed is None else allowed))
        else:
            count = check_count("n_candidates", self.n_candidates, also='"exhaust"')
        settings = self._draw(count, seed)
        return self._with_resource(settings), self._one_bracket(len(settings), full_rows)


@dataclass(eq=False, repr=False, kw_only=True)
class HyperbandSearchCV(_Halving, OverDistributions):
    """Hyperband: several brackets of successive halving, which share the same passes.

    The first bracket first cuts after `min_resources` rows or more; by default after
    1/`factor`³ of the full training, which for a factor of 3 makes 49 candidates in 4 brackets.
    `cv_results_` also has each row's `bracket`. All else is as in `HalvingGridSearchCV`.

    >>> from scipy.stats import loguniform
    >>> X, y = make_classification(600, random_state=0)
    >>> space = {"alpha": loguniform(1e-5, 1)}
    >>> search = HyperbandSearchCV(SGDClassifier(), space, cv=2, epochs=9, min_resources=300)
    >>> search.fit(X, y).n_resources_, len(search.summary())
    ([300, 900, 2700], 17)
    """

    def _candidates(self, seed: int, full_rows: int) -> tuple[list[Any], list[Bracket]]:
        allowed = self._cuts_allowed(full_rows)
        brackets = schedules.hyperband(_USUAL_CUTS if allowed is None else allowed, self._factor)
        count = brackets[-1].candidates.stop
        settings = self._draw(count, seed)
        if len(settings) < count:  # a small grid: each bracket draws from it afresh
            rng, grid, settings = np.random.default_rng(seed), settings, []
            for place, bracket in enumerate(brackets):
                chosen = rng.permutation(len(grid))[: len(bracket.candidates)]
                span = range(len(settings), len(settings) + len(chosen))
                brackets[place] = schedules.halving(span, len(bracket.rungs) - 1, self._factor)
                settings += [grid[number] for number in chosen]
        return settings, brackets
