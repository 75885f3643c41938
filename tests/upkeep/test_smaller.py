"""16-bit weights and exports."""

import pickle

import ml_dtypes
import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import OPTIMIZERS, contents, files_in, train_steps

import longtail as lt

HALVES = {"bfloat16": ml_dtypes.bfloat16, "float16": np.float16}


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("start", [1.0, -0.25, 2.0**-20])
def test_steps_far_below_the_precision_add_up(dtype, start):
    spacing = float(np.spacing(HALVES[dtype](abs(start))))
    table = lt.Table(19, lt.Sgd(1), initializer=lt.Constant(start), dtype=dtype)
    ids, step = np.arange(2000), np.sign(start) * spacing / 64
    for _ in range(64):
        table.update(ids, np.full((2000, 19), -step))
    moved = (table.lookup(ids) - start) / (64 * step)
    assert np.array_equal(moved, moved.round())
    # Each weight made a binomial number of moves, apart from those of the other ids and columns.
    assert moved.mean() == pytest.approx(1, abs=0.02) and moved.var() == pytest.approx(63 / 64, abs=0.05)
    assert np.abs(np.corrcoef(moved.T) - np.eye(19)).max() < 0.25
    assert moved.mean(axis=0) == pytest.approx(np.ones(19), abs=0.1)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_every_optimizer_stays_near_float32(dtype, name, tmp_path):
    half, full = (train_steps(lt.Table(7, OPTIMIZERS[name](), dtype=each), 0) for each in (dtype, "float32"))
    ids = np.arange(-30, 30)
    rows = half.lookup(ids)
    assert np.array_equal(rows, rows.astype(HALVES[dtype]).astype(np.float32))
    assert rows == pytest.approx(full.lookup(ids), abs=12 * float(ml_dtypes.finfo(HALVES[dtype]).eps) / 4)
    assert np.array_equal(half.lookup_pooled(ids, [0, 2, 60])[0], rows[0] + rows[1])
    half.save(tmp_path)
    assert contents(train_steps(lt.Table.load(tmp_path), 1)) == contents(train_steps(half, 1))


def test_the_raw_op_steps_16_bit_rows():
    half, full = (lt.Table(5, lt.GroupFtrl(), dtype=each) for each in ("float16", "float32"))
    for table in (half, full) * 2:
        lt.ops.kv_sparse_apply_ftrl(table, np.ones((3, 5)), [1, 2, 1], lr=0.1, l1=0.1, l2=0, lr_power=-0.5)
    assert half.lookup([1, 2]) == pytest.approx(full.lookup([1, 2]), abs=1e-3)
    assert half.slots([1, 2])["linear"] == pytest.approx(full.slots([1, 2])["linear"], abs=1e-2)


@pytest.mark.parametrize("dtype", HALVES)
def test_assigned_rows_round_to_the_nearest_and_take_half_the_room(dtype, tmp_path):
    rows, sizes = np.random.default_rng(0).normal(size=(2000, 64)).astype(np.float32), []
    for each in ("float32", HALVES[dtype]):
        table = lt.Table(64, lt.Sgd(), dtype=each)
        table.assign(np.arange(2000), rows)
        table.save(tmp_path)
        sizes.append((table.nbytes, sum(map(len, files_in(tmp_path).values()))))
    assert np.array_equal(table.lookup(np.arange(2000)), rows.astype(HALVES[dtype]).astype(np.float32))
    assert (np.divide(sizes[1], sizes[0]) < 0.6).all()


def test_float16_never_becomes_infinite():
    table = lt.Table(2, lt.Sgd(1), dtype="float16")
    with pytest.raises(ValueError, match="fit float16"):
        table.assign([1], [[1e5, 0]])
    table.update([1], [[1e9, -1e9]])
    assert table.lookup(1).tolist() == [-65504, 65504]


@pytest.mark.parametrize(
    "settings",
    [{}, {"initializer": lt.Zeros()}, {"admission": lt.CountFilter(2)}, {"dtype": "bfloat16"}, {"memory": 0}],
    ids=str,
)
@pytest.mark.parametrize("size", [0, 3, 50_000])
def test_an_export_reads_exactly_as_its_source(tmp_path, settings, size):
    spill_dir = tmp_path / "spill" if "memory" in settings else None
    table = lt.Table(5, lt.GroupFtrl(l1=3.5), spill_dir=spill_dir, **settings)
    train_steps(table, 0, size=size, vocabulary=2 * size + 2)
    table.export(tmp_path / "export")
    ids, stored = np.append(np.arange(-size - 50, size + 50), [2**63 - 1, -(2**63)]), table.ids()
    kept = stored[table.lookup(stored).any(axis=1)]
    assert size < 50_000 or 0.1 < len(kept) / len(stored) < 0.9
    exported, bags = lt.Table.load(tmp_path / "export"), (ids, [0, 7, 7, len(ids)])
    for each in (exported, pickle.loads(pickle.dumps(exported))):
        assert np.array_equal(each.lookup(ids), table.lookup(ids))
        assert np.array_equal(each.lookup_pooled(*bags), table.lookup_pooled(*bags))
        assert np.array_equal(each.ids(), kept) and np.array_equal(ids[each.contains(ids)], kept)


def test_ids_that_share_a_bucket_are_found(tmp_path):
    ids = np.arange(5000, dtype=np.uint64) * np.uint64(pow(0x9E3779B97F4A7C15, -1, 2**64))
    table = lt.Table(1, initializer=lt.Zeros())
    table.assign(ids[::2], np.arange(1, 2501)[:, None])
    table.export(tmp_path)
    assert np.array_equal(lt.Table.load(tmp_path).lookup(ids), table.lookup(ids))


@pytest.mark.parametrize("dim", [1, 2, 3, 16, 37])
def test_int8_is_within_half_a_step_of_each_row(tmp_path, dim):
    rng, table, ids = np.random.default_rng(0), lt.Table(dim), np.arange(3000)
    table.assign(
        ids, rng.normal(size=(3000, dim)) * 10.0 ** rng.integers(-8, 8, (3000, 1)) * (ids > 5)[:, None]
    )
    table.export(tmp_path, int8=True)
    exported, rows = lt.Table.load(tmp_path), table.lookup(ids)
    assert (np.abs(exported.lookup(ids) - rows) <= np.abs(rows).max(axis=1, keepdims=True) / 253.9).all()
    assert exported.nbytes <= 3000 * (8 + min(dim + 4, 2 * dim + 1))


def test_an_export_is_mapped_read_only_and_replaces_no_checkpoint(tmp_path):
    table = train_steps(lt.Table(4), 0)
    table.export(tmp_path / "export")
    exported = lt.Table.load(tmp_path / "export")
    with open("/proc/self/maps") as maps:
        assert str(tmp_path / "export") in maps.read()
    calls = {
        "update": ([1], np.ones((1, 4))),
        "assign": ([1], np.ones((1, 4))),
        "remove": ([1],),
        "slots": ([1],),
        "evict": (),
        "save": (tmp_path / "other",),
    }
    for name, arguments in calls.items():
        with pytest.raises(lt.LongtailError, match="read-only"):
            getattr(exported, name)(*arguments)
    table.save(tmp_path / "saved")
    for write, name in ((table.export, "saved"), (table.save, "export")):
        with pytest.raises(lt.CheckpointError, match="would replace"):
            write(tmp_path / name)
    old = exported.lookup([1, 2])
    train_steps(table, 1).export(tmp_path / "export")
    assert np.array_equal(exported.lookup([1, 2]), old)
    assert exported.refresh(tmp_path / "export") and not exported.refresh(tmp_path / "export")
    assert np.array_equal(exported.lookup([1, 2]), table.lookup([1, 2]))


@pytest.mark.parametrize("size", [0, 100])
def test_vectors_as_parquet(tmp_path, size):
    table = train_steps(lt.Table(3, dtype="float16"), 0, size=size)
    table.to_parquet(tmp_path / "vectors.parquet")
    ids = table.ids()
    expected = {"id": ids.tolist(), "vector": table.lookup(ids).tolist()}
    assert pq.read_table(tmp_path / "vectors.parquet").to_pydict() == expected
