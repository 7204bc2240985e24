"""XGBoost, through its external-memory interface. It pulls its own passes, a fold at a time."""

from __future__ import annotations

import copy
import tempfile
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from oocml.engine.learner import Request, Stage
from oocml.engine.pulling import Passes, Puller
from oocml.engine.spill import scratch_folder
from oocml.extras import require
from oocml.learners.base import Fit, FitContext, params_of
from oocml.learners.estimators import refuse_own_fit
from oocml.learners.models.callbacks import CallbackList
from oocml.learners.models.validation import Validation, score_of
from oocml.sources.batches import Batch, concat, duplicate, is_frame, is_tensor, nbytes, to_numpy

_INPUTS = {"sample_weight": "weight", "base_margin": "base_margin"}


class Boosting(Puller, Fit):
    method = "external memory"
    covers_subclasses = has_own_threads = True
    can_pause = suits_halving = False

    def __init__(self, estimator: Any, context: FitContext) -> None:
        Fit.__init__(self, estimator, context)
        fold = context.fold
        self.params, self.scratch = context.params, fold.scratch
        self.n_classes = 0
        self.categories: dict[Any, pd.Index] = {}
        if is_classifier(estimator):
            classes = fold.targets.classes_for(estimator)
            if not np.array_equal(classes, np.arange(len(classes))):
                raise ValueError(
                    f"XGBoost takes the classes 0, 1, 2 and so on; got {classes[:10].tolist()}. "
                    'Number them with view.map(..., on="y").'
                )
            self.n_classes = len(classes) if fold.targets.n_outputs == 1 else 2
        self.validation, self.callback_list = Validation(estimator, context), CallbackList(context)
        rows = self.validation.training_rows
        self.ask(Request(Stage.PULL, rows, self.before.training, context.fields))

    @property
    def callbacks(self) -> Sequence[Any]:
        return self.callback_list.copies

    @classmethod
    def passes(cls, estimator: Any, epochs: int, of_parts: list[int]) -> int:
        return 3

    @classmethod
    def review(cls, estimator: Any, params: Mapping[str, Any]) -> Iterator[str]:
        refuse_own_fit(estimator)
        problems = {
            'Use tree_method="hist".': estimator.tree_method in ("exact", "approx"),
            'Use booster="gbtree".': estimator.booster == "gblinear",
            "Name one of its own objectives.": callable(estimator.objective),
            "Use a classifier or a regressor.": "Ranker" in type(estimator).__name__,
            "Remove early_stopping_rounds, and pass callbacks=[oocml.callbacks.EarlyStopping()].": (
                estimator.early_stopping_rounds is not None
            ),
            f"Its fit parameters are {' and '.join(_INPUTS)}.": params.keys() - _INPUTS.keys(),
        }
        for remedy, applies in problems.items():
            if applies:
                name = type(estimator).__name__
                raise ValueError(f"This {name} cannot train from external memory. {remedy}")
        yield from ()

    def pull(self, passes: Passes) -> None:
        xgboost, model = require("xgboost", "xgboost", "Boosting"), self.estimator
        settings = model.get_xgb_params()
        settings["n_jobs"] = model.n_jobs if (model.n_jobs or 0) > 0 else joblib.cpu_count()
        if self.n_classes > 2:
            settings["num_class"] = self.n_classes
            if settings["objective"] != "multi:softmax":
                settings["objective"] = "multi:softprob"
        about = {name: getattr(model, name) for name in ("feature_types", "feature_weights")}
        with (
            tempfile.TemporaryDirectory(
                prefix="oocml-xgboost-", dir=scratch_folder(self.scratch)
            ) as folder,
            closing(
                _feeder(xgboost, lambda: self._pages(passes), Path(folder, "cache"), about)
            ) as feeder,
        ):
            matrix = xgboost.ExtMemQuantileDMatrix(
                feeder,
                missing=model.missing,
                nthread=settings["n_jobs"],
                max_bin=model.max_bin,
                enable_categorical=model.enable_categorical,
            )
            rounds = model.get_num_boosting_rounds()
            callbacks = list(model.callbacks or ())
            if self.callbacks:
                self.callback_list.call("on_fit_begin", model)
                callbacks.append(_after_each_round(xgboost, partial(self._end_round, passes)))
            booster = xgboost.train(settings, matrix, rounds, callbacks=callbacks)
            _set_booster(model, booster)
            del matrix, booster  # their cache files go first
        self.estimator = self.callback_list.call("on_fit_end", model)
        self.ask(None)

    def _end_round(self, passes: Passes, booster: Any) -> bool:
        model, state = copy.copy(self.estimator), self.callback_list.state
        _set_booster(model, booster)
        if scoring := self.validation.scoring(model):
            passes.run_within(scoring)
        state.epoch, state.validation_score = state.epoch + 1, score_of(scoring)
        state.rows += self.asked.rows.size
        self.callback_list.call("on_epoch_end", model)
        return self.callback_list.stopped

    def _pages(self, passes: Passes) -> Generator[dict[str, Any], None, None]:
        """Batches joined into pages of a buffer's size: XGBoost is slow on small ones."""
        parts: list[dict[str, Batch]] = []
        size = 0
        with closing(passes.batches(self.asked)) as batches:
            for batch in batches:
                X = to_numpy(batch.X) if is_tensor(batch.X) else batch.X
                self._check_categories(X)
                part = {_INPUTS[k]: v for k, v in params_of(self.params, batch.fields).items()}
                parts.append(duplicate({"data": X, "label": batch.y, **part}))
                size += nbytes(parts[-1])
                if size >= passes.plan.budget.buffer_bytes // 2:
                    page, parts, size = concat(parts), [], 0
                    yield page
        if parts:
            yield concat(parts)

    def _check_categories(self, X: Batch) -> None:
        """XGBoost goes by the codes, which must mean the same in every batch."""
        for name, dtype in X.dtypes.items() if is_frame(X) else ():
            found = getattr(dtype, "categories", None)
            if found is not None and not self.categories.setdefault(name, found).equals(found):
                raise ValueError(
                    f"Every batch must have the same categories, but those of {name!r} differ. "
                    'List them with pd.CategoricalDtype([...]) instead of "category".'
                )

    def time_spent(self) -> float:
        return self.seconds


def _set_booster(model: Any, booster: Any) -> None:
    """Loading also sets parameters such as `base_score`, which a clone must not inherit."""
    params = {name: vars(model)[name] for name in vars(model).keys() & model.get_params().keys()}
    model.load_model(booster.save_raw())
    vars(model).update(params)


def _feeder(
    xgboost: Any,
    pages: Callable[[], Generator[Any, None, None]],
    cache: Path,
    about: dict[str, Any],
) -> Any:
    class Feeder(xgboost.DataIter):
        def __init__(self) -> None:
            self.pages = pages()
            super().__init__(cache_prefix=str(cache))

        def next(self, input_data: Callable[..., None]) -> bool:
            if (page := next(self.pages, None)) is not None:
                input_data(**page, **about)
            return page is not None

        def reset(self) -> None:
            self.close()
            self.pages = pages()

        def close(self) -> None:
            self.pages.close()

    return Feeder()


def _after_each_round(xgboost: Any, stops: Callable[[Any], bool]) -> Any:
    class Round(xgboost.callback.TrainingCallback):
        def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
            return stops(model)

    return Round()
