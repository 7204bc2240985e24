"""The table that `return_predictions` puts in a result."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from oocml.engine.storage.scratch_arrays import SMALL_BYTES
from oocml.engine.storage.spill import Spill, check_spill
from oocml.evaluation.predictions.kept import Keep, kept_columns
from oocml.evaluation.running.run import Run
from oocml.scoring.predictions import column_labels
from oocml.scoring.scorers import last_step, resolve, responds
from oocml.scoring.scoring import Scorers
from oocml.scoring.tallies import is_per_output
from oocml.sklearn_private import ScorerParts
from oocml.sources.base import Source, load, scan
from oocml.sources.batches import Batch, concat, cut, to_numpy
from oocml.sources.record import Record
from oocml.sources.staging.scratch import ScratchFile
from oocml.sources.tables.to_arrow import arrow_columns
from oocml.splitting.rowsets import Fold
from oocml.views.mapped import Mapped

_PROBA, _DECISION = "predict_proba", "decision_function"
_NAMES = {"predict": "prediction", _PROBA: "proba", _DECISION: "decision"}
_OF_AN_OUTPUT = re.compile(r"(y|proba|decision)_\d{1,3}(_.+)?")
_PIECE_BYTES = 2 << 20
_LEAST_ROW_BYTES = 2 * 12  # for a row's number and a response, as spilled and as returned


class PredictionTable(NamedTuple):
    """One model's predictions. The rows lie in a mapped file, and are pickled by value."""

    rows: pa.Table
    fold_sizes: list[int]
    classes: list[Any] | None  # those of a classifier with one output


class ReturnedPredictions:
    """Says which responses a run must keep, and makes each model's table from them."""

    def __init__(self, run: Run, scorers: Scorers, keep: Keep) -> None:
        self.classes_of, self.scorers = run.review.classes_of, scorers
        kept = kept_columns(run.given_source, keep, run.data.population.time, None)
        self.kept = {name: _storable(column) for name, column in kept.items()}

    def check(self, estimators: Sequence[Any], folds: Sequence[Fold]) -> None:
        """Refuse now what would otherwise fail at the end of a long run."""
        taken = {"row", "y", "sample_weight", "decision"}
        for estimator in estimators:
            classes = self.classes_of(estimator)
            labels = classes.tolist() if isinstance(classes, np.ndarray) else []
            taken |= {f"{name}_{label}" for name in ("proba", "decision") for label in labels}
            if not self.methods(estimator):
                raise ValueError(
                    f"return_predictions needs one of {', '.join(_NAMES)}, which this "
                    f"{type(last_step(estimator)).__name__} lacks. Leave it out."
                )
        for name in self.kept:
            if name in taken or _OF_AN_OUTPUT.fullmatch(name):
                raise ValueError(
                    f"The name {name!r} is for a column of the predictions, so it cannot be kept "
                    "beside them. Leave it out of keep, or rename it with view.map."
                )
        if self.kept:
            schemas = {_as_arrow(batch).schema for _, batch in scan(Record(self.kept))}
            pa.unify_schemas(list(schemas), promote_options="permissive")  # raises for mixed types
        sizes = [_LEAST_ROW_BYTES * fold.test.size for fold in folds] * len(estimators)
        check_spill(self.scorers.scratch, sizes, "the predictions")

    def methods(self, estimator: Any) -> list[str]:
        """Decision values are left out if there are probabilities and no scorer reads them."""
        forms = [resolve(scorer, estimator) for scorer in self.scorers.by_name.values()]
        is_read = any(isinstance(f, ScorerParts) and f.methods[0] == _DECISION for f in forms)
        methods = [method for method in _NAMES if responds(estimator, method)]
        return methods if is_read or _PROBA not in methods else methods[: methods.index(_PROBA) + 1]

    def table(self, estimator: Any, folds: Mapping[int, Spill]) -> PredictionTable:
        """Copy each fold's responses to a file of the table's own, which lasts as long as it does.

        Spills share one file with those of later runs, which a result must not keep alive.
        """
        classes, methods = self.classes_of(estimator), self.methods(estimator)
        if {_PROBA, _DECISION} <= set(methods) and all(map(_rank_alike, chain(*folds.values()))):
            methods.remove(_DECISION)
        labels = {method: column_labels(estimator, method, classes) for method in methods}
        kept_bytes = sum(source.layout.batch_bytes for source in self.kept.values())
        most_rows = _PIECE_BYTES // (kept_bytes + 1) + 1
        file, places, sizes = ScratchFile(self.scorers.scratch, SMALL_BYTES), [], []
        for number, responses in folds.items():
            sizes.append(0)
            batches = (_columns(each, number, labels) for each in responses)
            for piece in (piece for each in _joined(batches) for piece in cut(each, most_rows)):
                kept = {name: load(source, piece["row"]) for name, source in self.kept.items()}
                places.append(file.append(_as_bytes(_as_arrow(piece | kept))))
                sizes[-1] += len(piece["row"])
        stored = pa.py_buffer(file.as_array(np.uint8))
        pieces = [pa.ipc.open_stream(stored[place]).read_all() for place in places]
        rows = pa.concat_tables(pieces, promote_options="permissive")
        is_single = isinstance(classes, np.ndarray) and "y" in rows.column_names
        return PredictionTable(rows, sizes, classes.tolist() if is_single else None)


def _storable(column: Source) -> Source:
    """Periods and intervals as text, since a table view would give back only their numbers."""
    dtype = getattr(load(column, np.arange(0)), "dtype", None)
    dtype = dtype.categories.dtype if isinstance(dtype, pd.CategoricalDtype) else dtype
    is_span = isinstance(dtype, pd.PeriodDtype | pd.IntervalDtype)
    return Mapped(column, _printed) if is_span else column


def _printed(values: pd.Series) -> pd.Series:
    return values.astype(object).map(str, na_action="ignore").astype(object)


def _rank_alike(responses: Batch) -> bool:
    """Whether the probabilities put the rows in the order of their decision values."""
    if np.ndim(decisions := responses[_DECISION]) != 1:
        return False
    chances = to_numpy(responses[_PROBA])[:, -1].take(np.argsort(to_numpy(decisions)))
    return bool(0 < chances[0] <= chances[-1] < 1 and (np.diff(chances) > -1e-6).all())


def _columns(responses: Batch, fold: int, labels: Mapping[str, Any]) -> Batch:
    """The table's columns, given the labels of each method's responses."""
    rows = responses["rows"]
    columns = {"row": rows, "fold": np.full(len(rows), fold, np.int32)}
    columns |= _named("y", responses["y"], None)
    for method, own in labels.items():
        columns |= _named(_NAMES[method], responses[method], own)
    return columns | _named("sample_weight", responses.get("weights"), None)


def _named(name: str, values: Any, classes: Any) -> dict[str, NDArray[Any]]:
    """A column for each class or output of the values, or none if they are None."""
    if values is None:
        return {}
    if is_per_output(values):
        outputs = [_named(f"{name}_{n}", each, classes[n]) for n, each in enumerate(values)]
        return {name: column for output in outputs for name, column in output.items()}
    columns = (array := to_numpy(values)).reshape(len(array), -1).T
    is_of_one_output = isinstance(classes, list) and not isinstance(classes[0], list)
    is_by_class = is_of_one_output and len(classes) == len(columns)
    if len(columns) == 1 and not is_by_class:
        return {name: columns[0]}
    labels = classes if is_by_class else range(len(columns))
    return {f"{name}_{label}": each for label, each in zip(labels, columns, strict=True)}


def _joined(batches: Iterable[Batch]) -> Iterator[Batch]:
    """The batches in larger pieces, since each piece of a table costs time whenever it is read."""
    held, size = [], 0
    for batch in batches:
        held.append(batch)
        if (size := size + sum(column.nbytes for column in batch.values())) >= _PIECE_BYTES:
            yield concat(held)
            held, size = [], 0
    if held:
        yield concat(held)


def _as_arrow(columns: Batch) -> pa.Table:
    named = (arrow_columns(*each, with_categories=True) for each in columns.items())
    return pa.table(dict(chain.from_iterable(named)))


def _as_bytes(table: pa.Table) -> memoryview:
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
        writer.write_table(table)
    return memoryview(sink.getvalue())
