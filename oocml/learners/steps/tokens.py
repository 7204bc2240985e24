"""Tokenising each text once, for all folds, passes and candidates."""

from __future__ import annotations

import sys
import threading
from array import array
from collections.abc import Iterable, Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import clone
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer, TfidfVectorizer

from oocml.learners.steps.rowwise import runs_no_user_code
from oocml.sources.batches import Batch, is_frame

_ANALYSIS = ("analyzer", "ngram_range", "stop_words", "token_pattern")
_PREPROCESSING = ("decode_error", "encoding", "lowercase", "strip_accents")
_ENTRY_BYTES = 150


class _Numbering(dict[str, int]):
    def __init__(self) -> None:
        self.terms: list[str] = []

    def __missing__(self, term: str) -> int:
        self[term] = len(self.terms)
        self.terms.append(term)
        return self[term]


class Tokens:
    """A cache of the terms of recent texts, as numbers. No result depends on the numbering."""

    def __init__(self, vectorizer: Any, max_bytes: int) -> None:
        self.vectorizer, self.max_bytes = clone(vectorizer), max_bytes
        self._analyse, self._numbers = vectorizer.build_analyzer(), _Numbering()
        self.terms = self._numbers.terms
        self._newer: dict[str, bytes] = {}
        self._older: dict[str, bytes] = {}
        self._size, self._lock = 0, threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return share_tokens, (self.vectorizer, self.max_bytes)

    def counts(self, texts: Iterable[str]) -> Any:
        """A row for each text, with an entry of 1 for each of its tokens."""
        with self._lock:
            rows = [self._newer.get(text) or self._add(text) for text in texts]
        numbers = np.frombuffer(b"".join(rows), np.int32)
        starts = (np.cumsum([0, *map(len, rows)]) // 4).astype(np.int32)
        entries = np.ones(len(numbers), np.int32), numbers.copy(), starts
        return sparse.csr_array(entries, shape=(len(rows), len(self.terms) or 1))

    def _add(self, text: str) -> bytes:
        if (row := self._older.get(text)) is None:
            row = array("i", map(self._numbers.__getitem__, self._analyse(text))).tobytes()
        self._size += sys.getsizeof(text) + len(row) + _ENTRY_BYTES
        if self._size > self.max_bytes / 2:
            self._older, self._newer, self._size = self._newer, {}, 0
        self._newer[text] = row
        return row


_in_use: WeakValueDictionary[str, Tokens] = WeakValueDictionary()


def _analysis(vectorizer: Any) -> str | None:
    """A key that is equal for vectorizers that find the same terms; None if it cannot share."""
    if type(vectorizer) not in (CountVectorizer, TfidfVectorizer):
        return None
    if vectorizer.input != "content" or vectorizer.vocabulary is not None:
        return None
    options = [getattr(vectorizer, name) for name in (*_ANALYSIS, *_PREPROCESSING)]
    return repr(options) if runs_no_user_code(vectorizer) else None


def share_tokens(vectorizer: Any, max_bytes: int) -> Tokens | None:
    """The cache for vectorizers like this one. They use it for as long as the caller holds it."""
    key = _analysis(vectorizer)
    return None if key is None else _in_use.setdefault(key, Tokens(vectorizer, max_bytes))


def by_shared_tokens(transformer: Any, steps: Sequence[Any]) -> Any:
    """A stand-in for fitted steps that start with a vectorizer; None if no tokens are shared."""
    tokens = _in_use.get(_analysis(steps[0]) or "")
    is_plain = all(hasattr(step, "transform") for step in steps)
    return _ByTokens(transformer, steps, tokens) if tokens and is_plain else None


class _ByTokens:
    def __init__(self, transformer: Any, steps: Sequence[Any], tokens: Tokens) -> None:
        self.transformer, self.steps, self.tokens = transformer, steps, tokens
        self.vectorizer, *self.later = steps
        self.columns: NDArray[np.int32] = np.empty(0, np.int32)  # of each term, or -1
        self.like = CountVectorizer.transform(self.vectorizer, [""])
        if type(self.vectorizer) is TfidfVectorizer:
            names = TfidfTransformer().get_params()
            weighting = TfidfTransformer(**{name: getattr(steps[0], name) for name in names})
            weighting.fit(self.like)
            if weighting.use_idf:
                weighting.idf_ = self.vectorizer.idf_
            self.later.insert(0, weighting)

    def __reduce__(self) -> tuple[Any, ...]:
        return _ByTokens, (self.transformer, self.steps, self.tokens)

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        return self.transformer.get_feature_names_out(input_features)

    def transform(self, texts: Batch) -> Batch:
        if is_frame(texts) or getattr(texts, "ndim", 1) != 1:
            return self.transformer.transform(texts)
        X = self._counts(texts)
        for step in self.later:
            X = step.transform(X)
        return X

    def _counts(self, texts: Iterable[str]) -> Batch:
        tokens, columns = self.tokens.counts(texts), self.columns
        vocabulary = self.vectorizer.vocabulary_
        if new := self.tokens.terms[len(columns) :]:
            found = np.array([vocabulary.get(term, -1) for term in new], np.int32)
            columns = self.columns = np.concatenate([columns, found])
        columns = columns.take(tokens.indices)
        entries = (columns >= 0).astype(np.int32), columns.clip(0), tokens.indptr
        X = type(self.like)(entries, shape=(tokens.shape[0], len(vocabulary)))
        X.sum_duplicates()
        X.eliminate_zeros()
        X.data = (X.data > 0 if self.vectorizer.binary else X.data).astype(self.like.dtype)
        return X
