"""Any mix of calls, on each tier and under each policy, beside a table made of dicts."""

import pickle
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from helpers import contents
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

import longtail as lt

from .plain import LR, Plain

DIM = 3
IDS = [0, -1, 2**63 - 1, -(2**63), *range(1, 300)]
SEEDS = st.integers(0, 2**32)
POLICIES = {
    "none": (None, []),
    "count": (lt.CountFilter(3), []),
    "count and expiry": (lt.CountFilter(3), [lt.Expiry(4)]),
    "bloom and expiry": (lt.BloomFilter(4, ids=100_000), [lt.Expiry(4)]),
    "small weight": (None, [lt.SmallWeight(0.3)]),
    "lru": (None, [lt.LruCap(45)]),
    "lfu": (None, [lt.LfuCap(45)]),
    "all": (lt.CountFilter(2), [lt.Expiry(6), lt.SmallWeight(0.1), lt.LfuCap(40)]),
}
TIERS = {"memory": None, "both": 4000, "disk": 0}
HALVES = {"bfloat16": ml_dtypes.bfloat16, "float16": np.float16}


def some_ids(rng):
    """Mostly the same few, so that they reach their counts, and now and then enough to grow an index."""
    count = rng.choice([0, 1, 12, 40, 300], p=[0.05, 0.15, 0.4, 0.3, 0.1])
    return [IDS[i] for i in (len(IDS) * rng.random(count) ** 3).astype(int)]


def machine(root, policies, memory, dtype):
    class Machine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.folder = Path(tempfile.mkdtemp(dir=root))
            self.place = {} if memory is None else {"memory": memory, "spill_dir": root / "spill"}
            admission, eviction = policies
            self.table = lt.Table(
                DIM, lt.Adagrad(float(LR)), admission=admission, eviction=eviction, dtype=dtype, **self.place
            )
            initial = dict(zip(IDS, lt.Table(DIM, dtype=dtype).lookup(IDS), strict=True))
            self.plain, self.followers = Plain(initial, *policies), {}

        @rule(seed=SEEDS, steps=st.integers(1, 3))
        def update(self, seed, steps):
            rng = np.random.default_rng(seed)
            for _ in range(steps):
                ids = some_ids(rng)
                grads = rng.integers(-2, 3, (len(ids), DIM)).astype(np.float32)  # Their sums are exact.
                self.table.update(ids, grads)
                self.plain.update(ids, grads)
                for key in set(ids) & self.plain.rows.keys() if dtype in HALVES else ():
                    (exact, accumulator), stored = self.plain.rows[key], self.table.lookup(key)
                    spacing = np.abs(np.spacing(stored.astype(HALVES[dtype])).astype(np.float32))
                    assert (np.abs(stored - exact) <= 2 * spacing).all()
                    self.plain.rows[key] = stored, accumulator

        @rule(seed=SEEDS)
        def assign(self, seed):
            ids = some_ids(rng := np.random.default_rng(seed))[:60]
            rows = (rng.integers(-8, 9, (len(ids), DIM)) / 8).astype(np.float32)
            self.table.assign(ids, rows)
            self.plain.assign(ids, rows)

        @rule(seed=SEEDS)
        def remove(self, seed):
            ids = some_ids(np.random.default_rng(seed))[:20]
            assert self.table.remove(ids) == self.plain.remove(ids)

        @rule()
        def evict(self):
            assert self.table.evict() == self.plain.evict()

        @rule(name=st.sampled_from("aab"), goes_on_from_it=st.booleans())
        def save_delta(self, name, goes_on_from_it):
            self.save(name, goes_on_from_it, incremental=True)

        @rule(name=st.sampled_from("ab"), goes_on_from_it=st.booleans())
        def save(self, name, goes_on_from_it, incremental=False):
            folder = self.folder / name
            self.table.save(folder, incremental=incremental)
            loaded = lt.Table.load(folder, **self.place)
            if name not in self.followers:
                self.followers[name] = lt.Table.load(folder, **self.place)
            self.followers[name].refresh(folder)
            copies = loaded, self.followers[name], pickle.loads(pickle.dumps(self.table))
            assert list(map(contents, copies)) == [contents(self.table)] * 3
            if goes_on_from_it:  # That one knows only its own folder.
                self.table, self.folder = loaded, Path(tempfile.mkdtemp(dir=root))
                folder.rename(self.folder / name)

        @invariant()
        def agrees(self):
            table, plain = self.table, self.plain
            assert (table.ids().tolist(), table.step) == (sorted(plain.rows), plain.step)
            assert (len(table), table.waiting) == (len(plain.rows), len(plain.waiting))
            assert np.array_equal(table.lookup(IDS), [plain.lookup(key) for key in IDS])
            stored = list(plain.rows)
            assert table.slots(stored)["accumulator"].tolist() == [plain.rows[k][1].tolist() for k in stored]
            if table.describe()["counting"]:
                assert table.counts(IDS).tolist() == [plain.counts.get(key, 0) for key in IDS]
                ages = [plain.step - plain.updated.get(key, plain.step + 1) for key in IDS]
                assert table.ages(IDS).tolist() == ages

    return Machine


@pytest.mark.parametrize("tier", TIERS)
@pytest.mark.parametrize(
    ("policy", "dtype"), [*((name, "float32") for name in POLICIES), ("all", "bfloat16"), ("none", "float16")]
)
def test_a_table_does_what_dicts_do(tmp_path, monkeypatch, policy, dtype, tier):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    memory = TIERS[tier]
    if memory is not None:  # A Bloom filter is always in memory.
        bloom = lt.Table(1, admission=POLICIES[policy][0]).store.bloom
        memory += bloom.nbytes if bloom else 0
    made = machine(tmp_path, POLICIES[policy], memory, dtype)
    run_state_machine_as_test(made, settings=settings(max_examples=8, stateful_step_count=40))
