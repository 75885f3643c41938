import runpy
from pathlib import Path

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def test_the_benchmark_runs_on_small_input(gpu, monkeypatch, capsys):
    monkeypatch.syspath_prepend(BENCHMARKS)
    benchmark = runpy.run_path(BENCHMARKS / "gpu.py")
    benchmark["time_steps"](gpu, 512, 2000, [4], rounds=1)
    benchmark["time_filling"](gpu, [300], rounds=1)
    assert capsys.readouterr().out.count("x (") == 2 * 2 + 2  # Two ratios for each step, one for filling.
