"""Training torch models: those of `oocml.torch`, and skorch's. Nothing here imports torch early."""

from __future__ import annotations

import inspect
import sys
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from oocml.engine.learner import Step
from oocml.learners.base import FitContext, PerRow, PlanContext
from oocml.learners.models.epochs import Trainer, Training
from oocml.learners.plan import FitPlan
from oocml.loading.devices import find_device
from oocml.scoring.fitted import Fitted
from oocml.sources.batches import Batch, duplicate


def _is_instance(value: Any, module: str, name: str) -> bool:
    library = sys.modules.get(module)
    return library is not None and isinstance(value, getattr(library, name))


def refuse_bare_module(estimator: Any) -> None:
    torch = sys.modules.get("torch")
    kind = estimator if isinstance(estimator, type) else type(estimator)
    if torch is not None and issubclass(kind, torch.nn.Module):
        module = kind.__name__ if kind is estimator else "module"
        raise TypeError(
            f"{kind.__name__} is a torch module, not an estimator. Wrap it: "
            f"oocml.torch.TorchClassifier({module}), or oocml.torch.TorchRegressor({module})."
        )


class TorchTrainer(Trainer):
    def learn(self, X: Batch, y: Any, params: dict[str, Any]) -> None:
        if self.classes is not None:
            params["classes"] = self.classes
        self.model.partial_fit(X, y, **params)  # it copies each step, so X is not changed

    def end_epoch(self) -> None:
        if self.n_batches:
            self.model.end_epoch()
        super().end_epoch()


class TorchTraining(Training):
    def __init__(self, estimator: Any, context: FitContext) -> None:
        super().__init__(estimator, context)
        fold = context.fold
        # As a step, the copy to the device is made once for all candidates that take the batch.
        self.sending = estimator._join_fold(sum(fold.number))
        self.each_pass = replace(self.each_pass, steps=(*self.each_pass.steps, self.sending))
        given = fold.run.budget.batch_size
        estimator._expect(self.rows.size, given, self.epochs)
        if estimator.batch_size != "auto" and given < min(estimator.batch_size, fold.rows.size):
            warnings.warn(
                f"A step cannot be larger than the loader's batch of {given:,} rows, but the model "
                f"has batch_size={estimator.batch_size}. Raise the loader's batch_size.",
                stacklevel=2,
            )

    def make_trainer(self, model: Any, context: FitContext) -> Trainer:
        return TorchTrainer(model, context)

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        estimator._check_options()
        plan = super().plan(estimator, context)
        if estimator.epochs == "auto":
            return plan
        warning = (
            f"{type(estimator).__name__}(epochs={estimator.epochs}) holds for its own fit "
            "alone. Pass epochs to the function or search that trains it."
        )
        return replace(plan, warnings=[warning, *plan.warnings])

    def fitted(self) -> Fitted:
        fitted = super().fitted()
        return replace(fitted, steps=(*fitted.steps, self.sending), writes_to_input=False)


class Neural:
    """What a scan asks of the estimators in `oocml.torch`, beside `partial_fit`."""

    _fit_class = TorchTraining

    def _check_options(self) -> None:
        raise NotImplementedError

    def _expect(self, n_rows: int, batch_rows: int, epochs: int) -> None:
        """Tell the estimator how long training will be, for a scheduler that needs to know."""
        raise NotImplementedError

    def _join_fold(self, number: int) -> Step:
        """Move to this fold's device, and return the step that brings batches there."""
        raise NotImplementedError


class SkorchTrainer(Trainer):
    def __init__(self, model: Any, context: FitContext) -> None:
        from oocml.learners.models.torch_random import RandomStream

        super().__init__(model, context)
        self.random = RandomStream(context.fold.seed_for("random_state"))
        if not np.array_equal(classes := self.classes, np.arange(len(classes))):
            raise ValueError(
                f"skorch needs the labels 0 to {len(classes) - 1}; got {classes!r:.80}. Encode "
                "them with view.map, or use oocml.torch.TorchClassifier, which takes any labels."
            )

    def learn(self, X: Batch, y: Any, params: dict[str, Any]) -> None:
        import torch

        net = self.model
        if _is_instance(net, "skorch", "NeuralNetClassifier") and y.ndim == 1:
            y = y.astype(np.int64)
        X, y = duplicate(X), None if y is None else y.copy()
        own = net.train_split, net.verbose
        net.train_split, net.verbose = None, 0
        try:
            with self.random.turn(find_device(net.device or "cpu")), torch.enable_grad():
                # `partial_fit` is not used, since it swallows Ctrl-C.
                if not net.initialized_:
                    net.initialize().notify("on_train_begin", X=X, y=y)
                elif net.history:
                    net.history[-1]["batches"].clear()  # or memory grows with every step
                net.fit_loop(X, y, epochs=1, **params)
        finally:
            net.train_split, net.verbose = own
        if is_classifier(net):
            net.classes_inferred_ = self.classes  # skorch takes them from the last batch


class SkorchTraining(Training):
    def make_trainer(self, model: Any, context: FitContext) -> Trainer:
        if not is_classifier(model):  # every net's partial_fit names classes, used or not
            context = replace(context, params={**context.params, "classes": ()})
        return SkorchTrainer(model, context)

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        warned = [*cls._review(estimator, context.params)]
        return replace(cls.plan_epochs(estimator, context.epochs), warnings=warned)

    @staticmethod
    def _review(estimator: Any, params: Mapping[str, Any]) -> Iterator[str]:
        """Refuse what skorch cannot do on batches, and yield warnings of what may surprise."""
        name = type(estimator).__name__
        for key, value in params.items():
            if isinstance(value, PerRow):
                raise ValueError(
                    f"{name} does not cut {key} into steps along with X. Leave it out, or use an "
                    "estimator from oocml.torch, which takes sample_weight."
                )
        default = inspect.signature(sys.modules["skorch"].NeuralNet).parameters["max_epochs"]
        if estimator.max_epochs != default.default:
            yield (
                f"{name}(max_epochs={estimator.max_epochs}) has no effect on a stream of batches. "
                "Set the number of passes with epochs."
            )
        for callback in () if estimator.callbacks == "disable" else estimator.callbacks or ():
            callback = callback[1] if isinstance(callback, tuple) else callback
            if _counts_epochs(callback):
                raise ValueError(
                    f"{name} would take each batch for an epoch, with no validation rows, and so "
                    f"mislead its callback {callback!r:.60}. Use oocml.callbacks, or for a "
                    "scheduler an estimator from oocml.torch."
                )


def _counts_epochs(callback: Any) -> bool:
    kind = callback if isinstance(callback, type) else type(callback)
    plain = sys.modules["skorch"].callbacks.Callback
    return getattr(callback, "step_every", None) != "batch" and any(
        getattr(kind, hook, None) is not getattr(plain, hook)
        for hook in ("on_epoch_begin", "on_epoch_end")
    )
