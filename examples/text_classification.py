"""Classify the messages in a compressed JSON Lines file, which is sorted by topic."""

import gzip
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer
from sklearn.linear_model import SGDClassifier
from sklearn.pipeline import make_pipeline

import oocml

COMMON = "hello please the my a is was not with since today again thanks help it and order"
TOPICS = {
    "billing": "invoice charged refund card payment receipt twice",
    "delivery": "parcel late courier tracking address arrived lost",
    "login": "password locked reset account code email expired",
}


def write_messages(path: Path, n_rows: int) -> None:
    """Made-up messages: mostly common words, some of their topic, and a few of the others."""
    rng = np.random.default_rng(0)
    with gzip.open(path, "wt", compresslevel=1, encoding="utf-8") as file:
        for topic, own in TOPICS.items():
            words = " ".join([COMMON] * 4 + [own] * 3 + list(TOPICS.values())).split()
            for chosen in rng.choice(words, (n_rows // len(TOPICS), 15)).tolist():
                file.write(json.dumps({"text": " ".join(chosen), "topic": topic}) + "\n")


def main(n_rows: int = 150_000) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "messages.jsonl.gz")
        write_messages(path, n_rows)

        loader = oocml.DataLoader(oocml.open(path, X="text", y="topic"), memory="64MB")
        model = make_pipeline(
            HashingVectorizer(n_features=2**16, alternate_sign=False, norm=None),
            TfidfTransformer(),
            SGDClassifier(),
        )
        scores = oocml.cross_val_score_ooc(model, loader, cv=3, scoring="f1_macro", epochs=1)
        fitted = oocml.Incremental(model, epochs=1).fit(loader).estimator_

    print(f"{loader.n_obs:,} messages; macro F1 by fold: {scores.round(3)}")
    for text in ("my card was charged twice", "the parcel is late again"):
        print(f"{text!r}: {fitted.predict([text])[0]}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
