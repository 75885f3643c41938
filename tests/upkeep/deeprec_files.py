"""A program that writes checkpoints in DeepRec's documented layout with TensorFlow, and imports them."""

import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import longtail as lt
from longtail.cli import main

DIM, STEP = 4, 500
rng = np.random.default_rng(0)
KEYS, WAITING = np.split(rng.permutation(10**6)[:260], [200])
VALUES, FIRST, SECOND = rng.normal(size=(3, 200, DIM)).astype(np.float32)
FREQS, VERSIONS = rng.integers(3, 99, 200), rng.integers(-1, STEP, 200)
VERSIONS[0] = -1


def nine_tensors(name, chosen, values, waiting, tracked, key_type):
    chosen = rng.permutation(chosen)
    chosen = chosen[np.argsort(KEYS[chosen] % 1000, kind="stable")]
    waiting = waiting[np.argsort(waiting % 1000)]
    keep = slice(None if tracked else 0)
    tensors = {
        "keys": KEYS[chosen].astype(key_type),
        "values": values[chosen],
        "freqs": FREQS[chosen][keep],
        "versions": VERSIONS[chosen][keep],
        "keys_filtered": waiting.astype(key_type)[keep],
        "freqs_filtered": (1 + waiting % 2)[keep],
        "versions_filtered": np.full(len(waiting), STEP - 7)[keep],
        "partition_offset": np.searchsorted(KEYS[chosen] % 1000, np.arange(1001)).astype(np.int32),
        "partition_filter_offset": np.searchsorted(waiting % 1000, np.arange(1001)).astype(np.int32),
    }
    return {f"{name}-{end}": tensor for end, tensor in tensors.items()}


def write(prefix, slots, parts=3, tracked=True, key_type=np.int64, edit=lambda tensors: None):
    tensors = {"global_step": np.int64(STEP), "dense/kernel": np.ones((2, 2), np.float32)}
    for part in range(parts):
        name = "input/user" + f"/part_{part}" * (parts > 1)
        own = np.flatnonzero(KEYS % 1000 % parts == part), WAITING[WAITING % 1000 % parts == part]
        for end, values in {"": VALUES, **{f"/{slot}": each for slot, each in slots.items()}}.items():
            tensors |= nine_tensors(name + end, own[0], values, own[1], tracked, key_type)
    edit(tensors)
    names, values = list(tensors), list(map(tf.constant, tensors.values()))
    tf.raw_ops.SaveV2(
        prefix=str(prefix), tensor_names=names, shape_and_slices=[""] * len(names), tensors=values
    )
    tf.compat.v1.train.update_checkpoint_state(str(prefix.parent), str(prefix))
    return prefix


def check_everything_arrives(prefix):
    write(prefix, {"Adam": FIRST, "Adam_1": SECOND**2})
    table = lt.import_deeprec(prefix.parent, "input/user", lt.Adam(), admission=lt.CountFilter(3))
    assert (table.ids().tolist(), table.step) == (sorted(KEYS), STEP)
    assert np.array_equal(table.lookup(KEYS), VALUES) and np.array_equal(table.counts(KEYS), FREQS)
    assert np.array_equal(table.ages(KEYS), np.where(VERSIONS < 0, 0, STEP - VERSIONS))
    assert np.array_equal(list(table.slots(KEYS).values()), [FIRST, SECOND**2])
    assert (table.ages(WAITING) == 7).all()
    table.update(WAITING, np.ones((60, DIM)))
    assert np.array_equal(table.contains(WAITING), WAITING % 2 == 1)


def check_training_goes_on_as_in_tensorflow(prefix):
    write(prefix, {"Ftrl": FIRST**2, "Ftrl_1": SECOND}, parts=1, tracked=False, key_type=np.int32)
    table = lt.import_deeprec(f"{prefix}.index", "input/user", lt.Ftrl(0.3, l1=0.2, l2=0.1))
    variables, grads = [tf.Variable(each) for each in (VALUES, FIRST**2, SECOND)], VALUES[::-1]
    handles = dict(zip(("var", "accum", "linear"), (each.handle for each in variables), strict=True))
    tf.raw_ops.ResourceApplyFtrl(**handles, grad=grads, lr=0.3, l1=0.2, l2=0.1, lr_power=-0.5)
    table.update(KEYS, grads)
    assert table.lookup(KEYS) == pytest.approx(variables[0].numpy(), abs=1e-5)
    assert not table.describe()["counting"]


def check_other_slots(prefix):
    decays = np.pad(np.full((200, 1), 2, np.float32), ((0, 0), (0, DIM - 1)))
    write(prefix, {"AdagradDecay": FIRST**2, "AdagradDecay_1": decays})
    assert (lt.import_deeprec(prefix, "input/user", lt.AdagradDecay()).slots(KEYS)["decays"] == 2).all()
    fresh = lt.import_deeprec(prefix, "input/user", lt.Ftrl(), slots=False)
    fresh.update(KEYS, np.zeros((200, DIM)))
    assert fresh.lookup(KEYS) == pytest.approx(VALUES, abs=1e-6)


def check_refusals(prefix):
    def changed(name, change):
        return lambda tensors: tensors.update(
            {f"input/user/part_1{name}": change(tensors[f"input/user/part_1{name}"])}
        )

    edits = {
        "part_1 is missing": lambda tensors: tensors.pop("input/user/part_1-keys"),
        "part_1-values must be finite": changed("-values", lambda values: values * np.inf),
        "part_1-values must have shape": changed("-values", lambda values: values[1:]),
        "part_1-freqs has shape": changed("-freqs", lambda values: values[1:]),
        "Adagrad has other keys": changed("/Adagrad-keys", lambda keys: keys + 1),
        "a key twice": changed("-keys_filtered", lambda keys: keys * 0 + KEYS[0]),
    }
    for message, edit in edits.items():
        with pytest.raises(lt.CheckpointError, match=message):
            lt.import_deeprec(write(prefix, {"Adagrad": FIRST**2}, edit=edit), "input/user", lt.Adagrad())
    write(prefix, {"Adagrad": FIRST**2})
    calls = {
        r"It has input/user\.": (prefix, "user"),
        "Pass the optimizer Adagrad": (prefix, "input/user", lt.Adam()),
        "no TensorFlow checkpoint": (prefix.parent / "other", "input/user"),
    }
    for message, arguments in calls.items():
        with pytest.raises(lt.CheckpointError, match=message):
            lt.import_deeprec(*arguments)
    data = next(prefix.parent.glob("*.data-*"))
    data.write_bytes(data.read_bytes()[:3000])
    with pytest.raises(lt.CheckpointError, match="cannot be imported"):
        lt.import_deeprec(prefix, "input/user", lt.Adagrad())


def check_the_command(prefix):
    write(prefix, {"Ftrl": FIRST**2, "Ftrl_1": SECOND})
    options = ["--optimizer", "group-ftrl", "--lr", "0.5", "--min-count", "3", "--out", f"{prefix}-table"]
    sys.argv = ["longtail", "import-deeprec", str(prefix), "input/user", *options]
    with pytest.raises(SystemExit, match="0"):
        main()
    table = lt.Table.load(f"{prefix}-table")
    assert (table.optimizer, table.admission, table.waiting) == (lt.GroupFtrl(0.5), lt.CountFilter(3), 60)
    assert np.array_equal(table.slots(KEYS)["linear"], SECOND / 2)


ROOT = Path(sys.argv[1])
for name, check in list(globals().items()):
    if name.startswith("check_"):
        (folder := ROOT / name).mkdir()
        check(folder / "model.ckpt-500")
        print("passed", name)
