"""What `Incremental` and the searches share: predicting, scoring and transforming lazily."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from oocml.engine.progress import Progress
from oocml.evaluation.estimators.schema import Schema
from oocml.evaluation.predictions.destination import Destination, Out
from oocml.evaluation.predictions.kept import Keep, kept_columns
from oocml.evaluation.predictions.transformed import TransformedFile
from oocml.evaluation.running.routing import check_taken
from oocml.evaluation.running.run import Run, RunOptions
from oocml.learners.steps.transform import Transform, step_by_step
from oocml.loading.loader import DataLoader, with_data
from oocml.scoring.fitted import Fitted
from oocml.scoring.predictions import Predicting, Predictions, column_labels
from oocml.scoring.scorers import Wrapper
from oocml.scoring.scoring import Scorers, Scoring
from oocml.sources.base import Source
from oocml.sources.batches import Batch, Rows, is_pandas, is_sparse
from oocml.sources.containers import as_source, open_if_foreign
from oocml.sources.inputs import FileId
from oocml.splitting.rowsets import Span
from oocml.splitting.trained_windows import TrainedWindows
from oocml.views.mapped import Mapped, role_key
from oocml.views.named_columns import named_column
from oocml.views.view import ObsView, derived_view


def inner_has(name: str) -> Callable[[Streaming], bool]:
    return lambda wrapper: wrapper._offers(name)


def is_at_hand(X: Any) -> bool:
    """Whether X is in memory, and so is transformed at once."""
    is_held = isinstance(X, np.ndarray | list) or is_pandas(X) or is_sparse(X)
    return is_held and not isinstance(X, np.memmap)


def map_lazily(X: Any, transform: Callable[..., Batch], kind: type[Mapped] = Mapped) -> Any:
    """A view, or a loader like X, in which the features are transformed."""
    if isinstance(X, DataLoader) and X.collate_fn is not None:
        raise ValueError(
            "A lazy transform would run before the loader's collate_fn. Wrap the whole "
            "Pipeline in Incremental instead of its steps."
        )
    source = as_source(view := ObsView(X))
    mapped = derived_view(kind(source, transform, role_key(source, "X")), view)
    return with_data(X, mapped, resize=True) if isinstance(X, DataLoader) else mapped


@dataclass(eq=False, repr=False)
class Streaming(Wrapper, MetaEstimatorMixin, BaseEstimator):
    """A wrapper whose parameters are a run's options. A subclass names the model in `_inner`."""

    estimator: Any
    _: KW_ONLY
    epochs: int | Literal["auto"] = "auto"
    random_state: Any = 0
    n_jobs: int | None = -1
    callbacks: Any = None
    accelerate: bool | Literal["auto"] = "auto"
    progress: bool | Literal["auto"] = "auto"
    _schema: Schema | None = field(default=None, init=False)  # describes the training data
    _windows: TrainedWindows | None = field(default=None, init=False)

    def _conform(self, X: Any) -> Any:
        return X if self._schema is None else self._schema.conform(X)

    def _run(self, X: Any, y: Any, groups: Any, params: Mapping[str, Any], **changes: Any) -> Run:
        options = {name: getattr(self, name) for name in RunOptions.__annotations__}
        if getattr(self, "verbose", 0) and options["progress"] == "auto":
            options["progress"] = True
        return Run(X, y, groups, params, {**options, **changes})

    def _offers(self, method: str) -> bool:
        return hasattr(self._inner, method)

    def _fitted(self) -> Fitted:
        check_is_fitted(self)
        return step_by_step(self._inner)

    def _respond(
        self, method: str, X: Any, out: Out, keep: Keep, escape_formulas: bool | None
    ) -> Any:
        fitted, destination = self._fitted(), Destination(X, out, keep, escape_formulas)
        classes = getattr(fitted.estimator, "classes_", None)
        if classes is not None and method == "predict":
            destination.check_labels(classes if isinstance(classes, list) else [classes])
        X = open_if_foreign(X)
        run = self._run(self._conform(X), None, None, {}, checkpoint=None)

        def predict(into: Predictions) -> None:
            into.labels = column_labels(fitted.estimator, method, classes)
            run.apply(Predicting(fitted, method, Span(run.data.n), into))

        return destination.deliver(predict, run.data, self._kept(X, keep, run), self._trained_on)

    @property
    def _trained_on(self) -> frozenset[FileId]:
        return self._schema.files if self._schema else frozenset()

    @property
    def _role_names(self) -> dict[str, str]:
        """The columns that were named for roles in training, and so taken out of X."""
        return (self._schema and self._schema.named) or {}

    def _role_column(self, X: Any, role: str) -> Source | None:
        """The column that played this role in training, if X has it."""
        with suppress(KeyError):
            name = self._role_names[role]
            return named_column(self._as_stored(X), name, role)[1]
        return None

    def _kept(self, X: Any, keep: Keep, run: Run) -> dict[str, Source]:
        if keep is None:
            return {}
        time = run.data.population.time or self._role_column(X, "time")
        return kept_columns(self._as_stored(X), keep, time, self._role_names.get("y"))

    def _as_stored(self, X: Any) -> Source:
        """X with all of its columns, in the types that they had in training."""
        return as_source(X) if self._schema is None else self._schema.reread(as_source(X))

    @available_if(inner_has("predict"))
    def predict(
        self, X: Any, *, out: Out = None, keep: Keep = None, escape_formulas: bool | None = None
    ) -> Any:
        """Predictions in the view's order. `out` names a file to stream them to, and `keep` columns
        to put beside them. These and `escape_formulas` are as in `cross_val_predict_ooc`.
        """
        return self._respond("predict", X, out, keep, escape_formulas)

    @available_if(inner_has("predict_proba"))
    def predict_proba(
        self, X: Any, *, out: Out = None, keep: Keep = None, escape_formulas: bool | None = None
    ) -> Any:
        """Class probabilities. The arguments are those of `predict`."""
        return self._respond("predict_proba", X, out, keep, escape_formulas)

    @available_if(inner_has("predict_log_proba"))
    def predict_log_proba(
        self, X: Any, *, out: Out = None, keep: Keep = None, escape_formulas: bool | None = None
    ) -> Any:
        """Logarithms of class probabilities. The arguments are those of `predict`."""
        return self._respond("predict_log_proba", X, out, keep, escape_formulas)

    @available_if(inner_has("decision_function"))
    def decision_function(
        self, X: Any, *, out: Out = None, keep: Keep = None, escape_formulas: bool | None = None
    ) -> Any:
        """Decision values. The arguments are those of `predict`."""
        return self._respond("decision_function", X, out, keep, escape_formulas)

    @available_if(inner_has("score_samples"))
    def score_samples(
        self, X: Any, *, out: Out = None, keep: Keep = None, escape_formulas: bool | None = None
    ) -> Any:
        """Each row's score. The arguments are those of `predict`."""
        return self._respond("score_samples", X, out, keep, escape_formulas)

    def _score(self, X: Any, y: Any, sample_weight: Any, **metadata: Any) -> float:
        fitted = self._fitted()
        if self._schema is not None:
            X, y, sample_weight = self._schema.conform_scored(X, y, sample_weight)
        run = self._run(X, y, None, {"sample_weight": sample_weight, **metadata}, checkpoint=None)
        if self._windows is not None:
            self._windows.check(run.given_source)
        scorers = Scorers.of(run.data, self._own_scorer)
        run.review.scorers(fitted.estimator, scorers, None)
        check_taken(run.params, [self._own_scorer], fitted.estimator, run.data.metadata)
        run.apply(scoring := Scoring(fitted, Span(run.data.n), scorers))
        if isinstance(score := scoring.scores["score"], Exception):
            raise score
        return float(score[self.refit] if isinstance(score, dict) else score)

    @available_if(inner_has("transform"))
    def transform(
        self, X: Any, *, out: Out = None, keep: Keep = None, escape_formulas: bool | None = None
    ) -> Any:
        """A lazy loader or view in which X is transformed and y comes along as it is.

        An array, DataFrame, sparse matrix or list is transformed at once. With `out`, each row is
        transformed once, into that file, and its path is returned. The file also gets the other
        fields, such as y and groups. `keep` and `escape_formulas` are as in `predict`.

        >>> data = {"X": np.array([[1.0], [3.0]]), "y": np.array([0, 1])}
        >>> path = oocml.Incremental(StandardScaler()).fit(data).transform(data, out="scaled.h5")
        >>> oocml.open(path, y="y")[1]
        Batch(X=array([1.]), y=np.int64(1))
        """
        if (file := TransformedFile.of(X, out, keep, escape_formulas)) is not None:
            return self._transform_into(file, open_if_foreign(X), keep, {})
        return self._map(Transform(self._fitted().estimator), self._conform(X), "transform")

    def _transform_into(
        self,
        file: TransformedFile,
        X: Any,
        keep: Keep,
        given: Mapping[str, Any],
        transform: Callable[[Batch, Rows], Batch] | None = None,
    ) -> Path:
        """`given` holds the roles that were passed apart from X, in `fit_transform`."""
        step = Transform(self._fitted().estimator)
        transform = transform or (lambda X, rows: step(X))
        roles = {role: each for role, each in given.items() if not isinstance(each, str | None)}
        for role in self._role_names.keys() - roles.keys():
            if given.get(role) is not None or role_key(self._as_stored(X), role) is None:
                roles[role] = self._role_column(X, role)
        run = self._run(self._conform(X), roles.pop("y", None), None, roles, checkpoint=None)
        kept = self._kept(X, keep, run)
        with closing(Progress(self.progress)) as progress:
            return file.write(transform, run.data, kept, self._trained_on, progress)

    @available_if(inner_has("inverse_transform"))
    def inverse_transform(self, X: Any) -> Any:
        """Undo `transform`. A loader or a view gives a lazy result."""
        return self._map(self._fitted().estimator.inverse_transform, X, "inverse_transform")

    def _map(self, transform: Callable[[Any], Any], X: Any, method: str) -> Any:
        return getattr(self._inner, method)(X) if is_at_hand(X) else map_lazily(X, transform)

    @available_if(inner_has("get_feature_names_out"))
    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """The names of the transformed features."""
        return self._fitted().estimator.get_feature_names_out(input_features)

    @property
    def classes_(self) -> Any:
        """The class labels."""
        return self._fitted().estimator.classes_

    @property
    def n_features_in_(self) -> Any:
        """The number of features in training."""
        return self._fitted().estimator.n_features_in_

    @property
    def feature_names_in_(self) -> Any:
        """The names of the features in training."""
        return self._fitted().estimator.feature_names_in_

    def __sklearn_tags__(self) -> Tags:
        tags = copy.deepcopy(get_tags(self._inner))
        tags.requires_fit, tags.array_api_support = True, False
        return tags
