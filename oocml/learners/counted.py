"""One fit for candidates that differ only in a count, such as their number of trees."""

from __future__ import annotations

import math
from contextlib import suppress
from fractions import Fraction
from numbers import Integral
from typing import Any, ClassVar, Self

from sklearn.base import clone

from oocml.engine.learner import Learner, Reader, Shared
from oocml.learners.base import Fit, FitContext
from oocml.learners.estimators import ByValue


class _Alike(Learner, Shared):
    """The unfinished fits on one fold that differ only in their count."""

    def __init__(self) -> None:
        self.fits: list[Counted] = []


class Counted(Fit):
    """A fit whose model is the first part of the model with a higher count.

    Of such fits on a fold only the largest reads rows, and the others then take their models from
    it. Halving may make the count its resource. List this class first among the bases.
    """

    count_parameter: ClassVar[str]
    earlier: Any = None  # the model of halving's last round, from which the fit may go on

    def __init__(self, estimator: Any, context: FitContext, *, may_share: bool = True) -> None:
        Fit.__init__(self, estimator, context)
        self.unfitted, self.alike = clone(estimator), _Alike()
        count = self.count_of(estimator)
        if may_share and isinstance(count, Integral) and int(count) > 0:
            others = self._with_count(1), context.params, context.epochs
            key: Any = type(self), context.before, ByValue.of(others).digest
            self.alike = context.fold.shared(key, _Alike)
        self._join(context.share)

    @classmethod
    def count_of(cls, estimator: Any) -> Any:
        return getattr(estimator, cls.count_parameter)

    def take_first(self, larger: Any) -> None:
        """Make the estimator the first part of a fitted one, whose count is at least its own."""
        raise NotImplementedError

    def restart(self) -> None:
        """Ask for the training rows again, since halving has raised the count."""
        raise NotImplementedError

    @property
    def count(self) -> int:
        count: int = self.count_of(self.estimator)
        return count

    @property
    def rows_trained(self) -> int:
        return 0 if self.share is None else self.count

    def resume(self, share: Fraction | None) -> None:
        if self._count_at(share) > self.count:
            self.earlier, self.estimator, self.is_done = self.estimator, clone(self.unfitted), False
            self._join(share)
            self.restart()

    def advance(self) -> None:
        while (largest := self._largest) is not self:
            with suppress(Exception):  # its own trial raises this, and the next largest takes over
                largest.advance()
            if largest is self._largest:
                return
        if self.is_done:
            return
        try:
            super().advance()
        except Exception:
            self.alike.fits = [fit for fit in self.alike.fits if fit is not self]
            raise
        if not self.wants():
            fits, self.alike.fits = self.alike.fits, []
            for fit in fits:
                fit._finish(self)

    def wants(self) -> list[Reader]:
        if (largest := self._largest) is not self:
            return largest.wants()
        return [] if self.is_done else super().wants()

    def admit_no_others(self) -> None:
        """From now on, only the fits that already wait for this one take their models from it."""
        closed = _Alike()
        closed.fits, self.alike.fits = self.alike.fits, []
        for fit in closed.fits:
            fit.alike = closed

    @property
    def _largest(self) -> Counted:
        fits = self.alike.fits
        return max(fits, key=lambda fit: fit.count) if self in fits else self

    def _with_count(self, count: int) -> Any:
        return clone(self.unfitted).set_params(**{self.count_parameter: count})

    def _count_at(self, share: Fraction | None) -> int:
        count: int = self.count_of(self.unfitted)
        return count if share is None else math.ceil(share * count)

    def _join(self, share: Fraction | None) -> None:
        if share is not None and share < 1:
            self.estimator.set_params(**{self.count_parameter: self._count_at(share)})
        self.share = share
        self.alike.fits.append(self)

    def _finish(self, largest: Self) -> None:
        if largest is not self:
            self.take_first(largest.estimator)
            self.seconds = largest.seconds * self.count / largest.count
        self.earlier, self.waiting, self.is_done = None, (), True
