"""`loader.shard`: equal numbers of batches, shares that cover each epoch, and little reading."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import SGDClassifier

import oocml
from oocml import DataLoader
from oocml.loading.shares import Share
from tests.containers import IDS, all_ids
from tests.doubles import Recording, write_hdf5


def shards(loader, world_size):
    return [loader.shard(rank, world_size) for rank in range(world_size)]


def as_lists(batches):
    return [batch.tolist() for batch in batches]


def rows_of(batches):
    """The row numbers, which are the first column of X."""
    return np.concatenate([batch[0][:, 0] for batch in batches]).astype(int)


@given(st.lists(st.integers(0, 40), min_size=1), st.integers(1, 9), st.integers(0, 99))
def test_parts_tile_any_blocks_and_add_up_to_the_share(lengths, world_size, epoch):
    edges = np.cumsum([0, *lengths])
    n, found = int(edges[-1]), []
    for rank in range(world_size):
        starts, stops = Share(rank, world_size).parts(edges[:-1], edges[1:], n, epoch)
        assert ((edges[:-1] <= starts) & (stops <= edges[1:])).all()
        assert (stops - starts).sum() == len(range(rank, n, world_size))
        found += [row for pair in zip(starts, stops, strict=True) for row in range(*pair)]
    assert sorted(found) == list(range(n))


VIEWS = {
    "whole": lambda view: view,
    "sliced": lambda view: view[3:],
    "backwards": lambda view: view[::-2],
    "filtered": lambda view: view.filter(lambda rows: rows % 7 > 2),
    "scattered": lambda view: view[np.random.default_rng(0).permutation(len(view))],
}
STORES = {"array": np.asarray, "chunks": lambda rows: Recording(rows, 5), "items": list}


@pytest.mark.slow
@settings(max_examples=120)
@given(
    n=st.integers(0, 40) | st.integers(0, 3000),
    world_size=st.integers(1, 5),
    size=st.sampled_from([1, 2, 3, 10]),
    shuffle=st.booleans(),
    drop_last=st.booleans(),
    store=st.sampled_from(sorted(STORES)),
    view=st.sampled_from(sorted(VIEWS)),
)
def test_the_ranks_take_equal_steps_through_all_rows(
    n, world_size, size, shuffle, drop_last, store, view
):
    size *= 1 + n // 200
    data = VIEWS[view](oocml.ObsView(STORES[store](np.arange(n)) if n else np.arange(0)))
    rows = data.load().tolist() if len(data) else []
    options = {"shuffle": shuffle, "drop_last": drop_last, "memory": "100kB", "num_workers": 0}
    n_steps = (np.floor if drop_last else np.ceil)(len(rows) / size / world_size)
    is_too_few = len(rows) < n_steps * world_size

    def shard(rank):  # each process has a seed of its own
        return DataLoader(data, size, random_state=rank, **options).shard(rank, world_size)

    if (rows and not n_steps) or (is_too_few and not shuffle):
        with pytest.raises(ValueError, match=r"too few|counted twice"):
            len(shard(0))
        return
    seen = []
    for loader in map(shard, range(world_size)):
        batches = as_lists(loader.epoch(n))
        assert len(batches) == len(loader) == n_steps
        assert all(1 <= len(batch) <= size for batch in batches)
        assert all(len(batch) == size for batch in batches[: None if drop_last else -2])
        assert drop_last or is_too_few or sum(map(len, batches)) == loader.n_obs
        seen += [row for batch in batches for row in batch]
    if drop_last:
        assert len(set(seen) & set(rows)) == len(seen)
    elif is_too_few:
        assert set(seen) == set(rows)
    else:
        assert sorted(seen) == sorted(rows) if shuffle else seen == rows


@pytest.mark.parametrize("shuffle", [False, True])
def test_any_container_is_shared(container, shuffle):
    loaders = shards(DataLoader(container, 17, shuffle=shuffle, memory="60kB"), 2)
    batches = [list(each) for each in loaders]
    assert list(map(len, batches)) == [4, 4]
    assert sorted(all_ids(batches[0]) + all_ids(batches[1])) == IDS.tolist()


@pytest.mark.slow
@given(st.lists(st.integers(1, 900), min_size=2, max_size=40), st.integers(2, 7), st.booleans())
def test_classes_with_stripes_of_their_own_are_shared_whole(sizes, world_size, backwards):
    y = np.arange(len(sizes)).repeat(sizes)
    loader = DataLoader((np.arange(len(y))[:, None], y), 100, shuffle=True, memory="200kB")
    view = loader[:: -1 if backwards else 1]
    found = [list(each.epoch(len(sizes))) for each in shards(view, world_size)]
    assert len(set(map(len, found))) == 1
    assert set(np.concatenate(list(map(rows_of, found)))) == set(range(len(y)))
    assert sum(len(rows_of(each)) for each in found) == max(len(y), world_size)


def test_a_rank_keeps_a_row_for_the_last_step_of_the_others():
    first, second = shards(DataLoader(np.arange(9), 4), 2)
    assert (as_lists(first), as_lists(second)) == ([[0, 1, 2, 3], [4]], [[5, 6, 7], [8]])


def test_single_observations_and_collated_batches():
    singles = shards(DataLoader(np.arange(6), None, shuffle=True), 3)
    assert sorted(row for each in singles for row in each) == list(range(6))
    ragged = DataLoader([[1] * n for n in range(1, 6)], 2, collate_fn=oocml.pad_collate)
    shapes = [[batch.shape for batch in each] for each in shards(ragged, 2)]
    assert shapes == [[(2, 2), (1, 3)], [(1, 4), (1, 5)]]


def test_processes_that_draw_their_own_seeds_do_not_overlap():
    def rows(rank):
        loader = DataLoader(np.arange(5000), 500, shuffle=True, random_state=None, memory="200kB")
        return np.concatenate(list(loader.shard(rank, 3)))

    assert np.array_equal(np.sort(np.concatenate([rows(rank) for rank in range(3)])), range(5000))
    assert not np.array_equal(rows(0), rows(0))


N = 40_000
X = np.arange(N, dtype=float)[:, None]


@pytest.mark.parametrize("memory", ["1MB", "512MB"])
def test_the_shares_change_with_each_epoch(memory):
    loader = DataLoader((X, np.arange(N) // 4000), 1000, shuffle=True, memory=memory).shard(1, 4)
    first, second = rows_of(loader), rows_of(loader)
    assert 0.15 < np.isin(first, second).mean() < 0.35


@pytest.mark.parametrize("memory", ["1MB", "512MB"])
@pytest.mark.parametrize(
    "labels",
    [
        lambda rare: rare,
        lambda rare: rare.astype(int).tolist(),
        lambda rare: rare.astype(np.float32)[:, None],
        lambda rare: np.where(rare, "fraud", "fine"),
        lambda rare: np.linspace(0, 1, N) + 300 * rare,
    ],
    ids=["bool", "list", "column of floats", "text", "the tail of a target"],
)
def test_a_rare_class_reaches_every_rank_all_through_the_epoch(labels, memory):
    rare = np.arange(N) < 60
    found = [
        rows_of(each)
        for each in shards(DataLoader((X, labels(rare)), 500, shuffle=True, memory=memory), 4)
    ]
    assert np.array_equal(np.sort(np.concatenate(found)), range(N))
    for rows in found:
        assert 12 <= rare[rows].sum() <= 18
        assert all(rare[half].sum() >= 2 for half in np.array_split(rows, 2))


@pytest.mark.parametrize(
    "y",
    [
        pd.Series(["a"] * 1990 + [None] * 10),
        pd.Series([1] * 1990 + [None] * 10, dtype="Int64"),
        pd.Series([[1, 2]] * 2000),
        np.ones(2000, np.float16),
        np.ones(2000, ">i4"),
        np.arange(2000).astype("M8[D]"),
    ],
    ids=["missing text", "missing numbers", "lists", "half precision", "big-endian", "dates"],
)
def test_any_y_can_be_shared(y):
    loaders = shards(DataLoader((X[:2000], y), 100, shuffle=True, memory="2MB"), 2)
    assert sorted(row for each in loaders for row in rows_of(each)) == list(range(2000))


def test_every_batch_of_a_sorted_file_is_a_fair_sample():
    y = np.arange(N) // 4000
    for each in shards(DataLoader((X, y), 1000, shuffle=True, memory="1MB"), 4):
        assert all(np.bincount(labels, minlength=10).min() > 60 for _, labels in each)


@pytest.mark.parametrize("chunks", [None, 8])
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("start", [0, 1003])
def test_a_rank_reads_its_share_and_the_labels_once(chunks, shuffle, start):
    features, y = Recording(np.c_[X, X], chunks), Recording(np.arange(N) // 4000)
    loader = DataLoader((features, y), 500, shuffle=shuffle, memory="1MB")[start:].shard(2, 4)
    assert (len(loader), features.rows_read, y.rows_read) == (20, 0, 0)
    for epoch in range(2):
        features.reads.clear(), y.reads.clear()
        list(loader)
        decoded = sum(len({row // (chunks or 1) for row in read}) for read in features.reads)
        assert decoded * (chunks or 1) <= 1.01 * loader.n_obs
        assert not epoch or y.rows_read == loader.n_obs


def test_labels_that_come_from_a_map_of_whole_rows_are_not_read_ahead():
    features = Recording(X)
    view = oocml.ObsView(features).map(lambda rows: (rows, rows[:, 0] > 5))
    list(DataLoader(view, 500, shuffle=True, memory="1MB").shard(0, 4))
    assert features.rows_read < N / 4 + 20


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", [".parquet", ".h5"])
def test_files_with_few_large_chunks_are_shared_and_mixed(suffix, tmp_path):
    path, y = tmp_path / f"sorted{suffix}", np.arange(N) // 4000
    if suffix == ".h5":
        write_hdf5(path, {"chunks": True, "compression": "gzip"}, X=X, y=y)
    else:
        pd.DataFrame({"row": X[:, 0], "y": y}).to_parquet(path, row_group_size=N // 2)
    loader = DataLoader(oocml.open(path, y="y"), 1000, shuffle=True, memory="1MB")
    batches = [(np.asarray(X), y) for each in shards(loader, 3) for X, y in each]
    assert np.array_equal(np.sort(rows_of(batches)), range(N))
    assert all(len(set(labels)) == 10 for _, labels in batches)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(("n", "size"), [(57, 7), (62, 7), (7, 1)])
@pytest.mark.parametrize("saved_by", [0, 1])
def test_a_position_is_restored_at_every_batch(shuffle, n, size, saved_by):
    def make(rank):
        options = {"shuffle": shuffle, "drop_last": size == 1 and not shuffle, "memory": 4000}
        return DataLoader(np.arange(n), size, num_workers=0, **options).shard(rank, 2)

    loader, (second, third) = make(saved_by), (as_lists(make(1).epoch(e)) for e in (1, 2))
    list(loader)
    for n_given, _ in enumerate(loader, 1):
        resumed = make(1)
        resumed.load_state_dict(json.loads(json.dumps(loader.state_dict())))
        assert as_lists(resumed) == (second[n_given:] or third)


def test_a_state_that_does_not_tell_the_position_is_refused():
    def make(seed=0):
        return DataLoader(np.arange(100), 10, shuffle=True, random_state=seed)

    loader = make().shard(0, 2)
    next(iter(loader))
    state = loader.state_dict()
    with pytest.raises(ValueError, match="world_size was 2 and is now 4"):
        make().shard(0, 4).load_state_dict(state)
    with pytest.raises(ValueError, match="world_size was 2 and is now None"):
        make().load_state_dict(state)
    with pytest.raises(ValueError, match="world_size was None and is now 2"):
        loader.load_state_dict(make().state_dict())
    with pytest.raises(ValueError, match=r"that of rank 0 .* rank 1 with random_state=1"):
        make(1).shard(1, 2).load_state_dict(state)
    (own := make(None).shard(0, 2)).load_state_dict(state)
    assert as_lists(own) == as_lists(loader.epoch(0))[1:]


def test_set_epoch_chooses_the_next_epoch_and_keeps_a_restored_position():
    loader = DataLoader(np.arange(100), 10, shuffle=True).shard(1, 2)
    iter(loader)  # as Lightning does
    assert as_lists(loader) == as_lists(loader.epoch(0))
    loader.sampler.set_epoch(5)
    assert next(iter(loader)).tolist() == as_lists(loader.epoch(5))[0]
    state = loader.state_dict()
    loader.set_epoch(5)
    assert as_lists(loader) == as_lists(loader.epoch(5))
    loader.load_state_dict(state)
    loader.set_epoch(5)
    assert as_lists(loader) == as_lists(loader.epoch(5))[1:]


def test_sharding_anew_for_each_epoch_warns():
    loader = DataLoader(np.arange(100), 10, shuffle=True)
    list(loader.shard(0, 2))
    with pytest.warns(UserWarning, match="slice or shard of a loader starts at epoch 0"):
        list(loader.shard(0, 2))


def test_a_pickled_shard_goes_on_with_its_next_epoch():
    loader = DataLoader((X, X[:, 0] > N - 50), 5000, shuffle=True, memory="2MB").shard(0, 2)
    list(loader)
    assert np.array_equal(rows_of(pickle.loads(pickle.dumps(loader))), rows_of(loader))


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda shard: shard[:5], "Slice first"),
        (lambda shard: shard.shard(0, 2), "Shard the loader once"),
        (lambda shard: oocml.cross_validate_ooc(SGDClassifier(), shard), "Pass the loader"),
        (lambda shard: oocml.Incremental(SGDClassifier()).fit(shard), "Pass the loader"),
        (DataLoader, "Pass the loader"),
    ],
)
def test_a_shard_is_only_for_iterating(use, message):
    with pytest.raises(TypeError, match=message):
        use(DataLoader((X, np.arange(N) % 2)).shard(0, 2))


@pytest.mark.parametrize(("rank", "world_size"), [(2, 2), (-1, 2), (0, 0), ("0", 2), (0, 2.0)])
def test_bad_ranks(rank, world_size):
    with pytest.raises(ValueError, match=r"rank|world_size"):
        DataLoader(X).shard(rank, world_size)
