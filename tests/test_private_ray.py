"""The Ray that starts when no address is given. Each test is a program of its own, as a user's is."""

import ipaddress
import json
import os
import re
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

import psutil
import pytest
from helpers import clicks, model_contents, write_csv


def processes_with(mark):
    found = []
    for each in psutil.process_iter(["environ", "status"]):
        found += [each] * (
            (each.info["environ"] or {}).get("MARK") == mark and each.info["status"] != "zombie"
        )
    return found


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def python(code, **environment):
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, env=os.environ | environment
    )
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize("ending", ["end", "interrupt", "kill"])
def test_it_is_private_and_nothing_of_it_outlives_the_run(cli, tmp_path, ending):
    write_csv("rows.csv", clicks(20_000))
    mark, epochs = uuid.uuid4().hex, 300 if ending == "end" else 1_000_000
    line = f"-m longtail train rows.csv --workers 2 --epochs {epochs} --save-every 0 --json"
    environment = os.environ | {"MARK": mark, "RAY_ADDRESS": "127.0.0.1:1", "SPT_NOENV": "1"}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "start_new_session": True, "text": True}
    with subprocess.Popen([sys.executable, *line.split()], env=environment, **options) as run:
        wait_until(lambda: any(tmp_path.glob("model/*/*.json")))
        own = psutil.Process(run.pid).children(recursive=True)
        sockets = [each for process in own for each in process.net_connections()]
        hosts = {
            address.ip.removeprefix("::ffff:")
            for each in sockets
            for address in (each.laddr, each.raddr)
            if address
        }
        assert len(sockets) > 8 and all(ipaddress.ip_address(host).is_loopback for host in hosts)
        assert not any("dashboard.py" in " ".join(each.cmdline()) for each in own)
        assert len(processes_with(mark)) > 6
        if ending == "end":
            next(each for each in own if "ray::Shard" in each.cmdline()[0]).kill()
        else:
            os.killpg(run.pid, signal.SIGINT) if ending == "interrupt" else run.kill()
        result, notes = run.communicate()
    # Once killed, Ray leaves two idle agents for a minute.
    wait_until(lambda: len(processes_with(mark)) <= 2 * (ending == "kill"))
    if ending == "end":
        cli(f"train rows.csv --epochs {epochs} --out plain")
        assert json.loads(result)["epochs"] == epochs and "A shard has died" in notes
        assert model_contents("model") == model_contents("plain")
    if ending == "interrupt":
        assert run.returncode == 130 and "with progress saved" in notes.splitlines()[-1]


def test_another_program_needs_the_token_and_ray_may_start_again_on_a_thread():
    python("""
import os, subprocess, sys, time, pytest, ray, longtail as lt
from concurrent.futures import ThreadPoolExecutor
table = lt.distributed.ShardedTable(1, shards=1)
address = ray.get_runtime_context().gcs_address
join = f"import ray; ray._raylet.GcsClient({address!r}).internal_kv_keys(b'', None)"
stranger = subprocess.run([sys.executable, "-c", join], capture_output=True, text=True)
assert stranger.returncode and "Authentication" in stranger.stderr, stranger.stderr
assert "RAY_AUTH_TOKEN" not in os.environ
ray.shutdown()
with ThreadPoolExecutor() as pool:
    other = pool.submit(lt.distributed.ShardedTable, 1, shards=1).result()
time.sleep(1)
assert len(other) == 0
with pytest.raises(lt.ClusterError, match="Ray was shut down"):
    table.lookup([1])
""")


def test_fits_that_overlap_share_one_ray_and_the_last_stops_it():
    python("""
import signal, ray, longtail as lt
from concurrent.futures import ThreadPoolExecutor
def fit(epochs):
    model = lt.Classifier(workers=1, epochs=epochs)
    return model.fit({"id": [1, 2, 3] * 9}, [0, 1, 1] * 9).metrics_["epochs"]
with ThreadPoolExecutor() as pool:
    assert list(pool.map(fit, [1, 1000])) == [1, 1000]
assert not ray.is_initialized()
assert fit(2) == 2 and not ray.is_initialized() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
""")


def test_the_python_in_the_docs_runs(cli):
    page = Path(__file__).parents[1] / "docs/distributed.md"
    (sample,) = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    assert not python(sample).stdout and Path("users").is_dir()


def test_a_push_whose_answer_is_lost_is_applied_once():
    """Ray's own fault injection drops requests and answers, and Ray sends them again."""
    code = """
import numpy as np, ray, longtail as lt
table = lt.distributed.ShardedTable(1, lt.Sgd(1), initializer=lt.Zeros())
for step in range(1, 61):
    table.update(range(20), -np.ones((20, 1)))
    assert (table.lookup(range(20)) == step).all()
count = lambda shard: shard.repeats
print(sum(ray.get([each.__ray_call__.remote(count) for each in table.shards.actors])), "repeats")
"""
    chances = {"req_failure_prob": 3, "resp_failure_prob": 10, "in_flight_failure_prob": 0}
    faults = json.dumps({"CoreWorkerService.grpc_client.PushTask": {"num_failures": 8, **chances}})
    assert int(re.search(r"(\d+) repeats", python(code, RAY_testing_rpc_failure=faults).stdout)[1]) > 0


@pytest.mark.parametrize("address", ["127.0.0.1:1", "ray://127.0.0.1:10001", "head"])
def test_a_bad_address_is_refused_at_once(refused, address):
    write_csv("rows.csv", clicks(100))
    assert address in refused(f"train rows.csv --workers 2 --ray-address {address}")
