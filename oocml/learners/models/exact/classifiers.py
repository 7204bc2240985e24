"""The fits of `RidgeClassifier`, `RidgeClassifierCV` and `LinearDiscriminantAnalysis`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from sklearn.utils.class_weight import compute_class_weight

from oocml.engine.learner import Learner
from oocml.learners.base import Fit, FitContext
from oocml.learners.in_memory.fit import InMemoryFit
from oocml.learners.models.exact.checks import fit_on_labels
from oocml.learners.models.exact.discriminant import fit_discriminant, has_lost_digits
from oocml.learners.models.exact.fit import FromProducts
from oocml.learners.models.exact.least_squares import LeastSquares
from oocml.learners.models.exact.linear import fit_ridge_classifier
from oocml.learners.models.exact.regressors import ExactRidgeCV
from oocml.learners.models.optimum.least_squares import WideRidgeClassifier
from oocml.learners.models.responses import FittedLinear
from oocml.scoring.fitted import Fitted
from oocml.statistics.cross_products import TargetCoding


class ExactClassifier(FromProducts):
    @classmethod
    def coding(cls, estimator: Any, context: FitContext) -> TargetCoding:
        fold, option = context.fold, getattr(estimator, "class_weight", None)
        classes, weights = fold.targets.classes_for(estimator), None
        if len(classes) < 2:
            raise ValueError(f"A classifier needs 2 classes or more; y has only {classes[0]}.")
        if fold.targets.n_outputs > 1 and (option or not hasattr(estimator, "class_weight")):
            raise ValueError(
                f"{estimator!r} takes one column of y; got {fold.targets.n_outputs}. For several "
                "labels use RidgeClassifier without class_weight."
            )
        if option == "balanced":
            weights = tuple(fold.balanced_weights.values())
        elif option:
            weights = tuple(compute_class_weight(option, classes=classes, y=classes).tolist())
        coding = super().coding(estimator, context)
        return replace(coding, classes=tuple(classes), class_weights=weights)

    def fitted(self) -> Fitted:
        fitted = super().fitted()
        return FittedLinear(**vars(fitted)) if self.context.fold.targets.n_outputs == 1 else fitted


class ExactRidgeClassifier(ExactClassifier):
    when_wide: ClassVar[type[Fit]] = WideRidgeClassifier

    def __init__(self, estimator: Any, context: FitContext) -> None:
        super().__init__(estimator, context)
        labels = context.fold.targets.per_output
        y = np.column_stack([np.resize(each, 2 * max(map(len, labels))) for each in labels])
        fit_on_labels(estimator, y)
        self.target_shape = (-1,)

    def solve(self, problem: LeastSquares) -> Sequence[Learner]:
        fit_ridge_classifier(self.estimator, problem)
        return ()


class ExactRidgeClassifierCV(ExactRidgeClassifier, ExactRidgeCV):
    when_wide = InMemoryFit

    @classmethod
    def suits(cls, estimator: Any) -> bool:
        return estimator.cv is estimator.scoring is None and not estimator.store_cv_results

    def solve(self, problem: LeastSquares) -> Sequence[Learner]:
        return ExactRidgeCV.solve(self, problem)


class ExactDiscriminant(ExactClassifier):
    relates_classes = True

    @classmethod
    def suits(cls, estimator: Any) -> bool:
        """Decline the options that need each class's covariance, since only the pooled is known."""
        weighs_classes = estimator.solver != "svd" or estimator.store_covariance
        return not (
            estimator.shrinkage == "auto"
            or estimator.covariance_estimator is not None
            or (estimator.priors is not None and weighs_classes)
        )

    def has_lost_digits(self, problem: LeastSquares) -> bool:
        return has_lost_digits(self.estimator, problem)

    def solve(self, problem: LeastSquares) -> Sequence[Learner]:
        fit_discriminant(self.estimator, problem, self.context.fold.targets.per_output[0])
        return ()
