"""`CountVectorizer`, `TfidfVectorizer` and `TfidfTransformer`."""

from __future__ import annotations

import warnings
from collections import Counter
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from oocml.engine.batch import FoldBatch
from oocml.statistics.columns import Numeric
from oocml.splitting.parts import Mergeable
from oocml.sources.batches import is_frame


def _idf(frequencies: Any, n_documents: int, smooth: bool, dtype: Any) -> NDArray[Any]:
    found: NDArray[Any] = np.log((n_documents + smooth) / (np.asarray(frequencies) + smooth)) + 1
    return found.astype(dtype)


class TermWeighting(Numeric):
    allows_nan = False
    frequencies: Any = 0

    def consume(self, batch: FoldBatch) -> None:
        X = sparse.csr_array(self.table(batch))
        self.frequencies = self.frequencies + np.bincount(X.indices, minlength=X.shape[1])

    def finish(self) -> None:
        if (tfidf := self.estimator).use_idf:
            tfidf.idf_ = _idf(self.frequencies, self.n_rows, tfidf.smooth_idf, self.dtype)


class Vectorizing(Mergeable):
    """Counts the terms, prunes them by scikit-learn's rules, and fits on that vocabulary."""

    def begin(self) -> None:
        super().begin()
        self.documents: Counter[Any] = Counter()  # that hold each term
        self.occurrences: Counter[Any] = Counter()
        self.example: list[Any] = []

    def consume(self, batch: FoldBatch) -> None:
        vectorizer = self.estimator
        if is_frame(batch.X):
            raise ValueError(
                f"{type(vectorizer).__name__} takes one column of text; got a table of "
                f'{list(batch.X.columns)!r:.80}. Name that column alone: "text", not ["text"].'
            )
        if not self.example:
            self.example = [next(iter(batch.X))]
            if vectorizer.vocabulary is not None:
                vectorizer.fit(self.example)
        known = None if vectorizer.vocabulary is None else vectorizer.vocabulary_.keys()
        for terms in map(list, map(vectorizer.build_analyzer(), batch.X)):
            self.documents.update(set(terms) if known is None else known & terms)
            if vectorizer.max_features is not None and not vectorizer.binary and known is None:
                self.occurrences.update(terms)

    def absorb(self, other: Vectorizing) -> None:
        self.documents.update(other.documents)
        self.occurrences.update(other.occurrences)

    def finish(self) -> None:
        vectorizer = self.estimator
        if vectorizer.vocabulary is None:
            vectorizer.vocabulary = self._pruned()
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Upper case characters")
                vectorizer.fit(self.example)
            vectorizer.vocabulary, vectorizer.fixed_vocabulary_ = None, False
        if getattr(vectorizer, "use_idf", False):
            terms = sorted(vectorizer.vocabulary_, key=vectorizer.vocabulary_.get)
            frequencies = [self.documents[term] for term in terms]
            dtype = vectorizer.idf_.dtype
            vectorizer.idf_ = _idf(frequencies, self.n_rows, vectorizer.smooth_idf, dtype)
        self.documents, self.occurrences = Counter(), Counter()

    def _pruned(self) -> list[Any]:
        vectorizer = self.estimator
        low, high = (
            int(bound) if isinstance(bound, Integral) else bound * self.n_rows
            for bound in (vectorizer.min_df, vectorizer.max_df)
        )
        terms = sorted(term for term, n in self.documents.items() if low <= n <= high)
        if not terms:
            raise ValueError(
                f"The vocabulary is empty: of {len(self.documents):,} terms none is in {low:g} to "
                f"{high:g} documents. Lower min_df, raise max_df, or check the stop words."
            )
        if len(terms) > (vectorizer.max_features or len(terms)):
            counts = self.documents if vectorizer.binary else self.occurrences
            # The same dtype and sort as scikit-learn's, so that ties fall the same way.
            totals = np.array([counts[t] for t in terms], np.zeros(1, vectorizer.dtype).sum().dtype)
            terms = [terms[n] for n in np.sort((-totals).argsort()[: vectorizer.max_features])]
        return terms
