"""``train --device cuda`` beside the same run on the CPU."""

import jax
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import clicks

import longtail as lt

pytestmark = pytest.mark.usefixtures("jax_on_gpu")


def write_rows(count):
    rng, rows = np.random.default_rng(0), clicks(count)
    rows["seen"] = ["|".join(map(str, rng.choice(rows["user"], rng.integers(0, 5)))) for _ in range(count)]
    rows["tags"] = [
        " ".join(f"t{tag}:{rng.random():.2f}" for tag in rng.permutation(9)[:3]) for _ in range(count)
    ]
    pq.write_table(pa.table(rows | {"weight": rng.integers(1, 4, count)}), "rows.parquet")


@pytest.mark.parametrize(
    "options",
    [
        "--epochs 2",
        "--epochs 1 --optimizer adam --min-count 9 --cross user,site --task regression",
        "--epochs 1 --model deepfm --hidden 8 --dim 4 --optimizer rowwise-adagrad --min-count 9",
        "--epochs 1 --model din --history seen:user --hidden 8 --dim 4",
    ],
)
def test_the_model_is_the_cpu_s(cli, monkeypatch, options):
    write_rows(610)
    line = f"train rows.parquet --list seen=| --sparse tags --weight weight --batch-size 150 {options}"
    cli(line, "--out", "cpu")
    for kernel in ("linear.learn", "embedding.step"):
        monkeypatch.setattr(f"longtail.kernels.{kernel}", None)  # Nothing may fall back on these.
    with jax.default_matmul_precision("highest"):
        cli(line, "--out", "gpu", "--device", "cuda")
    expected, found = (np.array(cli("predict", model, "rows.parquet").numbers) for model in ("cpu", "gpu"))
    assert expected.std() > 0.005
    np.testing.assert_allclose(found, expected, atol=expected.std() / 50)


def test_divergence_is_reported(refused):
    write_rows(300)
    line = "train rows.parquet --task regression --optimizer sgd --lr 1e6 --epochs 1 --device cuda"
    assert "diverged" in refused(line)


def test_an_estimator_learns_there_and_goes_on_without():
    rows = clicks(600)
    labels = rows.pop("label")
    fitted = [
        lt.Classifier(epochs=1, batch_size=100, device=each).fit(rows, labels) for each in (None, "cuda")
    ]
    assert fitted[1].trained_.model.gpu
    found = [each.set_params(device="cpu").partial_fit(rows, labels).predict_proba(rows) for each in fitted]
    np.testing.assert_allclose(*found, atol=1e-4)
