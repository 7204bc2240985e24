import json
import re
import tracemalloc
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import oocml
from oocml import DataLoader
from oocml.loading.permutation import permute
from oocml.sources.buffers import empty_buffer, reusing_buffers
from oocml.sources.spec import departure, spec_of
from tests.containers import IDS, TABLE, N, all_ids, fields, id_of, ids
from tests.doubles import Recording


def test_batches_in_order(container):
    loader = DataLoader(container, 10, memory="60kB")
    batches = list(loader)
    assert [len(ids(batch)) for batch in batches] == [10] * 10 + [3]
    assert all_ids(batches) == IDS.tolist()
    assert all(departure(loader.spec, spec_of(batch)) is None for batch in batches)


@pytest.mark.slow
def test_order_never_depends_on_workers(container):
    orders = [
        all_ids(DataLoader(container, 4, shuffle=True, num_workers=workers, memory="20kB"))
        for workers in (0, 1, 3)
    ]
    assert orders[0] == orders[1] == orders[2] != IDS.tolist()
    assert sorted(orders[0]) == IDS.tolist()


def test_subloaders(container):
    loader = DataLoader(container, 2, memory="1MB", num_workers=2)
    part = loader[10:][[5, 0, 5]]
    assert isinstance(part, oocml.SubLoader)
    assert (part.memory, part.num_workers, part.spec) == ("1MB", 2, loader.spec)
    assert [ids(batch) for batch in part] == [[15, 10], [15]]
    assert (len(part), part.n_obs, part.shape[0]) == (2, 3, 3)
    assert all_ids(loader[-1]) == [N - 1]
    assert list(loader[:0]) == []


def test_single_observations_and_collate_fn(container):
    assert [id_of(each) for each in DataLoader(container, None)] == IDS.tolist()
    collated = DataLoader(container, 50, collate_fn=lambda items: list(map(id_of, items)))
    assert list(collated) == [IDS[:50].tolist(), IDS[50:100].tolist(), [100, 101, 102]]


@given(
    power=st.integers(0, 13),
    offset=st.sampled_from([-1, 0, 1]),
    chunk=st.sampled_from([None, 3, 16, 1000]),
    rows=st.sampled_from([slice(None), slice(None, None, -1), slice(5, None, 3), "permuted"]),
    seed=st.integers(0, 99),
)
def test_the_shuffle_is_a_permutation(power, offset, chunk, rows, seed):
    numbers = np.arange(2**power + offset)
    if rows == "permuted":
        rows = np.random.default_rng(seed).integers(max(1, len(numbers)), size=len(numbers))
    loader = DataLoader(
        Recording(numbers, chunk), 37, shuffle=True, random_state=seed, memory=12_000
    )
    batches = list(loader[rows])
    assert sorted(n for batch in batches for n in batch) == sorted(numbers[rows])
    assert all(len(batch) == 37 for batch in batches[:-1])


@pytest.mark.parametrize("n", [1, 2, 3, 15, 16, 17, 255, 257])
def test_keyed_permutations(n):
    table = np.array([permute(place, n, np.arange(40, dtype=np.uint64)) for place in range(n)])
    assert (np.sort(table, axis=0) == np.arange(n)[:, None]).all()
    assert len({tuple(column) for column in table.T}) >= min(n, 30)


def test_every_buffer_holds_every_part_of_a_sorted_file():
    tenths = np.repeat(np.arange(10), 20_000)
    for batch in DataLoader(tenths, 2000, shuffle=True, memory="2MB", drop_last=True):
        assert np.bincount(batch, minlength=10).min() > 130


def test_a_permuted_view_is_read_in_as_few_calls_as_a_sorted_one():
    X = Recording(np.zeros((20_000, 32)), chunks=4)
    loader = DataLoader(X, shuffle=True, memory="3MB")
    list(loader)
    plain, X.reads = X.reads, []
    list(loader[np.random.default_rng(0).permutation(20_000)])
    assert X.reads == plain


def test_epochs():
    loader = DataLoader(IDS, 10, shuffle=True, random_state=3)
    second = all_ids(loader.epoch(1))
    first = all_ids(loader)
    assert first == all_ids(loader.epoch(0)) != second == all_ids(loader)
    assert second != all_ids(DataLoader(IDS, 10, shuffle=True, random_state=4))
    next(iter(loader))
    assert all_ids(loader) == all_ids(loader.epoch(3))


def test_one_dimensional_labels_keep_shape_and_dtype():
    _, y = next(iter(DataLoader((TABLE, IDS.astype("i2")), 8)))
    assert (y.shape, y.dtype) == ((8,), np.int16)


@pytest.mark.parametrize(
    ("n", "batch_size", "drop_last", "count"),
    [
        (2, 100, False, 1),
        (2, 100, True, 0),
        (10_000, 16, False, 625),
        (10_000, 16, True, 625),
        (10_001, 16, False, 626),
        (10_001, 16, True, 625),
        (1000, None, False, 1000),
        (1000, None, True, 1000),
    ],
)
@pytest.mark.parametrize("collate_fn", [None, np.array])
def test_len_counts_the_batches_given(n, batch_size, drop_last, count, collate_fn):
    loader = DataLoader(
        np.ones(n), batch_size, drop_last=drop_last, collate_fn=collate_fn, memory=10**5
    )
    batches = list(loader)
    assert len(loader) == len(batches) == count
    assert all(np.size(batch) for batch in batches)


def test_ready_made_chunks_pass_through():
    chunks = [np.ones((size, 2)) for size in (3, 1, 4)]
    assert all(a is b for a, b in zip(DataLoader(chunks, None), chunks, strict=True))


@pytest.mark.filterwarnings("ignore:Sparse CSR tensor")
def test_sparse_rows_stay_sparse():
    torch = pytest.importorskip("torch")
    tensor = torch.tensor(TABLE)
    data = (
        sparse.csc_array(TABLE),
        tensor.to_sparse(),
        tensor.to_sparse_csr(),
        list(tensor.to_sparse()),
        list(sparse.csr_array(TABLE)),
    )
    batches = list(DataLoader(data, 7, shuffle=True, memory="40kB"))
    assert sorted(all_ids(batches)) == IDS.tolist()
    for batch in batches:
        assert all(sparse.issparse(f) or f.layout != torch.strided for f in fields(batch))


def test_collate_fn():
    torch = pytest.importorskip("torch")
    assert list(DataLoader(list("abcd"), 2, collate_fn="".join)) == ["ab", "cd"]
    ragged = [{"X": torch.ones(n, 2), "ids": [7] * (n - 1), "y": n} for n in (1, 3)]
    (batch,) = DataLoader(ragged, collate_fn=partial(oocml.pad_collate, value=-1))
    assert batch["X"][:, :, 0].tolist() == [[1, -1, -1], [1, 1, 1]]
    assert (batch["ids"].tolist(), batch["ids"].dtype) == ([[-1, -1], [7, 7]], np.int64)
    assert batch["y"].tolist() == [1, 3]


def test_changing_a_batch_does_not_change_the_data():
    data = np.arange(10)
    for batch in DataLoader(data, 5):
        batch[:] = 0
    assert data.tolist() == list(range(10))


@pytest.mark.slow
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("drop_last", [False, True])
def test_a_position_is_restored_at_every_batch(shuffle, drop_last):
    def make(seed=5):
        return DataLoader(
            IDS, 7, shuffle=shuffle, drop_last=drop_last, memory=4000, random_state=seed
        )

    loader = make()
    list(loader)
    second, third = all_ids(loader.epoch(1)), all_ids(loader.epoch(2))
    seen = []
    for batch in loader:
        seen += ids(batch)
        resumed = make(seed=None)
        resumed.load_state_dict(json.loads(json.dumps(loader.state_dict())))
        if seen != second:  # after the last batch, the next epoch is all that is left
            assert seen + all_ids(resumed) == second
        assert all_ids(resumed) == third
    resumed.load_state_dict(loader.state_dict())
    assert all_ids(resumed) == third


def test_a_restored_position_rereads_nothing_and_is_checked():
    X = Recording(IDS)
    loader = DataLoader(X, 10, num_workers=0)
    state = {**loader.state_dict(), "batch": 9}
    loader.load_state_dict(state)
    assert all_ids(loader) == IDS[90:].tolist()
    assert X.rows_read == 13
    with pytest.raises(ValueError, match="batch_size was 10 and is now 5"):
        DataLoader(X, 5).load_state_dict(state)
    with pytest.raises(ValueError, match="version 3"):
        loader.load_state_dict({**state, "version": 3})


@pytest.mark.parametrize("workers", [0, 1, 4])
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.slow
def test_memory_is_bounded(workers, shuffle):
    X = Recording(np.broadcast_to(np.ones(50), (100_000, 50)))
    loader = DataLoader(X, shuffle=shuffle, memory="4MB", num_workers=workers)
    tracemalloc.start()
    for _ in loader:
        X.reads.clear()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4e6


def test_a_batch_that_cannot_fit_is_refused_with_one_that_can():
    X = np.zeros((1000, 100))
    with pytest.raises(ValueError, match="cannot hold a batch of 500 rows") as refusal:
        DataLoader(X, 500, memory="100kB")
    fits = int(re.search(r"batch_size=(\d+)", str(refusal.value))[1])
    assert sum(map(len, DataLoader(X, fits, memory="100kB"))) == 1000
    with pytest.raises(ValueError, match="raise memory to") as refusal:
        DataLoader(X, memory=100)
    assert len(DataLoader(X, memory=re.search(r"to (.*B)\.", str(refusal.value))[1])) == 1000


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 0},
        {"batch_size": 2.5},
        {"memory": "lots"},
        {"num_workers": -1},
        {"shuffle": "yes"},
        {"worker_kind": "fibre"},
    ],
)
def test_bad_options(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        DataLoader(IDS, **options)


def test_slicing_a_shuffled_loader_anew_for_each_epoch_warns(recwarn):
    loader = DataLoader(IDS, 4, shuffle=True)
    once = loader[:8]
    assert all_ids(once) != all_ids(once)
    assert all_ids(loader[:8].epoch(1)) != all_ids(loader[8:16])
    assert all_ids(loader[[3, 1, 2]]) != all_ids(loader[8:][:8][::2])
    assert not recwarn
    for key in (slice(8), [3, 1, 2]):
        with pytest.warns(UserWarning, match=r"Slice once.*\.epoch\(e\)"):
            all_ids(loader[key])


def test_a_buffer_is_reused_only_when_no_view_of_it_is_left():
    read = reusing_buffers(lambda rows: empty_buffer((len(rows), 1 << 20), np.dtype(float)))
    first = read([0])
    address, view = first.ctypes.data, first[0, 5:].view(np.int64)[::2]
    del first
    second = read([0])
    assert second.ctypes.data != address
    del view
    assert read([0]).ctypes.data == address


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64])
@pytest.mark.parametrize("value", [0, -1, 0.5, 300])
def test_padding_keeps_its_value_in_any_type(dtype, value):
    padded = oocml.pad_collate([np.ones(2, dtype), np.ones(1, dtype)], value=value)
    assert padded.tolist() == [[1, 1], [1, value]]
    assert value or padded.dtype == dtype
