"""On a GPU: run the CUDA tests, time the table step and filling beside PyTorch, and write the results."""

import argparse
import contextlib
import io
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch
from harness import HERE, compared, print_header, print_row
from peers.common import zipf_ranks

import longtail as lt
from longtail._devices import gpu_named

TEST_SECONDS = 330  # Of eight minutes in all.
BATCHES = 8


def rates(gpu, jobs, rounds, calls):
    """Calls a second of each job, in each round. A job gets the call's number."""
    found = [[] for _ in jobs]
    for _ in range(rounds + 1):
        for job, own in zip(jobs, found, strict=True):
            gpu.synchronize()
            start = time.perf_counter()
            for number in range(calls):
                job(number)
            gpu.synchronize()
            own.append(calls / (time.perf_counter() - start))
    return [own[1:] for own in found]  # The first round compiles, and inserts the ids.


def copy_rate(gpu, count):
    """In bytes read and written a second."""
    source, target = gpu.zeros(128 * count), gpu.empty(128 * count)
    return 2 * source.nbytes * statistics.median(rates(gpu, [lambda _: target.copy_(source)], 3, 10)[0])


def zipf_batches(gpu, count, keys):
    """Row numbers for PyTorch, and for longtail ids that are spread over 64 bits."""
    rng = np.random.default_rng(0)
    rows = rng.permutation(keys)[zipf_ranks(rng, keys, (BATCHES, count))]
    return gpu.upload(rows), gpu.upload(rows * 0x9E3779B97F4A7C1), len(np.unique(rows[0]))


def step_jobs(gpu, rows, ids, keys, dim, bag):
    """A step of Adagrad by a table's methods, by its module, and by PyTorch's."""
    offsets = gpu.arange(0, rows.shape[1] + 1, bag)
    grads = torch.randn(len(offsets) - 1, dim, device=gpu.place) / 100
    table, inner = (lt.Table(dim, lt.Adagrad(0.05), device=gpu.name) for _ in range(2))
    ours = lt.torch.EmbeddingBag(inner, "sum", include_last_offset=True)
    theirs = torch.nn.EmbeddingBag(
        keys, dim, mode="sum", sparse=True, include_last_offset=True, device=gpu.place
    )

    def by_table(number):
        if bag == 1:
            table.lookup(ids[number]), table.update(ids[number], grads)
        else:
            table.lookup_pooled(ids[number], offsets), table.update_pooled(ids[number], offsets, grads)

    def by_module(module, optimizer, batches):
        return lambda number: (
            module(batches[number], offsets).backward(grads),
            optimizer.step(),
            optimizer.zero_grad(),
        )

    adagrad = torch.optim.Adagrad(theirs.parameters(), 0.05, initial_accumulator_value=0.1)
    return by_table, by_module(ours, lt.torch.Optimizer(ours), ids), by_module(theirs, adagrad, rows)


def time_steps(gpu, count, keys, dims, rounds):
    (rows, ids, distinct), bandwidth = zipf_batches(gpu, count, keys), copy_rate(gpu, count)
    print(f"\n{count:,} Zipf ids a batch, {distinct:,} distinct. A copy moves {bandwidth / 1e9:,.0f} GB/s.\n")
    print_header(
        "Dim",
        "Ids a bag",
        "`Table`, M ids/s",
        "PyTorch",
        "Ratio",
        "Module",
        "Ratio",
        "Share of the copy's rate",
    )
    for dim in dims:
        for bag in (1, 16):
            found = rates(gpu, step_jobs(gpu, rows, ids, keys, dim, bag), rounds, BATCHES)
            table, module, peer = ([count * rate for rate in own] for own in found)
            # Ids twice; rows out and gradients in; weights read, and then weights and slots read and written.
            least_bytes = 16 * count + 4 * dim * (2 * count // bag + 5 * distinct)
            share = least_bytes * statistics.median(found[0]) / bandwidth
            print_row(
                dim, bag, *compared(table, peer, 1e6), *compared(module, peer, 1e6)[::2], f"{share:.0%}"
            )


def composed_fill(indices, values, rows, default, is_sorted):
    """The op from PyTorch's own, with no checks, and told whether the input is sorted."""
    own, empty = indices[:, 0], torch.ones(rows, dtype=torch.bool, device=values.device)
    empty[own] = False
    gaps, places = empty.nonzero()[:, 0], torch.arange(len(own), device=values.device)
    own, order = (own.contiguous(), None) if is_sorted else own.sort(stable=True)
    reverse = places + empty.cumsum(0)[own]
    if order is not None:
        reverse = torch.empty_like(reverse).index_put_((order,), reverse)
    out_indices, out_values = (
        indices.new_zeros(len(own) + len(gaps), 2),
        values.new_full((len(own) + len(gaps),), default),
    )
    out_indices[reverse], out_values[reverse] = indices, values
    out_indices[torch.searchsorted(own, gaps) + torch.arange(len(gaps), device=values.device), 0] = gaps
    return out_indices, out_values, empty, reverse


def time_filling(gpu, sizes, rounds):
    print()
    print_header("Filling empty rows", "longtail, M entries/s", "PyTorch's ops", "Ratio")
    rng = np.random.default_rng(0)
    for rows in sizes:
        for is_sorted in (True, False):
            pairs = rng.integers(0, rows, (2 * rows, 2))
            indices = gpu.upload(pairs[pairs[:, 0].argsort()] if is_sorted else pairs)
            given = indices, gpu.upload(rng.random(2 * rows, np.float32))
            jobs = [
                lambda _, given=given, rows=rows: lt.ops.sparse_fill_empty_rows(*given, (rows, rows), 0.5),
                lambda _, given=(*given, rows, 0.5, is_sorted): composed_fill(*given),
            ]
            assert all(map(torch.equal, jobs[0](0), jobs[1](0))), "The two fill differently."
            found = compared(*rates(gpu, jobs, rounds, 20), 1e6 / (2 * rows))
            print_row(f"{rows:,} rows, {'sorted' if is_sorted else 'unsorted'}", *found)


def run_tests():
    command = [sys.executable, "-m", "pytest", "-q", "-rfEs", "--tb=short", "-m", "cuda", "tests/gpu"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, cwd=HERE.parent, timeout=TEST_SECONDS)
    except subprocess.TimeoutExpired as late:
        return False, f"{(late.stdout or b'').decode()}\nStopped after {TEST_SECONDS} seconds."
    return not done.returncode, done.stdout + done.stderr


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu-results.md"))
    parser.add_argument("--no-tests", action="store_true")
    options = parser.parse_args()
    try:
        gpu = gpu_named("cuda")
    except lt.LongtailError as error:
        sys.exit(f"Error: {error}")
    passed, output = (True, "Not run.") if options.no_tests else run_tests()
    with contextlib.redirect_stdout(page := io.StringIO()), contextlib.ExitStack() as stack:
        stack.callback(lambda: (options.out.write_text(page.getvalue()), sys.stderr.write(page.getvalue())))
        print(f"# {torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n\n```\n{output.strip()}\n```")
        time_steps(gpu, 1 << 20, 10_000_000, (16, 32, 64, 128), rounds=5)
        time_filling(gpu, (256, 1_000_000), rounds=5)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
