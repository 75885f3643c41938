"""The manual's samples run, and its links lead somewhere."""

import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The first needs a GPU, and the second has a test in a process of its own.
ELSEWHERE = ("gpu.md", "distributed.md")


def samples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def run_python(page):
    names = {}
    for sample in samples(page, "python"):
        exec(sample, names)
    return names


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if samples(page, "python") and page.name not in ELSEWHERE],
    ids=lambda page: page.name,
)
def test_the_python_in_the_docs_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_python(page)
    assert names and ("table" not in names or len(names["table"]) > 0)


def test_the_tutorial_ends_in_a_served_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_python(page := ROOT / "docs/tutorial.md")
    with socket.create_server(("127.0.0.1", 0)) as free:
        script = "".join(samples(page, "sh")).replace("8501", str(free.getsockname()[1]))
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", "no_proxy": "*"}
    command = ["bash", "-ec", f"trap 'kill $!' EXIT\n{script}"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | path)
    assert done.returncode == 0, done.stderr
    assert float(re.findall(r"AUC +(\S+)", done.stdout)[1]) == pytest.approx(0.79, abs=0.01)
    predictions = json.loads(re.search(r'\{"predictions".*?\}', done.stdout)[0])["predictions"]
    assert len(predictions) == 2 and all(0 < each < 1 for each in predictions)


def test_the_settings_for_the_ftrl_paper_give_its_weights():
    names = run_python(ROOT / "docs/moving.md")
    alpha, beta, lambda1, lambda2, table = (
        names[each] for each in ("alpha", "beta", "lambda1", "lambda2", "weights")
    )
    w = z = n = np.zeros(50)
    for g in np.random.default_rng(0).normal(0, 0.3, (20, 50)):
        z, n = z + g - (np.sqrt(n + g * g) - np.sqrt(n)) / alpha * w, n + g * g
        w = -np.sign(z) * np.maximum(abs(z) - lambda1, 0) / ((beta + np.sqrt(n)) / alpha + lambda2)
        table.update(range(50), g[:, None])
    assert 0 < np.count_nonzero(w) < 50
    np.testing.assert_allclose(table.lookup(range(50))[:, 0], w, atol=1e-6)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    text = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
        anchors = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
        assert not anchor or anchor in anchors, f"{file}#{anchor}"
