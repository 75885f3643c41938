import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

import longtail as lt


@pytest.mark.skipif(not importlib.util.find_spec("tensorflow"), reason="TensorFlow is not installed")
def test_checkpoints_that_tensorflow_wrote(tmp_path):
    program = Path(__file__).with_name("deeprec_files.py")
    done = subprocess.run([sys.executable, program, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    assert done.stdout.count("passed check_") == 5


def test_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    with pytest.raises(ImportError, match=r"longtail\[deeprec\]"):
        lt.import_deeprec("model.ckpt", "user")
