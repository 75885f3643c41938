"""`longtail serve` under load from the same cores: latency, throughput, and memory across reloads."""

import argparse
import collections
import contextlib
import itertools
import json
import multiprocessing
import re
import select
import socket
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from criteo_formats import criteo_file
from harness import LONGTAIL, print_header, print_row, run

CONNECTIONS = 16


@contextlib.contextmanager
def serving(folder):
    command = [LONGTAIL, "serve", folder, "--port", "0", "--name", "m", "--poll", "0.05"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield int(next(filter(None, (re.search(r":(\d+)/v1", line) for line in server.stderr)))[1])
        finally:
            server.terminate()


def metric(port, name):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    text = opener.open(f"http://127.0.0.1:{port}/metrics").read().decode()
    return float(re.search(rf"(?m)^{name} (\S+)", text)[1])


def requests_of(rows, size, form="instances"):
    parts = (rows.slice(start, size) for start in range(0, min(len(rows), 5000 * size, 65_536), size))
    bodies = (
        json.dumps({form: each.to_pylist() if form == "instances" else each.to_pydict()}) for each in parts
    )
    head = "POST /v1/models/m:predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n"
    return [(head.format(len(body)) + body).encode() for body in bodies]


def load(port, requests, is_over, rate=None, connections=CONNECTIONS):
    """Each answer's latency, and the failures. At a rate, latency counts from when a request was due."""
    idle = collections.deque(socket.create_connection(("127.0.0.1", port)) for _ in range(connections))
    for each in idle:
        each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    busy, latencies, failures, upcoming = {}, [], 0, itertools.cycle(requests)
    start = due = time.perf_counter()
    while not (over := is_over(time.perf_counter() - start)) or busy:
        if idle and not over and time.perf_counter() >= due:
            busy[idle[0]] = [due if rate else time.perf_counter(), b""]
            idle.popleft().sendall(next(upcoming))
            due += 1 / rate if rate else 0
        wait = max(due - time.perf_counter(), 0) if idle and not over else 1
        for each in select.select(list(busy), [], [], wait)[0]:
            busy[each][1] += (received := each.recv(1 << 16))
            assert received, "The server closed a connection."
            if busy[each][1].endswith(b"}"):
                sent, answer = busy.pop(each)
                latencies.append(time.perf_counter() - sent)
                failures += not answer.startswith(b"HTTP/1.1 200")
                idle.append(each)
    for each in idle:
        each.close()
    return np.array(latencies) * 1e3, failures


def publish(folder, rows_file, port, count, results):
    """Deltas and whole saves in turn, of rows with no new keys. Notes the server's memory after each."""
    import longtail as lt

    model, rows, memory = lt.load(folder), pq.read_table(rows_file), []
    for number in range(count):
        model.partial_fit(rows.slice(number * 1000, 1000)).save(
            folder, overwrite=True, incremental=number % 2 > 0
        )
        while metric(port, "longtail_reloads_total") <= number:
            time.sleep(0.05)
        time.sleep(0.1)
        memory.append(metric(port, "process_resident_memory_bytes") / 1e6)
    results.put(memory)


def spread(values, digits):
    return f"{np.median(values):,.{digits}f} ({min(values):,.{digits}f} to {max(values):,.{digits}f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=6)
    parser.add_argument("--reloads", type=int, default=50)
    options = parser.parse_args()
    rows = next(pq.ParquetFile(criteo_file(4_000_000, ".parquet")).iter_batches(600_000))
    asked = rows.slice(500_000).drop_columns("label")

    def rounds(port, requests, **more):
        load(port, requests, lambda seconds: seconds > 1, **more)
        found = [
            load(port, requests, lambda seconds: seconds > options.seconds, **more)
            for _ in range(options.rounds)
        ]
        return [latencies for latencies, _ in found], sum(failures for _, failures in found)

    with tempfile.TemporaryDirectory() as scratch:
        folders, known = (
            {name: Path(scratch, name) for name in ("lr", "deepfm", "export")},
            Path(scratch, "rows.parquet"),
        )
        with pq.ParquetWriter(known, rows.schema) as file:
            file.write_batch(rows.slice(0, 500_000))
        for name in ("lr", "deepfm"):
            run(LONGTAIL, "train", known, "--model", name, "--epochs", 1, "--out", folders[name])
        run(LONGTAIL, "export", folders["lr"], "--out", folders["export"], "--int8")
        print_header("One row, 1,000 a second", "p50, ms", "p99, ms", "Failed")
        single, health = requests_of(asked, 1), [b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"]
        for name, requests in (("lr", single), ("export", single), ("/health, which runs no model", health)):
            with serving(folders.get(name, folders["lr"])) as port:
                found, failures = rounds(port, requests, rate=1000)
            print_row(
                name, *(spread([np.percentile(each, p) for each in found], 2) for p in (50, 99)), failures
            )
        print()
        print_header("4 connections, no pause", "Rows a second", "Failed")
        for name, size, form in (
            ("lr", 1, "instances"),
            ("lr", 256, "instances"),
            ("deepfm", 256, "instances"),
            ("deepfm", 256, "inputs"),
        ):
            with serving(folders[name]) as port:
                found, failures = rounds(port, requests_of(asked, size, form), connections=4)
            print_row(
                f"{name}, {size} as {form}",
                spread([len(each) * size / options.seconds for each in found], 0),
                failures,
            )
        print()
        print_header(
            f"{options.reloads} reloads", "Requests", "Failed", "p99, ms", "MB, median of each fifth"
        )
        context = multiprocessing.get_context("spawn")
        for name, rate in (("lr", 500), ("deepfm", 100)) if options.reloads else ():
            with serving(folders[name]) as port:
                results = context.Queue()
                trainer = context.Process(
                    target=publish, args=(folders[name], known, port, options.reloads, results)
                )
                trainer.start()
                found, failures = load(
                    port, requests_of(asked, 1), lambda _, own=trainer: not own.is_alive(), rate
                )
            memory = [f"{np.median(fifth):.0f}" for fifth in np.array_split(results.get(timeout=5), 5)]
            print_row(
                f"{name}, {rate} a second",
                f"{len(found):,}",
                failures,
                f"{np.percentile(found, 99):.0f}",
                ", ".join(memory),
            )


if __name__ == "__main__":
    main()
