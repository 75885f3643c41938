import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
# A module may import from its own layer and from those before it.
LAYERS = [
    {"__init__", "errors", "_devices", "_settings", "_arrow", "_files", "_words", "kernels"},
    {"ops", "optimizers", "initializers", "policies"},
    {"table"},
    {"data", "checkpoint"},
    {"torch", "jax"},
    {"models"},
    {"training"},
    {"distributed"},
    {"estimators", "report", "serving"},
    {"cli", "__main__"},
]


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done


def test_imports_point_down():
    depth = {name: number for number, names in enumerate(LAYERS) for name in names}
    for path in (ROOT / "src/longtail").rglob("*.py"):
        own = depth[path.relative_to(ROOT / "src/longtail").parts[0].removesuffix(".py")]
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.ImportFrom) and node.module.startswith("longtail."):
                assert depth[node.module.split(".")[1]] <= own, f"{path} imports {node.module}"


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import longtail.cli", ["numpy", "numba", "rich"]),
        ("import longtail; longtail.Table(1).lookup([1])", ["pyarrow", "jax", "torch", "ml_dtypes"]),
        (
            "import longtail.training.run",
            ["jax", "torch", "ml_dtypes", "sklearn", "pandas", "chardet", "ray"],
        ),
        ("import longtail; longtail.ops.TensorList.from_tensor([1]).stack()", ["pyarrow", "jax", "torch"]),
    ],
)
def test_only_what_is_needed_is_loaded(code, unwanted):
    assert python("-c", f"{code}; import sys; print(set({unwanted}) & set(sys.modules))").stdout == "set()\n"


def test_the_wheel_runs_the_demo_where_no_cache_can_be_written(tmp_path):
    python("-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path, cwd=ROOT)
    python("-m", "zipfile", "--extract", next(tmp_path.glob("*.whl")), tmp_path / "site")
    # Permissions do not stop root, but a file in the place of each cache folder does.
    blocker = tmp_path / "site/longtail/kernels/__pycache__"
    blocker.touch()
    unwritable = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocker))
    environment = os.environ | unwritable | {"PYTHONPATH": str(tmp_path / "site")}
    done = python("-m", "longtail", "demo", "--rows", 2000, cwd=tmp_path, env=environment)
    assert "Compiling" in done.stderr and "best possible AUC" in done.stdout


MAIN = "from longtail.cli import main; main()"


@pytest.mark.parametrize(
    ("absent", "extra", "code", "arguments"),
    [
        ("torch", "torch", "import longtail.torch", ""),
        ("jax", "jax", "import longtail.jax", ""),
        ("optax", "jax", MAIN, "train rows.csv --model fm"),
        ("tensorflow", "tfrecord", MAIN, "train rows.csv --format tfrecord"),
        ("matplotlib", "report", MAIN, "evaluate model rows.csv --report out.html"),
        ("ray", "ray", MAIN, "train rows.csv --workers 2"),
        ("uvicorn", "serve", MAIN, "serve model"),
    ],
)
def test_a_missing_library_names_its_extra(absent, extra, code, arguments, tmp_path):
    (tmp_path / "rows.csv").write_text("label,a\n0,x\n1,y\n")
    command = [
        sys.executable,
        "-c",
        f"import sys; sys.modules[{absent!r}] = None; {code}",
        *arguments.split(),
    ]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 1 and f"pip install 'longtail[{extra}]'" in done.stderr.splitlines()[-1]
