"""These tests run on a real Ray, with two nodes on loopback."""

import os
import signal

import pytest
import ray
from ray.cluster_utils import Cluster

import longtail as lt
from longtail.distributed import Shards, cluster
from longtail.table.described import Described


@pytest.fixture(scope="package", autouse=True)
def nodes():
    with cluster.private_settings():
        nodes = Cluster()
        for _ in range(2):
            nodes.add_node(num_cpus=1, include_dashboard=False, object_store_memory=1 << 30)
        cluster.connect(nodes, nodes.address)
        yield nodes
        ray.shutdown()
        nodes.shutdown()


@pytest.fixture(scope="package")
def three(nodes):
    with Shards(3) as shards:
        yield shards


@pytest.fixture
def tables_on_shards(three, monkeypatch):
    """Every table that names no device is sharded, so that other tests can be run again."""
    made, create, load = [], Described.__init__, lt.Table.load

    def create_on_shards(table, *arguments, device=None, **options):
        create(table, *arguments, device=device or three, **options)
        made.append(table.place)

    monkeypatch.setattr(lt.Table, "__init__", create_on_shards)
    monkeypatch.setattr(lt.Table, "load", lambda path, **options: load(path, **options | {"device": three}))
    yield
    assert three in made


def on(actor, function):
    return ray.get(actor.__ray_call__.remote(lambda instance: function()))


def kill(actor):
    os.kill(on(actor, os.getpid), signal.SIGKILL)


def die_while_saving(actor):
    """Once it has written a file of its next save, and before that file has its name."""
    on(actor, lambda: setattr(os, "fsync", lambda _: os.kill(os.getpid(), signal.SIGKILL)))
