"""Training a linear model by the kernel, together with the other candidates of its fold."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import validate_data

from oocml.engine.batch import FoldBatch, LazyRows
from oocml.learners.base import FitContext, PerRow
from oocml.learners.compiled.choice import compiles, hint_at_numba, is_covered, is_large
from oocml.learners.models.epochs import Trainer, Training
from oocml.learners.models.responses import FittedLinear
from oocml.scoring.fitted import Fitted
from oocml.sources.batches import Batch

_MOST_BYTES_IN_A_GROUP = 1 << 20  # of one model; the kernel works on a copy of a group's weights


class LinearTraining(Training):
    """The fit of the models that the kernel covers. It uses the kernel if the run allows."""

    @classmethod
    def suits(cls, estimator: Any) -> bool:
        return is_covered(estimator)

    def make_trainer(self, model: Any, context: FitContext) -> Trainer:
        run = context.fold.run
        self.is_large = is_large(run.data, run.accelerate)
        if compiles(run.data, run.accelerate):
            return CompiledTrainer(model, context)
        hint_at_numba(model, run.data, run.accelerate, self.nominal_epochs * run.n_folds)
        return Trainer(model, context)

    def fitted(self) -> Fitted:
        fitted = super().fitted()
        is_direct = self.is_large and is_covered(fitted.model)
        return FittedLinear(**vars(fitted)) if is_direct else fitted


class CompiledTrainer(Trainer):
    """Trains by the kernel, and leaves unusual batches to the model's own `partial_fit`.

    Those are the first batch, which sets the model up, and any with NaN, an unknown label or an
    overflow. So every check, and every error, is scikit-learn's.
    """

    largest_group = 8  # more would gain little, and leave threads idle

    @property
    def looks_at_batches(self) -> bool:
        return self.watched or (self.rule is not None and not self.rule.is_met)

    def takes_runs(self) -> bool:
        """Several batches can be joined if nothing but the kernel has work between them."""
        return (
            self.group() is not None
            and not (self.looks_at_batches or self.params or self.model.average)
            and self.asked.stop is None
            and len(self.model.intercept_) == 1
            and self.dtype == self.model.coef_.dtype  # or all of a run would be converted at once
        )

    def group(self) -> Hashable:
        model, weights = self.model, self.params.get("sample_weight")
        coef = getattr(model, "coef_", None)
        if not (
            isinstance(coef, np.ndarray)
            and is_covered(model)  # a callback may have changed it
            and model.random_state is not None
            and isinstance(weights, PerRow | None)
        ):
            return None
        if coef.nbytes > _MOST_BYTES_IN_A_GROUP:
            return id(self)
        classes = tuple(model.classes_.tolist()) if hasattr(model, "classes_") else None
        return classes, weights, coef.dtype, self.least_rows

    @classmethod
    def consume_group(
        cls, members: Sequence[Self], batch: FoldBatch
    ) -> Sequence[Callable[[], None]]:
        from oocml.learners.compiled.lanes import advance

        first, went_well = members[0], [False] * len(members)
        X = batch.features if isinstance(batch.features, LazyRows) else batch.X
        arguments = None if first.group() is None else first.arguments(batch, X)
        if arrays := arguments and _as_arrays(first.model, *arguments):
            went_well = advance([each.model for each in members], *arrays, first.batch_size)
        # A batch that went well is only counted, so its X need not be cut.
        counted = all(went_well) and not any(each.looks_at_batches for each in members)
        batches = list(
            (batch.with_features(batch.rows) if counted else batch).split(first.batch_size)
        )
        return [partial(t._finish, batches, ok) for t, ok in zip(members, went_well, strict=True)]

    def _finish(self, batches: Sequence[FoldBatch], are_learnt: bool) -> None:
        for batch in batches:
            if are_learnt:
                self.after_batch(batch)
            elif len(batches) > 1:  # each batch takes the path that it would take alone
                self.consume_group([self], batch)[0]()
            else:
                self.consume(batch)


def _as_arrays(
    model: Any, X: Batch, y: NDArray[Any], params: Mapping[str, Any]
) -> tuple[Batch, NDArray[Any], NDArray[Any]] | None:
    """X, y and the weights as the kernel takes them; None if scikit-learn may object to them."""
    real = model.coef_.dtype
    stored = X.array if isinstance(X, LazyRows) else X
    try:
        if not (type(stored) is np.ndarray and stored.dtype == real and stored.flags.c_contiguous):
            X = stored = validate_data(
                model,
                X if stored is X else X.make(),
                reset=False,
                accept_sparse="csr",
                accept_large_sparse=False,
                dtype=[np.float64, np.float32],
                order="C",
                ensure_all_finite=False,  # the kernel finds NaN and infinity itself
            )
        targets = _places(model.classes_, y) if hasattr(model, "classes_") else y
        weights = params.get("sample_weight")
        if targets is None or targets.dtype.kind not in "biuf" or y.ndim != 1:
            return None
        targets = targets.astype(real)
        weights = np.ones(len(y), real) if weights is None else weights.astype(real)
    except (TypeError, ValueError):
        return None
    # The kernel does not check bounds, so the shapes are checked here.
    fits = (
        stored.dtype == real
        and stored.shape[1:] == model.coef_.shape[-1:]
        and (len(X.positions) if stored is not X else X.shape[0],) == weights.shape == y.shape
    )
    return (X, targets, weights) if fits and np.isfinite(targets + weights).all() else None


def _places(classes: NDArray[Any], y: NDArray[Any]) -> NDArray[Any] | None:
    """Where each label stands among the classes; None if one is not there."""
    is_range = classes.dtype.kind in "biu" and classes[0] == 0 and classes[-1] == len(classes) - 1
    if is_range and y.dtype.kind in "biu":
        return y if y.min() >= 0 and y.max() < len(classes) else None
    places = np.searchsorted(classes, y)
    return places if np.array_equal(classes.take(places, mode="clip"), y) else None
