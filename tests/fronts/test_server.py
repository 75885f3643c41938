import base64
import itertools
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pyarrow as pa
import pytest
from helpers import clicks, part, write_csv
from prometheus_client.parser import text_string_to_metric_families
from starlette.testclient import TestClient

from longtail.checkpoint import folder as folders
from longtail.serving import Follower, Options, make_app
from longtail.training.reporter import Reporter

ROWS = clicks(1500)
COLUMNS = {name: ROWS[name][:300] for name in ("user", "site", "price")}
INSTANCES = pa.table(COLUMNS).to_pylist()
ROW, PREDICT = INSTANCES[1], "/v1/models/model:predict"


def client_for(folder="model", **options):
    follower = Follower(Path(folder), None, None, 1, Reporter())
    return follower, TestClient(make_app(follower, Options("model", **options)))


def predictions(client, instances=INSTANCES):
    response = client.post(PREDICT, content=json.dumps({"instances": instances}))
    assert response.status_code == 200, response.text
    return response.json()["predictions"]


def expected(cli, folder="model"):
    return cli(f"predict {folder}", write_csv("asked.csv", COLUMNS)).numbers


@pytest.fixture
def client(cli):
    cli("train", write_csv("rows.csv", ROWS))
    return client_for(most_bytes=300_000, most_rows=1000)[1]


@pytest.mark.parametrize("options", ["", "--model deepfm --hidden 8 --epochs 1", "--task regression"])
def test_requests_give_the_predictions_of_files(cli, options):
    cli(f"train {options} --cross user,site", write_csv("rows.csv", ROWS))
    cli("export model --out served --int8")
    for folder in ("model", "served"):
        client, numbers = client_for(folder)[1], expected(cli, folder)
        assert predictions(client) == numbers
        assert client.post(PREDICT, json={"inputs": COLUMNS, "signature_name": "serving_default"}).json() == {
            "outputs": numbers
        }
        assert [predictions(client, [row])[0] for row in INSTANCES[:20]] == numbers[:20]


@pytest.mark.parametrize(
    "respell",
    [
        lambda row: {name: None if value is None else str(value) for name, value in row.items()},
        lambda row: {name.upper(): value for name, value in row.items()} | {"extra": {"a": [1, 2]}},
        lambda row: {name: value for name, value in row.items() if value is not None},
        lambda row: {name: [value] for name, value in row.items()},
        lambda row: row | {"user": float(row["user"]), "price": row["price"] or float("nan")},
        lambda row: row | {"site": {"b64": base64.b64encode((row["site"] or "").encode()).decode()}},
    ],
)
def test_a_value_may_be_spelled_in_any_way(cli, client, respell):
    assert predictions(client, list(map(respell, INSTANCES))) == expected(cli)


def test_lists_times_records_and_sparse_columns(cli):
    rows = [
        {
            "label": i % 2,
            "tags": ["a", i % 5][: i % 3],
            "at": f"2030-01-{i % 28 + 1:02} {i % 24}:00",
            "ad": {"id": i % 4},
            "words": {"x": i / 9, "y": 1},
        }
        for i in range(99)
    ]
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    cli("train rows.jsonl --sparse words")
    client = client_for()[1]
    assert predictions(client, rows) == cli("predict model rows.jsonl").numbers
    assert predictions(client, [rows[0] | {"ad": None}]) == predictions(
        client, [rows[0] | {"ad": {"id": None}}]
    )
    odd = [
        None,
        7,
        1.5,
        "",
        "x",
        "a:b",
        True,
        [],
        [1.5],
        [[1]],
        [None],
        {},
        {"a": "x"},
        {"a": [1]},
        {"b64": 5},
        10**400,
        "\ud800",
    ]
    for field, value in itertools.product(rows[0], odd):
        for others in ([], rows[:2]):
            response = client.post(
                PREDICT, content=json.dumps({"instances": [*others, rows[0] | {field: value}]})
            )
            assert response.is_success or (response.status_code == 400 and field in response.json()["error"])


def test_a_sole_input_needs_no_name(cli):
    Path("rows.libsvm").write_text("1 3:1 7:0.5\n0 4:2\n" * 40)
    cli("train rows.libsvm")
    client, numbers = client_for()[1], cli("predict model rows.libsvm").numbers[:2]
    for rows in (["3:1 7:0.5", "4:2"], [{"3": 1, "7": 0.5}, {"4": 2}]):
        assert (
            predictions(client, rows) == predictions(client, [{"features": row} for row in rows]) == numbers
        )
        assert client.post(PREDICT, json={"inputs": rows}).json() == {"outputs": numbers}


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b"", 400, "not valid JSON"),
        (b"\xff\xfe{", 400, "not valid JSON"),
        (b"[" * 100_000, 400, "nested too deeply"),
        ([ROW], 400, "either 'instances' or 'inputs'"),
        ({"instances": [ROW], "inputs": COLUMNS}, 400, "either"),
        ({"instances": [ROW], "signature_name": "other"}, 400, "signature_name"),
        ({"instances": ROW}, 400, "a list of rows"),
        ({"instances": []}, 400, "no rows"),
        ({"instances": [ROW, 5]}, 400, "instances[1] must be an object"),
        ({"instances": [{"user": 1, "site": "x"}]}, 400, "no field 'price'"),
        (
            {"instances": [ROW, ROW | {"price": "cheap"}]},
            400,
            "instances[1], field 'price': 'cheap' is not a number",
        ),
        ({"instances": [ROW | {"price": float("inf")}]}, 400, "field 'price'"),
        ({"instances": [ROW | {"user": [1, 2]}]}, 400, "field 'user': it holds a list"),
        ({"instances": [ROW | {"user": {"a": 2}}]}, 400, "field 'user'"),
        ({"instances": [ROW | {"site": {"b64": "!"}}]}, 400, "field 'site'"),
        ({"instances": [ROW | {"site": "\ud800"}]}, 400, "field 'site'"),
        ({"inputs": ROW}, 400, "inputs['user'] must be a list"),
        ({"inputs": COLUMNS | {"site": ["x"]}}, 400, "inputs['site'] has 1 values"),
        ({"inputs": {"user": [1], "site": ["x"], "price": ["?!"]}}, 400, "inputs['price'][0]"),
        ({"instances": [{}] * 1001}, 413, "the limit is 1,000 (--max-rows)"),
        ({"inputs": {name: [1] * 1001 for name in ROW}}, 413, "--max-rows"),
        (b" " * 300_001, 413, "300,000 bytes (--max-body)"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_request_is_named(client, body, status, words):
    response = client.post(PREDICT, content=body if isinstance(body, bytes) else json.dumps(body))
    assert response.status_code == status and words in response.json()["error"]


def test_status_metadata_metrics_and_pages(client):
    (status,) = client.get("/v1/models/model").json()["model_version_status"]
    assert (status["state"], status["status"]) == ("AVAILABLE", {"error_code": "OK", "error_message": ""})
    response = client.post(
        f"/v1/models/model/versions/{status['version']}:predict", json={"instances": [ROW] * 3}
    )
    assert response.headers["longtail-model-version"] == status["version"]
    signatures = client.get("/v1/models/model/metadata").json()["metadata"]["signature_def"]["signature_def"]
    assert list(signatures["serving_default"]["inputs"]) == list(ROW)
    for path in ("/v1/models/other:predict", "/v1/models/model/versions/1:predict", "/nowhere"):
        response = client.post(path, json={"instances": [ROW]})
        assert response.status_code == 404 and response.json()["error"]
    assert client.get(PREDICT).status_code == 405 and client.get("/health").json() == {"status": "ok"}
    families = text_string_to_metric_families(client.get("/metrics").text)
    samples = {
        (each.name, *each.labels.values()): each.value for family in families for each in family.samples
    }
    assert [samples["longtail_requests_total", code] for code in ("200", "404")] == [1, 2]
    assert samples["longtail_rows_total",] == 3
    operation = client.get("/openapi.json").json()["paths"][PREDICT]["post"]
    assert client.post(
        PREDICT, json=operation["requestBody"]["content"]["application/json"]["example"]
    ).is_success


def test_the_page_escapes_column_names(cli):
    cli("train", write_csv("rows.csv", {"label": ROWS["label"], "<script>'": ROWS["user"]}))
    page = client_for()[1].get("/docs").text
    assert "&lt;script&gt;" in page and "<script" not in page


def test_a_token_guards_all_but_health(cli, client):
    client = client_for(token="s3cret")[1]
    for header in (
        {},
        *(
            {"Authorization": each}
            for each in ("Bearer s3cre", "s3cret", "Basic s3cret", "Bearer é".encode())
        ),
    ):
        assert client.post(PREDICT, json={"instances": [ROW]}, headers=header).status_code == 401
        for path in (
            "/v1/models/model",
            "/v1/models/model/metadata",
            "/metrics",
            "/docs",
            "/",
            "/openapi.json",
        ):
            assert client.get(path, headers=header).status_code == 401
    assert client.get("/health").is_success
    assert client.post(
        PREDICT, json={"instances": [ROW]}, headers={"Authorization": "bearer s3cret"}
    ).is_success


@pytest.mark.parametrize("options", ["", "--model deepfm --hidden 8"])
def test_every_answer_is_of_one_version(cli, options):
    """Deltas, whole saves and a model of other columns are published under requests."""
    write_csv("first.csv", ROWS | {"user": [*ROWS["user"][:300], *range(2000, 3200)]})
    write_csv("more.csv", part(ROWS, 0, 100))
    cli(f"train first.csv --epochs 1 {options}")
    (follower, client), versions, done = client_for(), [expected(cli)], threading.Event()

    def ask():
        answers = []
        while not done.is_set():
            answers.append(predictions(client))
        return answers

    with client, ThreadPoolExecutor() as pool:
        asking, chains = [pool.submit(ask) for _ in range(2)], []
        try:
            for step in [*["--resume --publish-every 99"] * 4, "--resume", "--overwrite --ignore site"]:
                cli(f"train more.csv --epochs 1 {step}")
                chains.append(len(folders.read_manifest(Path("model"))["chain"]))
                versions.append(expected(cli))
                old = weakref.ref(follower.latest.model)
                follower.poll()
                assert predictions(client) == versions[-1] != versions[-2]
        finally:
            done.set()
        assert all(answer in versions for each in asking for answer in each.result())
    assert max(chains) > 1 and follower.reloads == 6 and old() is None


def test_a_delta_waits_for_a_request_that_has_begun(cli, client):
    follower, before = client_for()[0], expected(cli)
    cli("train --resume --epochs 1 --publish-every 99", write_csv("more.csv", part(ROWS, 0, 20)))
    with follower.current() as version:
        table = next(iter(version.model.tables.values()))
        step, polling = table.step, threading.Thread(target=follower.poll)
        polling.start(), polling.join(0.5)
        assert table.step == step
    polling.join()
    assert table.step > step and expected(cli) != before


@pytest.mark.parametrize("step", ["--resume", "--resume --publish-every 99"])
@pytest.mark.parametrize("damage", ["file", "manifest", "folder"])
def test_a_damaged_version_leaves_the_old_one_until_it_is_mended(cli, client, step, damage):
    (follower, client), before, old = client_for(), expected(cli), set(Path("model").iterdir())
    cli(f"train --epochs 1 {step}", write_csv("more.csv", part(ROWS, 0, 20)))
    shutil.copytree("model", "whole")
    if damage == "folder":
        shutil.rmtree("model")
    else:
        path = (
            Path("model", folders.MANIFEST)
            if damage == "manifest"
            else min(set(Path("model").iterdir()) - old)
        )
        path.write_bytes(path.read_bytes()[:-9])
    for _ in range(5):
        follower.poll()
    assert predictions(client) == before and 1 <= follower.failures <= 2
    assert (
        "cannot be used"
        in client.get("/v1/models/model").json()["model_version_status"][0]["status"]["error_message"]
    )
    shutil.copytree("whole", "model", dirs_exist_ok=True)
    follower.poll()
    assert predictions(client) == expected(cli) != before and not follower.problem


def test_an_export_may_be_written_over(cli, client):
    cli("export model --out served")
    client, before = client_for("served")[1], expected(cli, "served")
    for path in Path("served").glob("*.arrow"):
        path.write_bytes(bytes(path.stat().st_size))
    assert predictions(client) == before


def test_the_command_serves_on_loopback_and_stops_on_a_signal(cli, refused, client):
    command = [sys.executable, "-m", "longtail", "serve", "model", "--port", "0", "--max-body", "99999"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, env=os.environ | {"LONGTAIL_TOKEN": "t"}
    ) as server:
        try:
            port = next(
                filter(None, (re.search(r"http://127\.0\.0\.1:(\d+)", line) for line in server.stderr))
            )[1]
            with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as real:
                assert real.post(PREDICT).status_code == 401
                real.headers["Authorization"] = "Bearer t"
                assert predictions(real) == expected(cli)
                assert real.post(PREDICT, content=iter([b" " * 60_000] * 2)).status_code == 413
            assert "Cannot listen" in refused(f"serve model --port {port}")
        finally:
            server.send_signal(signal.SIGINT)
        assert server.wait(60) == 0 and "Traceback" not in server.stderr.read()
    Path("token").write_text("\n")
    assert "must hold a token" in refused("serve model --token-file token")
