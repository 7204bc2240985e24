"""`CountVectorizer`, `TfidfVectorizer` and `TfidfTransformer`."""

from __future__ import annotations

import warnings
from collections import Counter
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.utils.validation import validate_data

from oocml.engine.batch import FoldBatch
from oocml.engine.statistic import Statistic
from oocml.learners.base import FitContext, Summarizing
from oocml.learners.estimators import ByValue
from oocml.learners.steps.tokens import Tokens, share_tokens
from oocml.sources.batches import is_frame
from oocml.statistics.columns import Accepts
from oocml.statistics.counts import StoredCounts


def _idf(frequencies: Any, n_documents: int, smooth: bool, dtype: Any) -> NDArray[Any]:
    found: NDArray[Any] = np.log((n_documents + smooth) / (np.asarray(frequencies) + smooth)) + 1
    return found.astype(dtype)


class TermWeighting(Summarizing):
    def statistic(self) -> partial[StoredCounts]:
        return partial(StoredCounts, Accepts(nan=False))

    def finish(self, stored: StoredCounts) -> None:
        tfidf, n_rows = self.estimator, self.context.fold.rows.size
        validate_data(tfidf, stored.example, skip_check_array=True)
        if tfidf.use_idf:
            tfidf.idf_ = _idf(stored.counts, n_rows, tfidf.smooth_idf, stored.dtype)


class _TermCounts(Statistic):
    def __init__(self, vectorizer: ByValue, tokens: Tokens | None) -> None:
        self.vectorizer, self.tokens = vectorizer.value, tokens
        self.documents: Counter[Any] = Counter()  # how many documents hold each term
        self.occurrences: Counter[Any] = Counter()
        self.example: list[Any] = []

    def add(self, batch: FoldBatch) -> None:
        vectorizer = self.vectorizer
        if is_frame(batch.X):
            raise ValueError(
                f"{type(vectorizer).__name__} takes one column of text; got a table of "
                f'{list(batch.X.columns)!r:.80}. Name that column alone: "text", not ["text"].'
            )
        self.example = self.example or [next(iter(batch.X))]
        if self.tokens is not None:
            self._add_counts(self.tokens.counts(batch.X), self.tokens.terms)
            return
        known = None if vectorizer.vocabulary is None else vectorizer.vocabulary_.keys()
        for terms in map(list, map(vectorizer.build_analyzer(), batch.X)):
            self.documents.update(set(terms) if known is None else known & terms)
            if vectorizer.max_features is not None and not vectorizer.binary and known is None:
                self.occurrences.update(terms)

    def _add_counts(self, X: Any, terms: list[str]) -> None:
        occurrences = np.bincount(X.indices)
        X.sum_duplicates()
        present = np.flatnonzero(occurrences)
        found = [terms[number] for number in present.tolist()]
        self.documents.update(
            dict(zip(found, np.bincount(X.indices)[present].tolist(), strict=True))
        )
        if self.vectorizer.max_features is not None:
            self.occurrences.update(dict(zip(found, occurrences[present].tolist(), strict=True)))

    def merge(self, other: Self) -> None:
        self.example = self.example or other.example
        self.documents.update(other.documents)
        self.occurrences.update(other.occurrences)


class Vectorizing(Summarizing):
    """Counts the terms, prunes them by scikit-learn's rules, and fits on that vocabulary."""

    only_counts = True

    def __init__(self, estimator: Any, context: FitContext) -> None:
        super().__init__(estimator, context)
        self.tokens = share_tokens(estimator, context.fold.run.budget.memory // 8)

    def statistic(self) -> partial[_TermCounts]:
        analyzing = ByValue.of(clone(self.estimator))
        if self.estimator.vocabulary is not None:
            analyzing.value.get_feature_names_out()  # which reads the vocabulary
        return partial(_TermCounts, analyzing, self.tokens)

    def finish(self, counts: _TermCounts) -> None:
        vectorizer, n_rows = self.estimator, self.context.fold.rows.size
        if vectorizer.vocabulary is None:
            vectorizer.vocabulary = self._pruned(counts, n_rows)
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Upper case characters")
                vectorizer.fit(counts.example)
            vectorizer.vocabulary, vectorizer.fixed_vocabulary_ = None, False
        else:
            vectorizer.fit(counts.example)
        if getattr(vectorizer, "use_idf", False):
            terms = sorted(vectorizer.vocabulary_, key=vectorizer.vocabulary_.get)
            frequencies = [counts.documents[term] for term in terms]
            dtype = vectorizer.idf_.dtype
            vectorizer.idf_ = _idf(frequencies, n_rows, vectorizer.smooth_idf, dtype)

    def _pruned(self, found: _TermCounts, n_rows: int) -> list[Any]:
        vectorizer = self.estimator
        low, high = (
            int(bound) if isinstance(bound, Integral) else bound * n_rows
            for bound in (vectorizer.min_df, vectorizer.max_df)
        )
        terms = sorted(term for term, n in found.documents.items() if low <= n <= high)
        if not terms:
            raise ValueError(
                f"The vocabulary is empty: of {len(found.documents):,} terms none is in {low:g} to "
                f"{high:g} documents. Lower min_df, raise max_df, or check the stop words."
            )
        if len(terms) > (vectorizer.max_features or len(terms)):
            counts = found.documents if vectorizer.binary else found.occurrences
            # The same dtype and sort as scikit-learn's, so that ties fall the same way.
            totals = np.array([counts[t] for t in terms], np.zeros(1, vectorizer.dtype).sum().dtype)
            terms = [terms[n] for n in np.sort((-totals).argsort()[: vectorizer.max_features])]
        return terms
