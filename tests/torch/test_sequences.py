"""Tables of tokens: what reaches the module, and transformers against a hand-written loop."""

import copy
import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import KFold
from torch import nn
from torch.nn.utils.rnn import pad_sequence

import oocml
from oocml import DataLoader
from oocml.torch import TorchClassifier, TorchRegressor
from tests.torch.networks import assert_same_weights, one_thread  # noqa: F401

PAD, N = 3, 90
rng = np.random.default_rng(0)
y = rng.integers(2, size=N)
IDS = [(4 + 8 * label + rng.integers(8, size=rng.integers(1, 12))).tolist() for label in y]
TABLE = pd.DataFrame(
    {
        "text": [None, *(f"text {n}" for n in range(1, N))],
        "words": [["a"] * len(row) for row in IDS],
        "idx": [np.nan, *range(1, N)],
        "input_ids": IDS,
        "attention_mask": [[1] * len(row) for row in IDS],
    }
)
OPTIONS = {"batch_size": 8, "device": "cpu", "random_state": 1}


def by_hand(rows):
    ids = pad_sequence([torch.tensor(IDS[n]) for n in rows], batch_first=True, padding_value=PAD)
    return {"input_ids": ids, "attention_mask": (ids != PAD).long()}


@pytest.fixture
def path(tmp_path):
    TABLE.assign(label=y).to_parquet(tmp_path / "tokens.parquet", row_group_size=20)
    return tmp_path / "tokens.parquet"


def bert(num_labels=2):
    from transformers import BertConfig, BertForSequenceClassification

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "vocab_size": 20}
    config = BertConfig(num_attention_heads=2, pad_token_id=PAD, num_labels=num_labels, **sizes)
    return BertForSequenceClassification(config)


@pytest.mark.slow
def test_a_transformer_with_warm_up_equals_a_hand_written_loop(path):
    from transformers import get_linear_schedule_with_warmup as warm_up

    model = TorchClassifier(
        bert,
        optimizer=torch.optim.AdamW,
        lr=0.01,
        scheduler=warm_up,
        scheduler__num_warmup_steps=17,
        epochs=3,
        **OPTIONS,
    )
    loader = DataLoader(oocml.open(path, y="label"), 13, shuffle=False)
    result = oocml.cross_validate_ooc(model, loader, cv=KFold(3), return_estimator=True)
    for fold, (train, test) in enumerate(KFold(3).split(y)):
        torch.manual_seed(1)
        module = bert()
        optimizer = torch.optim.AdamW(module.parameters(), 0.01)
        scheduler = warm_up(optimizer, 17, 3 * 8)
        for rows in 3 * np.split(train, range(8, 60, 8)):
            optimizer.zero_grad()
            module(**by_hand(rows), labels=torch.tensor(y[rows])).loss.backward()
            optimizer.step()
            scheduler.step()
        assert_same_weights(result["estimator"][fold].module_, module)
        predicted = module.eval()(**by_hand(test)).logits.argmax(1).numpy()
        assert result["test_score"][fold] == np.mean(predicted == y[test])
    inside = TorchClassifier(bert, scheduler=lambda o: warm_up(o, 17, 99), epochs=1, **OPTIONS)
    assert inside.fit(TABLE, y).optimizer_.param_groups[0]["lr"] == pytest.approx(1e-3 * 12 / 17)


@pytest.mark.slow
def test_a_pretrained_regressor_from_a_hugging_face_dataset():
    from datasets import Dataset

    pretrained = bert(1).eval()
    before, model = copy.deepcopy(pretrained), TorchRegressor(pretrained, epochs=1, **OPTIONS)
    data = Dataset.from_pandas(TABLE.drop(columns="attention_mask").assign(label=1.0 * y))
    fitted = oocml.Incremental(model).fit(DataLoader(data, shuffle=False), y="label")
    expected = TorchRegressor(pretrained, **OPTIONS).partial_fit(TABLE, y)
    assert_same_weights(fitted.estimator_.module_, expected.module_)
    assert_same_weights(pretrained, before)
    logits = expected.module_(**by_hand(range(N))).logits.detach()[:, 0]
    copied = pickle.loads(pickle.dumps(fitted.estimator_))
    for predicted in (fitted.predict(data), copied.predict(data), copied.predict(IDS)):
        assert_allclose(predicted, logits, atol=1e-6)


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.seen = nn.Embedding(20, 2, padding_idx=PAD), []

    def forward(self, input_ids, attention_mask=None, price=None):
        self.seen.append({"input_ids": input_ids, "attention_mask": attention_mask})
        return {"logits": (self.words(input_ids) * attention_mask[..., None]).sum(1)}


class Open(Masked):
    def forward(self, **inputs):
        return super().forward(**inputs)


@pytest.mark.parametrize("batch_size", [1, 5, 8, 64])
def test_each_step_is_padded_to_its_own_longest_row(path, batch_size):
    loader = DataLoader(oocml.open(path, y="label"), batch_size, shuffle=False)
    fitted = oocml.Incremental(TorchClassifier(Masked, **OPTIONS), epochs=1).fit(loader)
    expected = [by_hand(rows) for rows in np.split(np.arange(N), range(8, N, 8))]
    torch.testing.assert_close(fitted.estimator_.module_.seen, expected)


@pytest.mark.parametrize(
    ("module", "X"),
    [
        (Masked, TABLE[["input_ids"]]),
        (Masked, TABLE[["text", "input_ids"]].rename(columns={"input_ids": "tokens"})),
        (Masked, TABLE["input_ids"]),
        (Masked, IDS),
        (Masked, {"text": list(TABLE["text"]), "input_ids": list(map(torch.tensor, IDS))}),
        (Open, TABLE[["text", "words", "input_ids"]]),
    ],
)
def test_tokens_in_any_container_get_their_mask(module, X):
    expected = TorchClassifier(Masked, epochs=2, **OPTIONS).fit(TABLE, y)
    model = TorchClassifier(module, epochs=2, **OPTIONS).fit(X, y)
    assert_array_equal(model.predict_proba(X), expected.predict_proba(TABLE))
    assert_array_equal(expected.predict_proba(IDS[:1]), expected.predict_proba(TABLE[:1]))


def test_a_module_of_one_argument_gets_the_one_list_column():
    def bag():
        return nn.Sequential(nn.EmbeddingBag(20, 2, padding_idx=PAD))

    model = TorchClassifier(bag, epochs=1, **OPTIONS)
    expected = copy.copy(model).fit(by_hand(range(N))["input_ids"], y).predict_proba(IDS)
    assert_allclose(model.fit(TABLE[["text", "input_ids"]], y).predict_proba(TABLE), expected)


def test_collated_batches_are_not_joined():
    rows = [({"input_ids": ids, "attention_mask": [1] * len(ids)}, 0) for ids in IDS[:20]]
    loader = partial(DataLoader, rows, collate_fn=oocml.pad_collate)
    model = TorchRegressor(Masked, loss=lambda output, _: output.sum(), epochs=1, **OPTIONS)
    seen = oocml.Incremental(model).fit(loader(10)).estimator_.module_.seen
    assert [len(step["input_ids"]) for step in seen] == [8, 2, 8, 2]
    with pytest.raises(ValueError, match="Give the loader batch_size=8"):
        oocml.Incremental(model).fit(loader(5))


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (TABLE, "lacks 'price'"),
        (pd.DataFrame({"input_ids": [[4, PAD]], "price": 1}), "hold the pad id 3"),
        (IDS, "lacks 'price'"),
        (TABLE.assign(price="dear"), "real numbers"),
        (TABLE.assign(price=np.nan), "NaN"),
        (TABLE.assign(price=1, input_ids=TABLE["words"]), "into their ids"),
        (TABLE.assign(price=1, input_ids=[None, *IDS[1:]]), "must hold a list"),
    ],
)
def test_tables_that_cannot_work_are_refused(X, message):
    model = TorchClassifier(Masked, epochs=1, **OPTIONS).fit(TABLE.assign(price=1.0), y)
    with pytest.raises(ValueError, match=message):
        model.predict(X)
