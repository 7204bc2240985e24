"""Runs other than searches that are interrupted, and resume from their checkpoints."""

import pytest
from numpy.testing import assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as Discriminant
from sklearn.ensemble import HistGradientBoostingClassifier, StackingClassifier
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder

import oocml
from oocml.engine.resuming import checkpoints
from tests.doubles import blobs, regions, scaled_sgd

TABLE = regions()
MODEL = make_pipeline(make_column_transformer(("passthrough", list("abc"))), Discriminant())


def stacked():
    members = [
        ("a", CalibratedClassifierCV(scaled_sgd(), cv=2)),
        ("b", HistGradientBoostingClassifier(max_iter=2)),
    ]
    encode = make_column_transformer(
        (TargetEncoder(cv=2), ["region"]), ("passthrough", list("abc"))
    )
    return make_pipeline(encode, StackingClassifier(members, cv=2))


CALLS = {
    "validate": lambda loader, **run: (
        oocml.cross_validate_ooc(
            stacked(), loader, cv=2, by="region", scoring="neg_log_loss", **run
        ).segments
    ),
    "predict": lambda loader, **run: oocml.cross_val_predict_ooc(
        stacked(), loader, cv=2, method="predict_proba", **run
    ),
    "curve": lambda loader, **run: oocml.learning_curve_ooc(MODEL, loader, cv=2, **run)[2],
    "fit": lambda loader, **run: (
        oocml.Incremental(stacked(), **run).fit(loader).predict_proba(loader)
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CALLS)
def test_a_run_that_is_killed_at_every_save_ends_as_it_would_have(
    name, tmp_path, interrupt_after_save
):
    loader, call = oocml.DataLoader((TABLE, TABLE["label"]), 400), CALLS[name]
    expected, n_saves = call(loader, epochs=2), 0
    with interrupt_after_save(1):
        for _ in range(100):
            try:
                found = call(loader, epochs=2, checkpoint=tmp_path)
                break
            except KeyboardInterrupt:
                n_saves += 1
    assert n_saves > 1
    assert_array_equal(found, expected)
    with pytest.raises(ValueError, match="epochs"):
        call(loader, epochs=3, checkpoint=tmp_path)


def test_a_checkpoint_holds_no_data_and_keeps_scores_under_another_layout(tmp_path, monkeypatch):
    X, y = blobs(20_000)
    model = TransformedTargetRegressor(Ridge(), transformer=StandardScaler())
    options = {"checkpoint": tmp_path, "return_estimator": True, "random_state": None}
    sizes, save = [], checkpoints.Checkpoint.save
    monkeypatch.setattr(
        checkpoints.Checkpoint,
        "save",
        lambda self, run: (save(self, run), sizes.append(self.path.stat().st_size)),
    )
    first = oocml.cross_validate_ooc(model, X, y, **options)
    assert max(sizes) < y.nbytes
    monkeypatch.setattr(checkpoints, "LAYOUT", -1)
    again = oocml.cross_validate_ooc(model, X, y, **options)
    assert again.passes == 0
    assert_array_equal(again["test_score"], first["test_score"])
    assert_array_equal(again["estimator"][0].predict(X), first["estimator"][0].predict(X))
