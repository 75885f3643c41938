"""A table on the GPU beside one on the CPU."""

import contextlib
import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from helpers import OPTIMIZERS, contents, train_steps

import longtail as lt
from longtail import ops

from .conftest import HAS_GPU, needs_stand_ins
from .pretending import watch

pytestmark = pytest.mark.usefixtures("gpu")
IDS = np.array([0, -1, 2**63 - 1, -(2**63), 7, 7, 12])


def twins(dim, optimizer=lt.Adagrad, **options):
    return [lt.Table(dim, optimizer(), device=device, **options) for device in ("cpu", "cuda")]


def assert_close(cpu, gpu, tolerance=1e-4):
    ids = cpu.ids()
    assert (gpu.ids().tolist(), gpu.describe()) == (ids.tolist(), cpu.describe())
    np.testing.assert_allclose(
        gpu.read_records(ids), cpu.read_records(ids), rtol=tolerance, atol=tolerance / 10
    )
    assert contents(gpu)[4] == contents(cpu)[4]  # Counts, ages and the filter.


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_initial_rows_have_the_same_bits(dtype):
    cpu, gpu = twins(19, lt.Ftrl, dtype=dtype, seed=2**64 - 5, initializer=lt.Normal(0.1, 3))
    for ids in (IDS, np.arange(5000) * 0x9E3779B97F4A7C1):
        assert gpu.read_records(ids).tobytes() == cpu.read_records(ids).tobytes()


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_steps_on_frequent_ids_match(name):
    tables, rng = twins(20, OPTIMIZERS[name], counting=True), np.random.default_rng(0)
    for _ in range(4):
        ids, grads = rng.zipf(1.2, 3000), rng.integers(-8, 9, (3000, 20)) / 64  # Their sums are exact.
        for table in tables:
            table.update(ids, grads)
    assert_close(*tables)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("count", [4, 500])
def test_16_bit_weights_round_by_the_same_chance(dtype, count):
    tables = twins(5, lambda: lt.Sgd(0.125), dtype=dtype)
    for table in tables:
        for step in range(5):
            table.update(np.arange(count), np.random.default_rng(step).normal(size=(count, 5)) / 100)
    assert contents(tables[1]) == contents(tables[0])


def test_a_crowded_bloom_filter_makes_the_same_errors_and_fades_alike():
    policies = {
        "admission": lt.BloomFilter(3, ids=200, error_rate=0.3),
        "eviction": [lt.Expiry(3), lt.LfuCap(150)],
    }
    tables = twins(2, **policies)
    for table in tables:
        for seed in range(6):
            train_steps(table, seed, steps=2, size=300, vocabulary=3000).evict()
    assert 0 < len(tables[0]) <= 150
    assert_close(*tables)


@pytest.mark.parametrize("options", [{"sum_duplicates": True}, {"multiply_linear_by_lr": False}, {}])
def test_the_raw_ftrl_op_matches(options):
    cpu, gpu = twins(3, lt.GroupFtrl, admission=lt.CountFilter(2))
    rng = np.random.default_rng(0)
    for _ in range(3):
        ids, grads = rng.integers(0, 30, 40), rng.normal(size=(40, 3)).astype(np.float32)
        ops.kv_sparse_apply_ftrl(cpu, grads, ids, 0.3, 0.2, 0.1, **options)
        ops.kv_sparse_apply_ftrl(
            gpu, *(torch.tensor(x).cuda() for x in (grads, ids)), 0.3, 0.2, 0.1, **options
        )
    assert_close(cpu, gpu)


def test_the_lookup_ops_take_tensors_beside_a_table():
    cpu, gpu = (train_steps(table, 0) for table in twins(3))
    sparse = np.array([[2, 0], [0, 0], [2, 1]]), np.array([-1, 5, 2**63 - 1]), (4, 2), np.array([1, 2, 0.5])
    tensors = [each if isinstance(each, tuple) else torch.tensor(each).cuda() for each in sparse]
    options, grad = {"default_id": 2**64 - 3, "max_norm": 0.1}, np.ones((4, 3), np.float32)
    found = ops.safe_embedding_lookup_sparse(gpu, *tensors, **options)
    assert found.is_cuda
    np.testing.assert_allclose(
        found.cpu(), ops.safe_embedding_lookup_sparse(cpu, *sparse, **options), atol=1e-6
    )
    cpu.update(*ops.safe_embedding_lookup_sparse_grad(cpu, *sparse, grad=grad, **options)[:2])
    gpu.update(*ops.safe_embedding_lookup_sparse_grad(gpu, *tensors, grad=grad, **options)[:2])
    assert_close(cpu, gpu)


@pytest.fixture(params=["torch", "cupy", "jax"])
def library(request):
    """How to make its array on the GPU, its type, and how to read one."""
    if request.param == "torch":
        return lambda array: torch.tensor(array).cuda(), torch.Tensor, lambda array: array.cpu().numpy()
    if request.param == "jax":
        request.getfixturevalue("jax_on_gpu")
        return jnp.asarray, jax.Array, np.asarray
    cupy = request.getfixturevalue("cupy")
    return cupy.asarray, cupy.ndarray, lambda array: array.get()


def test_each_library_gets_its_own_arrays_back(library, gpu, monkeypatch):
    put, kind, get = library
    cpu, table = twins(4, counting=True)
    ids, offsets = np.array([3, -1, 3, 9], np.int32), np.array([0, 3, 3, 4], np.int32)
    rows, weights = np.arange(16, dtype=np.float32).reshape(4, 4), np.array([1, 2, 3, 4], np.float32)
    uploads, upload = [], gpu.upload
    monkeypatch.setattr(gpu, "upload", lambda array: uploads.append(array.shape) or upload(array))
    results = []
    for own, move in ((cpu, np.array), (table, put)):
        bags, options = (move(ids), move(offsets)), {"weights": move(weights), "combiner": "sqrtn"}
        own.assign(move(ids), move(rows), {"accumulator": move(rows + 1)})
        own.update(move(ids), move(rows))
        own.update_pooled(*bags, move(rows[:3]), **options)
        assert own.remove(move(ids[3:])) == 1
        reads = (
            own.lookup,
            own.contains,
            own.counts,
            own.ages,
            lambda ids, own=own: own.slots(ids)["accumulator"],
        )
        pooled = (
            own.lookup_pooled(*bags, **options),
            own.pooled_weight_grads(*bags, move(rows[:3]), **options),
        )
        results.append([*(read(move(ids.reshape(2, 2))) for read in reads), *pooled])
    assert set(uploads) == {(5,), (2, 8), (1,)}  # A rule, the initial slots, and the id to remove.
    for expected, found in zip(*results, strict=True):
        assert isinstance(found, kind)
        np.testing.assert_allclose(get(found), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda t, put: t.lookup(put([1.0])), TypeError, "integer ids"),
        (lambda t, put: t.lookup(put([True])), TypeError, "integer ids"),
        (lambda t, put: t.update(put([1, 99]), put([[1.0, 1.0]])), ValueError, r"\(2, 2\).*\(1, 2\)"),
        (lambda t, put: t.update(put([1, 99]), put([[1, 1], [1, np.nan]])), ValueError, "finite"),
        (lambda t, put: t.assign(put([99]), put([[1, -np.inf]])), ValueError, "finite"),
        (lambda t, put: t.assign([99], [[1, 1]], {"accumulator": put([[1, -1.0]])}), ValueError, "negative"),
        (lambda t, put: t.lookup_pooled(put([1, 99]), put([0, 3])), ValueError, "offsets"),
        (lambda t, put: t.lookup_pooled(put([1, 99]), put([0, 2, 1, 2])), ValueError, "offsets"),
        (lambda t, put: t.lookup_pooled(put([1]), put([0.0, 1.0])), TypeError, "offsets"),
        (lambda t, put: t.lookup_pooled(put([1]), [0, 1], weights=put([np.nan])), ValueError, "weights"),
        (lambda t, put: t.to("gpu"), ValueError, "cuda:N"),
        (lambda t, put: lt.Table(2, device="cuda", memory=1, spill_dir="."), ValueError, "spill"),
    ],
)
def test_a_refused_call_on_tensors_changes_nothing(call, error, words):
    table = train_steps(lt.Table(2, device="cuda"), seed=0)
    before = contents(table)
    with pytest.raises(error, match=words):
        call(table, lambda values: torch.tensor(values).cuda())
    assert contents(table) == before


def test_any_view_and_dtype_of_tensor_will_do():
    cpu, gpu = twins(3)
    ids, grads = (
        torch.tensor(np.array([[2**64 - 1, 5], [1, 200]], np.uint64)),
        torch.arange(12.0).view(3, 2, 2),
    )
    cpu.update(ids.T.numpy(), grads.permute(1, 2, 0).numpy())
    gpu.update(ids.cuda().T, grads.cuda().bfloat16().permute(1, 2, 0))
    assert_close(cpu, gpu)


@pytest.mark.parametrize("devices", [("cuda", "cpu"), ("cpu", "cuda")])
def test_checkpoints_and_deltas_move_between_devices(tmp_path, devices):
    options = {"admission": lt.BloomFilter(2, ids=500), "eviction": lt.Expiry(4), "dtype": "bfloat16"}
    table = train_steps(lt.Table(5, lt.Adam(), device=devices[0], **options), 0, size=3000, vocabulary=2000)
    table.save(tmp_path / "t")
    follower = lt.Table.load(tmp_path / "t", device=devices[1])
    assert contents(follower) == contents(table)
    train_steps(table, 1, steps=1).remove([0, 1, 2])
    table.save(tmp_path / "t", incremental=True)
    store = follower.store
    assert follower.refresh(tmp_path / "t") and follower.store is store  # By the delta alone.
    assert contents(follower) == contents(table) and follower.device.startswith(devices[1])


def test_moving_and_copying_keep_all_state(tmp_path):
    table = train_steps(lt.Table(3, lt.Ftrl(), admission=lt.CountFilter(5)), 0)
    before, optimizer = contents(table), table.optimizer
    assert table.to("cuda") is table and table.device == "cuda:0" and table.optimizer is optimizer
    copies = copy.deepcopy(table), pickle.loads(pickle.dumps(table))
    assert [each.device for each in copies] == ["cuda:0", "cpu"]
    table.export(tmp_path)
    assert np.array_equal(lt.Table.load(tmp_path).lookup(IDS), table.lookup(IDS))
    with pytest.raises(lt.CheckpointError, match="export is read on the CPU"):
        lt.Table.load(tmp_path, device="cuda")
    table.eviction = lt.LruCap(1000)
    table.eviction = None
    assert table.device == "cuda:0"
    assert [contents(each) for each in (*copies, table.to("cpu"))] == [before] * 3


def test_removed_records_are_reused():
    table, sizes = lt.Table(64, device="cuda"), []
    for turn in range(30):
        table.remove(table.ids())
        table.update(np.arange(1000) + 1000 * turn, np.ones((1000, 64)))
        sizes.append((table.nbytes, sum(map(len, table.store._records._slabs))))
    assert set(sizes) == {sizes[0]}


def test_threads_share_a_table():
    table = lt.Table(2, lt.Sgd(1.0), initializer=lt.Zeros(), device="cuda")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda turn: table.update([0, turn + 1], np.ones((2, 2))), range(40)))
    assert table.lookup(np.arange(41))[:, 0].tolist() == [-40] + [-1] * 40


def test_a_table_that_grew_in_inference_mode_works_outside_it():
    with torch.inference_mode():
        table = train_steps(lt.Table(2, admission=lt.BloomFilter(2, ids=50), device="cuda"), 0, size=200)
    assert train_steps(table, 1, vocabulary=300).remove([0, 1]) == 2


@contextlib.contextmanager
def failing_after(allocations):
    watch.allocations_left = allocations
    try:
        yield
    except lt.OutOfGpuMemory as error:
        assert "cuda:0 is out of memory" in str(error)
    finally:
        watch.allocations_left = None


CALLS = {
    "update": lambda table: table.update(np.arange(400) // 2, np.ones((400, 64))),
    "pooled": lambda table: table.update_pooled(np.arange(400) // 2, [0, 400], np.ones((1, 64))),
    "assign": lambda table: table.assign(np.arange(200), np.ones((200, 64))),
    "remove": lambda table: table.remove(np.arange(20)),
    "raw": lambda table: ops.kv_sparse_apply_ftrl(table, np.ones((400, 64)), np.arange(400) // 2, 0.1),
    "move": lambda table: table.to("cpu"),
}


@needs_stand_ins
@pytest.mark.parametrize("name", CALLS)
def test_whichever_allocation_fails_the_table_is_intact(name, monkeypatch):
    def new():
        return train_steps(
            lt.Table(64, lt.GroupFtrl(), admission=lt.BloomFilter(2, ids=900), device="cuda"), 0
        )

    table, undisturbed = new(), new()
    before = contents(table)
    for allowed in range(200):
        with failing_after(allowed):
            CALLS[name](table)
            break
        assert contents(table) == before
    CALLS[name](undisturbed)
    assert allowed > 5 and contents(table) == contents(undisturbed)


@pytest.mark.skipif(not HAS_GPU, reason="it needs a real GPU's allocator")
def test_filling_the_allowed_memory_leaves_the_table_intact():
    table, count = lt.Table(1024, lt.Sgd(1.0), initializer=lt.Zeros(), device="cuda"), 4096
    grads, total = torch.ones(count, 1024, device="cuda"), torch.cuda.mem_get_info()[1]
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 2**29) / total)
    try:
        with pytest.raises(lt.OutOfGpuMemory):
            for step in range(100):
                table.update(torch.arange(count, device="cuda") + step * count, grads)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert len(table) == table.step * count > 2**16 and (table.lookup(table.ids()) == -1).all()


@pytest.mark.skipif(not HAS_GPU, reason="it needs real streams")
def test_calls_are_on_the_caller_s_stream_and_keep_their_order():
    table = lt.Table(8, lt.Sgd(1.0), initializer=lt.Zeros(), device="cuda")
    for turn, stream in enumerate([torch.cuda.Stream(), torch.cuda.Stream()] * 3):
        with torch.cuda.stream(stream):
            ids = torch.zeros(100_000, dtype=torch.int64, device="cuda")
            torch.cuda._sleep(20_000_000)  # On any other stream, the lookup would see the zeros.
            rows = table.lookup(ids.add_(torch.arange(1, 100_001, device="cuda")))
            assert (rows == -turn).all()
            table.update(ids, torch.ones_like(rows))


@needs_stand_ins
def test_cupy_s_stream_is_used_and_a_lookup_does_not_wait(gpu, cupy):
    table, ids = lt.Table(2, device="cuda"), cupy.asarray(IDS)
    before = watch.syncs
    table.lookup(ids)
    assert (gpu.streams, watch.syncs) == ([1234], before)
