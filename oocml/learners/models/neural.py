"""Training torch models: those of `oocml.torch`, and skorch's. Nothing here imports torch early."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from oocml.engine.batch import FoldBatch
from oocml.engine.learner import Step
from oocml.learners.base import FitContext, PerRow, PlanContext
from oocml.learners.estimators import replacing
from oocml.learners.models.epochs import Trainer, Training
from oocml.learners.models.options import epochs_for, is_skorch, stated_epochs
from oocml.learners.models.step_size import StepSize
from oocml.learners.plan import FitPlan
from oocml.loading.devices import find_device
from oocml.scoring.fitted import Fitted
from oocml.sources.batches import Batch, duplicate
from oocml.sources.row_size import bytes_per_row


def refuse_bare_module(estimator: Any) -> None:
    torch = sys.modules.get("torch")
    kind = estimator if isinstance(estimator, type) else type(estimator)
    if torch is not None and issubclass(kind, torch.nn.Module):
        module = kind.__name__ if kind is estimator else "module"
        raise TypeError(
            f"{kind.__name__} is a torch module, not an estimator. Wrap it: "
            f"oocml.torch.TorchClassifier({module}), or oocml.torch.TorchRegressor({module})."
        )


class NeuralTrainer(Trainer):
    """Hands a network whole steps of its own `batch_size`, whatever the loader's batches are."""

    def __init__(self, model: Any, context: FitContext) -> None:
        super().__init__(model, context)
        self.step_size = StepSize.of(_stated_batch_size(model), context.fold.run)

    @property
    def step_rows(self) -> int:
        return 1 if self.step_size.is_collated else self.step_size.rows

    def consume(self, batch: FoldBatch) -> None:
        # The plan has measured neither every candidate nor what the user's own steps give.
        if not (self.n_batches or self.held):
            self.step_size.check(self.asked.rows.size, bytes_per_row(batch.X))
        super().consume(batch)


def _stated_batch_size(model: Any) -> int | None:
    size = getattr(model, "iterator_train__batch_size", model.batch_size)
    return None if size in ("auto", -1, None) else int(size)


def _with_steps(plan: FitPlan, context: PlanContext) -> FitPlan:
    """Refuse a `batch_size` that cannot be gathered, once the rows are measured."""
    stated = _stated_batch_size(plan.estimator)
    if context.run is not None and (size := context.size) is not None:
        StepSize.of(stated, context.run).check(size.n_rows, size.row_bytes)
    return replace(plan, needs_size=stated is not None)


def _overridden_epochs(estimator: Any, name: str, asked: int) -> list[str]:
    if (stated := stated_epochs(estimator)) in (None, epochs_for(estimator, asked)):
        return []
    return [
        f"{type(estimator).__name__}({name}={stated}) trains for the epochs={asked} of the call "
        "instead. Give the call the number that you want."
    ]


class TorchTrainer(NeuralTrainer):
    def learn(self, X: Batch, y: Any, params: dict[str, Any]) -> None:
        if self.classes is not None:
            params["classes"] = self.classes
        with replacing(self.model, _is_in_run=True):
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
        n_rows = self.rows.size - self.rows.size % max(1, fold.least_rows)  # under drop_last
        n_steps = StepSize.of(_stated_batch_size(estimator), fold.run).count(n_rows)
        estimator._expect(n_steps, self.epochs)

    def make_trainer(self, model: Any, context: FitContext) -> Trainer:
        return TorchTrainer(model, context)

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        estimator._check_options()
        plan = _with_steps(super().plan(estimator, context), context)
        estimator._check_scheduler(plan.most_epochs)
        overridden = _overridden_epochs(estimator, "epochs", context.epochs)
        return replace(plan, warnings=[*overridden, *plan.warnings])

    def fitted(self) -> Fitted:
        fitted = super().fitted()
        return replace(fitted, steps=(*fitted.steps, self.sending), writes_to_input=False)


class Neural:
    """What a scan asks of the estimators in `oocml.torch`, beside `partial_fit`."""

    _fit_class = TorchTraining
    _is_in_run = False  # true while `partial_fit` gets batches that `_expect` has counted

    def _check_options(self) -> None:
        raise NotImplementedError

    def _check_scheduler(self, epochs: int) -> None:
        raise NotImplementedError

    def _check_open_ended(self) -> None:
        """Refuse a scheduler that must be told the length of training, unless the user told it."""
        raise NotImplementedError

    def _expect(self, steps_an_epoch: int, epochs: int) -> None:
        """Tell the estimator how long training will be, for a scheduler that needs to know."""
        raise NotImplementedError

    def _join_fold(self, number: int) -> Step:
        """Move to this fold's device, and return the step that brings batches there."""
        raise NotImplementedError


class SkorchTrainer(NeuralTrainer):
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

        from oocml.learners.models.torch_threads import torch_threads

        net = self.model
        if is_skorch(net, "NeuralNetClassifier") and y.ndim == 1:
            y = y.astype(np.int64)
        X, y = duplicate(X), None if y is None else y.copy()
        own = net.train_split, net.verbose
        net.train_split, net.verbose = None, 0
        try:
            device = find_device(net.device or "cpu")
            with self.random.turn(device), torch.enable_grad(), torch_threads():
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
        cls._check(estimator, context.params)
        default = inspect.signature(sys.modules["skorch"].NeuralNet).parameters["max_epochs"]
        is_stated = estimator.max_epochs != default.default
        warned = _overridden_epochs(estimator, "max_epochs", context.epochs) if is_stated else []
        plan = _with_steps(cls.plan_epochs(estimator, context.epochs), context)
        return replace(plan, warnings=warned)

    @staticmethod
    def _check(estimator: Any, params: Mapping[str, Any]) -> None:
        """Refuse what skorch cannot do on batches."""
        name = type(estimator).__name__
        for key, value in params.items():
            if isinstance(value, PerRow):
                raise ValueError(
                    f"{name} does not cut {key} into steps along with X. Leave it out, or use an "
                    "estimator from oocml.torch, which takes sample_weight."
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
