import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import OPTIMIZERS, contents, train_steps

import longtail as lt

IDS = np.arange(20_000)


def counting_table():
    return lt.Table(40, lt.Sgd(1.0), initializer=lt.Zeros())


def count_up(table, ids=IDS):
    table.update(ids, np.full((len(ids), table.dim), -1, np.float32))


@pytest.mark.parametrize("name", ["rowwise", "ftrl"])
def test_contents_do_not_depend_on_the_threads(name):
    results = []
    for threads in (1, 2, 7):
        lt.set_num_threads(threads)
        results.append(
            contents(train_steps(lt.Table(20, OPTIMIZERS[name]()), 0, size=150_000, vocabulary=200_000))
        )
    assert results[0] == results[1] == results[2]


def test_threads_lose_no_update_and_see_no_half_step(tmp_path):
    table = counting_table()

    def work(number):
        count_up(table)
        count_up(table, IDS + 100_000 * (number + 1))  # Grows the index under the readers.
        if number % 8 == 0:
            table.save(tmp_path)
        rows = (lt.Table.load(tmp_path) if number % 8 == 0 else table).lookup(IDS)
        return rows.min() == rows.max()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(24)))
    assert (table.lookup(IDS) == 24).all()
    assert len(table) == 25 * len(IDS)


def step_in_child(table):
    before = table.lookup(IDS)
    count_up(table)
    assert before.min() == before.max()
    assert (table.lookup(IDS) == before + 1).all()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize(("method", "children"), [("fork", 8), ("spawn", 1)])
def test_children_get_a_whole_table_while_a_thread_trains(method, children):
    table, stop = counting_table(), threading.Event()

    def keep_training():
        while not stop.wait(0.001):
            count_up(table)

    step_in_child(table)
    trainer = threading.Thread(target=keep_training)
    trainer.start()
    try:
        for _ in range(children):
            child = multiprocessing.get_context(method).Process(
                target=step_in_child, args=[table], daemon=True
            )
            child.start()
            child.join(120)
            assert child.exitcode == 0
    finally:
        stop.set()
        trainer.join()
    assert (table.lookup(IDS) == table.step).all()
