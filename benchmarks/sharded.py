"""Sharded tables beside TFRA's local table, and what workers and shards cost."""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import ray
from harness import (
    HERE,
    LONGTAIL,
    PEERS,
    compared,
    print_header,
    print_row,
    resident,
    run,
    run_json,
    run_peer,
)

import longtail as lt
from longtail.distributed import ShardedTable, Shards, cluster, training
from longtail.training.reporter import Reporter
from longtail.training.run import Request
from longtail.training.settings import Settings

sys.path.append(str(HERE.parent / "tests"))
ROWS = PEERS / "criteo-shaped-4000000.tsv"  # train_text.py writes it.


def step(rounds):
    print_header("Step", "Dim", "Two shards", "TFRA", "Ratio", "Bytes sent an example", "Received")
    for optimizer, dim in (("adagrad", 16), ("ftrl", 16), ("adagrad", 64)):
        arguments, ours, theirs = ["--opt", optimizer, "--dim", dim, "--seconds", 3], [], []
        for _ in range(rounds):
            theirs.append(run_peer("table_tfra.py", *arguments, folder=PEERS / "tfra"))
            ours.append(run_json(sys.executable, HERE / "peers/table_longtail.py", *arguments, "--shards", 2))
        sides = ([result["ids_per_s"] for result in side] for side in (ours, theirs))
        print_row(optimizer, dim, *compared(*sides, 1e6), *ours[0]["bytes_per_example"])


def small_steps(rounds):
    print_header("Ids a step", "Two shards, ms", "A plain table")
    with cluster.connected(None), Shards(2) as shards:
        for count in (1, 100, 10_000):
            ids, grads, cells = np.arange(count), np.ones((count, 16), np.float32), []
            for table in (ShardedTable(16, shards=shards), lt.Table(16)):
                times = [time.perf_counter()]
                for _ in range(100 * rounds):
                    table.update(ids, table.lookup(ids) + grads)
                    times.append(time.perf_counter())
                cells.append(f"{1e3 * np.median(np.diff(times)):.2f}")
            print_row(count, *cells)


def on_each(shards, function):
    return ray.get([each.__ray_call__.remote(lambda _: function()) for each in shards.actors])


def memory(rounds, keys=8_000_000):
    """Of FTRL at dim 16. A shard's growth is from after its first step, which loads the kernels."""
    ray.cloudpickle.register_pickle_by_value(sys.modules["harness"])
    print_header("Shards", "Idle MB", "Growth of the largest, MB", "Times shards", "Save, s", "Load, s")
    ids, grads = np.random.default_rng(0).integers(0, 2**63, keys), np.ones((100_000, 16), np.float32)
    with cluster.connected(None), tempfile.TemporaryDirectory(dir=PEERS) as folder:
        for count in (1, 2, 4, 8):
            with Shards(count) as shards:
                table, sizes = ShardedTable(16, lt.Ftrl(), shards=shards), []
                for part in (ids[: len(grads) // 100], ids):
                    for batch in np.array_split(part, -(-len(part) // len(grads))):
                        table.update(batch, grads[: len(batch)])
                    assert len(table) == len(part)
                    sizes.append(np.array(on_each(shards, lambda: resident()["RssAnon"])))
                times = [time.perf_counter()]
                table.save(folder)
                times.append(time.perf_counter())
                del table
                assert len(ShardedTable.load(folder, shards=shards)) == keys
                seconds = np.diff([*times, time.perf_counter()]).round(1)
                growth = (sizes[1] - sizes[0]).max() / 1e6
                print_row(count, round(sizes[0].max() / 1e6), round(growth), round(growth * count), *seconds)


class Meter(Reporter):
    """Processor seconds by kind of process, loopback's bytes and the time, after each block."""

    def __init__(self):
        self.readings = []

    def progress(self, stage, share, rows, loss=None):
        own = psutil.Process()
        seconds = [sum(own.cpu_times()[:2]), time.thread_time()] + [
            sum(sum(each.cpu_times()[:2]) for each in own.children(True) if each.name().startswith(kind))
            for kind in ("ray::Worker", "ray::Shard")
        ]
        sent = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
        self.readings.append([rows, time.perf_counter(), sent, *seconds])
        if rows >= 1 << 20:
            raise KeyboardInterrupt


def costs(rounds):
    """With every message on a socket, as between machines, so that loopback counts its bytes."""
    titles = "Thousand rows/s", "Bytes a row", "Coordinator, µs a row", "Its main thread", "Workers", "Shards"
    print_header("Model", "Batch", *titles)
    inline = dict.fromkeys(
        ["RAY_max_direct_call_object_size", "RAY_task_rpc_inlined_bytes_limit"], "400000000"
    )
    for model, batch in (("lr", 2048), ("deepfm", 256), ("deepfm", 2048), ("deepfm", 16_384)):
        found = []
        for _ in range(min(rounds, 3)):
            with cluster.private_settings(), tempfile.TemporaryDirectory(dir=PEERS) as out:
                os.environ.update(inline)
                ray.init("local", logging_level="ERROR", log_to_driver=False, include_dashboard=False)
                request = Request([ROWS], Path(out), Settings(model=model, batch_size=batch), save_every=1e9)
                try:
                    training.train(request, training.Scale(2), meter := Meter())
                except KeyboardInterrupt:
                    ray.shutdown()
            rows, seconds, sent, *used = np.subtract(meter.readings[-1], meter.readings[3])
            found.append([rows / seconds / 1e3, sent / rows, *(1e6 * each / rows for each in used)])
        print_row(model, batch, *(f"{statistics.median(each):.1f}" for each in zip(*found, strict=True)))


def quality(rounds):
    from public_data import write_split

    print_header("Criteo", "AUC of one process", "With --workers 2", "Seconds", "With --workers 2")
    with tempfile.TemporaryDirectory() as folder:
        train, test = write_split("Criteo", Path(os.environ["LONGTAIL_DATA"]), Path(folder))
        for model in ("lr", "deepfm", "dcnv2"):
            aucs, seconds = [], []
            for more in ([], ["--workers", 2]):
                line = "train", train, "--model", model, "--out", f"{folder}/model", "--overwrite", *more
                seconds.append(f"{run(LONGTAIL, *line)[1]:.1f}")
                measured = run(LONGTAIL, "evaluate", f"{folder}/model", test, "--json")[0].stdout
                aucs.append(f"{json.loads(measured)['auc']:.4f}")
            print_row(model, *aucs, *seconds)


PARTS = {
    each.__name__: each
    for each in (step, small_steps, memory, costs, *[quality] * ("LONGTAIL_DATA" in os.environ))
}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rounds", type=int, default=5)
parser.add_argument("--parts", choices=PARTS, nargs="+", default=list(PARTS))
options = parser.parse_args()
for name in options.parts:
    PARTS[name](options.rounds)
    print()
