from itertools import permutations

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.linear_model import SGDClassifier, SGDRegressor
from sklearn.neural_network import MLPClassifier
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from xgboost import XGBClassifier

import oocml
from oocml.callbacks import Callback, EarlyStopping, History, StopOnNaN, TensorBoard
from tests.doubles import Recording, Witness, blobs, numbered, scaled_sgd


class Log:
    """A plain object, which is no `Callback`."""

    def __init__(self, events, tag):
        self.events, self.tag = events, tag

    def on_fit_begin(self, state):
        self.events.append((self.tag, "begin", state.fold))

    def on_batch_end(self, state):
        self.events.append((self.tag, "batch", state.batch, state.rows, len(state.X)))

    def on_epoch_end(self, state):
        self.events.append((self.tag, "epoch", state.epoch))
        return self.tag == "a" and state.epoch == 2

    def on_fit_end(self, state):
        self.events.append((self.tag, "end"))


def test_each_fold_calls_its_own_copies_in_list_order():
    events = []
    result = oocml.cross_validate_ooc(
        scaled_sgd(),
        oocml.DataLoader(blobs(20), 6),
        cv=oocml.KFold(2),
        callbacks=[Log(events, "a"), Log(events, "b")],
    )
    assert not events
    for fold, (copy, _) in enumerate(result.callbacks):
        steps = [("begin", fold), ("batch", 1, 6, 6), ("batch", 2, 10, 4), ("epoch", 1)]
        steps += [("batch", 3, 16, 6), ("batch", 4, 20, 4), ("epoch", 2), ("end",)]
        assert copy.events == [(tag, *step) for step in steps for tag in "ab"]


class Stop(Callback):
    def __init__(self, folds):
        self.folds = folds

    def on_batch_end(self, state):
        return state.fold in self.folds and state.batch == 2


def test_a_model_that_stops_leaves_the_scan_to_the_others():
    X, y = numbered(20_000)
    loader = oocml.DataLoader((source := Recording(X), y), 50, memory="200kB")
    options = {"cv": 2, "epochs": 2, "return_estimator": True}
    models = oocml.cross_validate_ooc(Witness(), loader, callbacks=[Stop([0])], **options)[
        "estimator"
    ]
    assert [len(model.seen_) for model in models] == [100, 20_000]
    source.reads.clear()
    oocml.cross_validate_ooc(Witness(), loader, callbacks=[Stop([0, 1])], **options)
    assert source.rows_read < 1.25 * 20_000


def scripted(scores, validated=None):
    def scorer(model, X, y):
        if validated is not None:
            validated.append((set(model.seen_), set(y.ravel())))
        return scores[len(model.batches_) - 1]

    return scorer


@pytest.mark.parametrize(("restore", "epochs_kept"), [(True, 3), (False, 4)])
def test_early_stopping_waits_and_restores_the_best(restore, epochs_kept):
    stopping = EarlyStopping(
        patience=2, tol=0.1, scoring=scripted([1, 2, 2.05, 0, 9]), restore_best=restore
    )
    model = oocml.Incremental(Witness(), epochs=5, callbacks=[stopping]).fit(*numbered(100))
    assert len(model.estimator_.batches_) == epochs_kept
    assert (model.callbacks_[0].best_epoch_, model.callbacks_[0].best_score_) == (3, 2.05)


def validation_rows(data, cv, **options):
    validated = []
    stopping = EarlyStopping(validation_fraction=0.2, scoring=scripted([0], validated))
    oocml.cross_validate_ooc(
        Witness(), data, cv=cv, epochs=1, callbacks=[stopping], scoring=lambda *_: 0, **options
    )
    return validated


def test_validation_rows_come_from_the_training_rows_and_respect_groups_and_time():
    data = numbered(1000)
    trained, held = validation_rows(data, 2)[0]
    assert (trained | held, len(held), len(trained)) == (set(range(500, 1000)), 100, 400)
    assert min(held) < 600
    for trained, held in validation_rows(data, 2, groups=np.arange(1000) % 20):
        assert len(held) == 100
        assert not {row % 20 for row in trained} & {row % 20 for row in held}
    trained, held = validation_rows(data, oocml.TimeSeriesSplit(3))[0]
    assert (trained, held) == (set(range(200)), set(range(200, 250)))
    windows = oocml.sliding_window(data[0], 10, horizon=1, target=0).flatten()
    for starts, targets in validation_rows(windows, oocml.TimeSeriesSplit(2)):
        assert max(starts) + 10 < min(targets) - 10


def test_early_stopping_counts_xgboosts_rounds():
    X, y = blobs(1500)
    boosted = XGBClassifier(n_estimators=200, learning_rate=0.8, n_jobs=1)
    stopping = EarlyStopping(patience=2, scoring="neg_log_loss")
    model = oocml.Incremental(boosted, callbacks=[stopping, history := History()]).fit(X, y)
    best = model.callbacks_[0].best_epoch_
    assert model.estimator_.get_booster().num_boosted_rounds() == best < 20
    assert history.summary()["validation_score"].argmax() == best - 1 == len(history.records_) - 3


def test_a_loss_that_is_nan_stops_its_model_with_a_warning():
    class Diverging(Witness):
        @property
        def loss_(self):
            return np.nan if len(self.batches_) == 3 else 1.0

    model = oocml.Incremental(Diverging(), callbacks=[StopOnNaN()])
    with pytest.warns(UserWarning, match="stopped at batch 3"):
        assert len(model.fit(*numbered(10)).estimator_.batches_) == 3


@pytest.mark.filterwarnings("ignore:Got `batch_size`")
def test_history_and_tensorboard_record_every_model_of_a_search(tmp_path):
    loader = oocml.DataLoader(blobs(900), 100)
    search = oocml.HalvingGridSearchCV(MLPClassifier(4), {"alpha": [0, 1, 9]}, cv=3, epochs=1)
    plain = search.fit(loader).cv_results_["mean_test_score"]
    search.set_params(callbacks=[history := History(every=1), TensorBoard(tmp_path, every=1)])
    assert_array_equal(search.fit(loader).cv_results_["mean_test_score"], plain)
    table = history.summary()
    assert sorted(table[table["fold"] == 0].groupby("candidate")["rows"].max()) == [200, 200, 600]
    assert table["loss"].iloc[-1] == search.best_estimator_.loss_
    assert len(list(tmp_path.glob("candidate-*/fold-*"))) == 9
    events = EventAccumulator(str(tmp_path / "all-rows"), {"tensors": 0}).Reload().Tensors("loss")
    assert [event.step for event in events] == [*range(100, 1000, 100), 900]


@pytest.mark.parametrize("callbacks", [EarlyStopping(), [EarlyStopping], [print]])
def test_what_is_no_list_of_callbacks_is_refused(callbacks):
    with pytest.raises(TypeError, match="callbacks is a list"):
        oocml.cross_validate_ooc(SGDClassifier(), *blobs(100), callbacks=callbacks)


@pytest.mark.slow
def test_torch_weights_are_the_same_for_callbacks_in_every_order(tmp_path):
    torch = pytest.importorskip("torch")

    class Metric(Callback):
        def on_batch_end(self, state):
            assert not torch.is_grad_enabled()
            self.last_ = state.model.score(state.X, state.y)

    def weights(callbacks):
        network = oocml.torch.TorchClassifier(
            scheduler=torch.optim.lr_scheduler.StepLR, scheduler__step_size=1, device="cpu"
        )
        model = oocml.Incremental(network, epochs=2, callbacks=callbacks)
        return model.fit(oocml.DataLoader(blobs(100), 50)).estimator_.predict_proba(blobs(100)[0])

    wanted = weights(None)
    for order in permutations([Metric(), History(every=1), TensorBoard(tmp_path), StopOnNaN()]):
        assert_array_equal(weights(order), wanted)


def test_early_stopping_restores_a_torch_model():
    pytest.importorskip("torch")
    X, y = blobs(300)
    network = oocml.torch.TorchClassifier(lr=0.3)
    stopping = EarlyStopping(patience=2, scoring="neg_log_loss")
    stopped = oocml.Incremental(network, epochs=30, callbacks=[stopping]).fit(X, y)
    best = stopped.callbacks_[0].best_epoch_
    assert best < 28
    unstopped = EarlyStopping(patience=99, restore_best=False)
    again = oocml.Incremental(network, epochs=best, callbacks=[unstopped]).fit(X, y)
    assert_array_equal(stopped.predict_proba(X), again.predict_proba(X))


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:1 of 2 fits failed")
def test_a_scikit_learn_model_that_overflows_is_stopped_and_the_others_go_on():
    X, y = blobs(200, dtype=np.float32)
    X[:100] *= 1e30
    model = SGDRegressor(learning_rate="constant", eta0=1e-3)
    cv = [(range(100), range(150, 200)), (range(100, 150), range(150, 200))]
    with pytest.warns(UserWarning, match="fold 0 stopped at batch 1"):
        scores = oocml.cross_val_score_ooc(model, X, y, cv=cv, epochs=2, callbacks=[StopOnNaN()])
    assert np.isnan(scores).tolist() == [True, False]


def test_a_classifiers_validation_rows_are_stratified():
    X, y, held = blobs(2000)[0], np.random.default_rng(0).permutation(2000) < 20, []
    stopping = EarlyStopping(scoring=lambda model, X, y: held.append((len(y), y.sum())) or 0)
    oocml.Incremental(SGDClassifier(), epochs=1, callbacks=[stopping]).fit(X, y)
    assert held == [(200, 2)]


def test_a_wrappers_callbacks_run_beside_the_runs():
    inner, outer = History(every=1), History(every=2)
    model = oocml.Incremental(SGDClassifier(), epochs=1, callbacks=[inner])
    oocml.cross_validate_ooc(model, oocml.DataLoader(blobs(80), 11), cv=2, callbacks=[outer])
    assert (len(inner.records_), len(outer.records_)) == (2 * (4 + 1), 2 * (2 + 1))
