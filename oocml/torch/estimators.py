"""`TorchClassifier` and `TorchRegressor`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, assert_all_finite
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from torch import nn

from oocml.learners.estimators import replacing
from oocml.sources.batches import to_numpy
from oocml.torch.base import TorchEstimator
from oocml.torch.objectives import Classes, Multilabel, Values


class TorchClassifier(ClassifierMixin, TorchEstimator):
    """A classifier that trains a torch module.

    >>> from torch import nn
    >>> def network(hidden=16):
    ...     return nn.Sequential(nn.Linear(20, hidden), nn.ReLU(), nn.Linear(hidden, 2))
    >>> X, y = make_classification(1000, class_sep=2, random_state=0)
    >>> model = TorchClassifier(network, lr=0.01, module__hidden=32)
    >>> bool(oocml.cross_val_score_ooc(model, X, y, cv=3, epochs=3).min() > 0.9)
    True

    Parameters
    ----------
    module
        A class or function that builds the module, under the seed; or an instance, which is copied
        and never changed. It gives a logit for each class; for two classes one is enough. None is
        a network with one hidden layer of `module__hidden=100` units.
    loss
        A class, instance or function of (output, target). By default cross-entropy.
    optimizer, lr
        A class or function of the module's parameters, by default Adam; and its learning rate, by
        default the optimizer's own.
    optimizer__params
        A function of the module that returns parameter groups, or the parameters to train.
    scheduler
        A class or function of the optimizer. `OneCycleLR`, and one that takes
        `num_training_steps`, is told the number of steps.
    scheduler_step
        Whether the scheduler steps with the optimizer ("batch") or after each "epoch". "auto" knows
        the schedulers of torch and transformers, and raises where it cannot tell.
    batch_size
        Rows in a step, whatever the loader's batches are. "auto" is 128, or a smaller batch.
    accumulate
        The number of steps whose gradients make one update, as if they were one step.
    epochs
        Passes over the data, unless the function that trains the model is given a number. "auto"
        is `ceil(1,000,000 / n_obs)`, at most 50.
    augment
        A function from the X of a training step, as tensors on the device, to another. One of two
        arguments takes and returns X and y, with classes as one-hot floats, as mixup needs.
    class_weight
        A dict of weights for the rows of each class, or "balanced".
    max_grad_norm
        Before each step, scale the gradients down to this norm if theirs is larger.
    device
        "auto", "cpu", "mps", "cuda", "cuda:1" and so on; or a list to spread the folds over.
    amp
        Train in mixed precision: True, "bfloat16" or "float16".
    compile
        Train through `torch.compile`: True, or a dict of its arguments.
    n_threads
        CPU threads of this model. By default torch's own number, which is one in a scan.
    random_state
        The seed of this model's own random stream, for initial weights, dropout and `augment`.
    module__*, loss__*, optimizer__*, scheduler__*
        Arguments for those parts.

    Attributes
    ----------
    classes_, module_, optimizer_, device_, loss_
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train afresh on data in memory, for `epochs` shuffled passes."""
        y = _labels(y)
        check_classification_targets(y)
        self._expect_in_memory(len(y))
        weights = self.class_weight
        if weights == "balanced" and y.ndim == 1:
            classes = np.unique(y)
            weights = dict(
                zip(classes, compute_class_weight(weights, classes=classes, y=y), strict=True)
            )
        with self._working(), replacing(self, class_weight=weights):
            self._begin_with(X, y, np.unique(y) if y.ndim == 1 else None)
            self._learn_epochs(X, self._encode(y), sample_weight)
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Train on these rows once, in order. The first call needs all the `classes`."""
        y = _labels(y)
        self._check_open_ended()
        with self._working():
            if self._state is None:
                self._begin_with(X, y, classes)
            elif classes is not None and not np.array_equal(np.unique(classes), self.classes_):
                raise ValueError(
                    f"classes must stay as in the first call, {self.classes_!r:.80}; got "
                    f"{classes!r:.80}. To start afresh, clone the model."
                )
            self._learn(X, self._encode(y), sample_weight)
        return self

    def _begin_with(self, X: Any, y: NDArray[Any], classes: Any) -> None:
        if y.ndim == 1 and classes is None:
            raise ValueError("The first call of partial_fit needs classes: all labels there are.")
        self._multilabel = y.ndim == 2
        self.classes_ = np.arange(y.shape[1]) if self._multilabel else np.unique(to_numpy(classes))
        k = len(self.classes_)
        self._begin(
            X, Multilabel(self._loss, (k,)) if self._multilabel else Classes(self._loss, k), k
        )

    def _check_options(self) -> None:
        super()._check_options()
        loss = self.loss if isinstance(self.loss, type) else type(self.loss)
        if issubclass(loss, nn.BCELoss) or self.loss is nn.functional.binary_cross_entropy:
            raise ValueError(
                "The module must give logits, but BCELoss takes probabilities. Use "
                "nn.BCEWithLogitsLoss, and end the module before its sigmoid."
            )

    def _class_weights(self, target: NDArray[Any]) -> NDArray[Any] | None:
        if self.class_weight is None:
            return None
        if self._multilabel or not isinstance(self.class_weight, Mapping):
            raise ValueError(
                f"class_weight is for one label a row, and is a dict, or outside partial_fit "
                f'"balanced"; got {self.class_weight!r}. For several labels, use loss__pos_weight.'
            )
        if unknown := self.class_weight.keys() - set(self.classes_.tolist()):
            raise ValueError(
                f"class_weight names {unknown.pop()!r}, which is not among the classes "
                f"{self.classes_!s:.80}. Correct it."
            )
        weights = [self.class_weight.get(label, 1) for label in self.classes_.tolist()]
        return np.array(weights, float).take(target)

    def _build(self, n_outputs: int) -> nn.Module:
        module = last = super()._build(n_outputs)
        while isinstance(last, nn.Sequential) and len(last):
            last = last[-1]
        if isinstance(last, nn.Softmax | nn.Sigmoid):
            raise ValueError(f"The module must give logits, but ends in {last}. Remove that layer.")
        return module

    def _encode(self, y: NDArray[Any]) -> NDArray[Any]:
        if self._multilabel or y.ndim > 1:
            if (
                not self._multilabel
                or y.shape[1:] != self.classes_.shape
                or not np.isin(y, (0, 1)).all()
            ):
                raise ValueError(
                    "y must hold one label a row, or throughout a column of 0 and 1 for each "
                    f"label; got the shape {y.shape} with values {np.unique(y)!s:.80}."
                )
            return y.astype(np.float32)
        codes = np.searchsorted(self.classes_, y).clip(max=len(self.classes_) - 1)
        if (unknown := self.classes_[codes] != y).any():
            raise ValueError(
                f"y has the label {y[unknown].tolist()[0]!r}, which is not among the classes "
                f"{self.classes_!s:.80}. Give the first call of partial_fit all the labels."
            )
        return codes.astype(np.int64)

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """The probability of each of `classes_`."""
        logits = self._respond(X)
        if logits.ndim == 1:
            logits = np.column_stack([np.zeros_like(logits), logits])
        probabilities: NDArray[np.float64] = (
            expit(logits) if self._multilabel else softmax(logits, axis=1)
        )
        return probabilities

    def predict(self, X: Any) -> NDArray[Any]:
        """The most probable class; with several labels a row, 0 or 1 for each."""
        logits = self._respond(X)
        if self._multilabel:
            return (logits > 0).astype(np.int64)
        codes = (logits > 0).astype(np.intp) if logits.ndim == 1 else logits.argmax(axis=1)
        return np.asarray(self.classes_[codes])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class TorchRegressor(RegressorMixin, TorchEstimator):
    """A regressor that trains a torch module. Its parameters are those of `TorchClassifier`.

    The module gives a value for each of y's, and predictions have y's shape. The default loss is
    the mean squared error. With a loss of your own, the module may give any other shape, which
    predictions then have.

    >>> from torch import nn
    >>> X = np.random.default_rng(0).normal(size=(500, 3))
    >>> model = TorchRegressor(nn.Linear(3, 1), lr=0.1, random_state=0).fit(X, X @ [1, 2, 3])
    >>> model.predict([[1, 1, 1]]).round(1)
    array([6.])
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train afresh on data in memory, for `epochs` shuffled passes."""
        y = _values(y)
        self._expect_in_memory(len(y))
        with self._working():
            self._begin_with(X, y)
            self._learn_epochs(X, y, sample_weight)
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on these rows once, in order."""
        y = _values(y)
        self._check_open_ended()
        with self._working():
            if self._state is None:
                self._begin_with(X, y)
            elif np.squeeze(y[:1]).shape != np.squeeze(np.empty(self._shape)).shape:
                raise ValueError(
                    f"A row of y must keep the shape {self._shape}; got {y.shape[1:]}. To start "
                    "afresh, clone the model."
                )
            self._learn(X, y.reshape(len(y), *self._shape), sample_weight)
        return self

    def _begin_with(self, X: Any, y: NDArray[Any]) -> None:
        self._shape = y.shape[1:]
        self._begin(X, Values(self._loss, self._shape), math.prod(self._shape))

    def predict(self, X: Any) -> NDArray[Any]:
        """The module's outputs, in the shape of y."""
        return self._respond(X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def _target(y: Any) -> NDArray[Any]:
    array = to_numpy(y)
    if not array.ndim:
        raise ValueError(f"This model requires y to be passed, but the target y is {y!r}.")
    return array


def _labels(y: Any) -> NDArray[Any]:
    labels = _target(y)
    assert_all_finite(labels, input_name="y")
    return labels[:, 0] if labels.shape[1:] == (1,) else labels


def _values(y: Any) -> NDArray[Any]:
    values = _target(y)
    values = values if values.dtype.kind == "f" else values.astype(np.float64)
    assert_all_finite(values, input_name="y")
    return values
