"""`LogisticRegression` and `LinearSVC`."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.class_weight import compute_class_weight

from oocml.learners.models.optimum.first_pass import FirstPassOptions, class_boosts
from oocml.learners.models.optimum.fit import Optimum
from oocml.learners.models.optimum.losses import Array, Binomial, Loss, Multinomial, SquaredHinge
from oocml.learners.models.optimum.objective import ConvexObjective
from oocml.learners.models.optimum.penalty import Penalty
from oocml.learners.models.optimum.targets import TargetClasses
from oocml.learners.models.responses import FittedLinear
from oocml.scoring.fitted import Fitted
from oocml.sklearn_private.versions import intercept_scaling, logistic_penalty

_NEVER = -1e30  # the intercept of a class that the training rows lack


class Classifier(Optimum):
    """Fits the classes that its rows have, as in memory. The others get no probability."""

    def stand_in_y(self) -> Array:
        return np.repeat(self.context.fold.targets.per_output[0], 2)

    def first_pass_options(self) -> FirstPassOptions:
        labels, counts = self.context.fold.targets.per_output[0], self.context.fold.class_counts
        self.present, self.counts = counts > 0, counts[counts > 0]
        self.classes = tuple(labels[self.present].tolist())
        if len(self.classes) < 2:
            raise ValueError(
                f"{type(self.estimator).__name__} needs samples of at least 2 classes, but its "
                f"training rows have only {self.classes[0]!r}. Use a stratified splitter."
            )
        options = super().first_pass_options()
        return replace(options, classes=self.classes, boosts=class_boosts(self.counts))

    def class_weights(self, totals: Array) -> Array:
        option, labels = self.estimator.class_weight, self.context.fold.targets.per_output[0]
        weights: Array
        if option == "balanced":
            weights = np.divide(totals.mean(), totals, out=np.ones(len(totals)), where=totals > 0)
        else:
            weights = compute_class_weight(option, classes=labels, y=labels)[self.present]
        return weights

    def labels(self, class_weights: Array, positive: int | None) -> TargetClasses:
        weights = None if (class_weights == 1).all() else tuple(class_weights.tolist())
        return TargetClasses(self.classes, weights, positive)

    def objective(
        self, loss: Loss, labels: TargetClasses, totals: Array, C: float, l1_ratio: float
    ) -> ConvexObjective:
        """Convert scikit-learn's form of objective, C times the summed loss plus the penalty."""
        model, total = self.estimator, float((totals * (labels.class_weights or 1)).sum())
        penalty = Penalty(l1_ratio / (C * total), (1 - l1_ratio) / (C * total))
        bias = float(model.fit_intercept)
        return ConvexObjective(loss, labels, total, penalty, bias, model.tol, model.max_iter)

    def as_liblinear(self, objective: ConvexObjective, positive: int) -> ConvexObjective:
        """Follow liblinear, which penalises the intercept and tightens `tol` for a rare class."""
        share = self.counts[positive] / self.counts.sum()
        return replace(
            objective,
            penalty=replace(objective.penalty, on_intercept=True),
            bias=objective.bias * intercept_scaling(self.estimator),
            tol=objective.tol * min(share, 1 - share),
        )

    def fitted(self) -> Fitted:
        return FittedLinear(**vars(super().fitted()))

    def coefficients(self) -> tuple[Array, Array]:
        coef, intercept = super().coefficients()
        if self.present.all():
            return coef, intercept
        if len(coef) == 1:
            coef, intercept = coef * [[-0.5], [0.5]], intercept * [-0.5, 0.5]
        all_coef = np.zeros((len(self.present), coef.shape[1]))
        all_intercepts = np.full(len(self.present), _NEVER)
        all_coef[self.present], all_intercepts[self.present] = coef, intercept
        return all_coef, all_intercepts


class Logistic(Classifier):
    def objectives(self, totals: Array) -> list[ConvexObjective]:
        model, is_binary = self.estimator, len(totals) == 2
        loss = Binomial() if is_binary else Multinomial(len(totals))
        labels = self.labels(self.class_weights(totals), 1 if is_binary else None)
        objective = self.objective(loss, labels, totals, *logistic_penalty(model))
        return [self.as_liblinear(objective, 1) if model.solver == "liblinear" else objective]

    def finish(self) -> None:
        super().finish()
        solver = self.problems[0].solver
        # A mean loss below this shows separation, since one misclassified row alone costs log 2.
        least = max(np.log(2) / self.counts.sum(), solver.stopping.rounding)
        if solver.penalty.is_zero and solver.best.value < least:
            self.context.fold.run.warn(
                "The classes are separable, so LogisticRegression without a penalty has no "
                "optimum, and the size of its coefficients is arbitrary. Give it a penalty.",
                ConvergenceWarning,
            )


class SupportVectors(Classifier):
    def objectives(self, totals: Array) -> list[ConvexObjective]:
        weights, numbers = self.class_weights(totals), np.arange(len(totals))
        if len(totals) == 2:
            return [self._against_rest(1, weights, totals)]
        # liblinear applies a class's weight to its own rows, and leaves the other rows unweighted.
        return [
            self._against_rest(one, np.where(numbers == one, weights, 1), totals)
            for one in numbers.tolist()
        ]

    def _against_rest(self, positive: int, weights: Array, totals: Array) -> ConvexObjective:
        model, labels = self.estimator, self.labels(weights, positive)
        objective = self.objective(SquaredHinge(), labels, totals, model.C, model.penalty == "l1")
        return self.as_liblinear(objective, positive)
