import re
import runpy
from pathlib import Path

EXAMPLES = Path(__file__).parent.parent / "examples"


def figures(name, capsys):
    runpy.run_path(str(EXAMPLES / name))
    return list(map(float, re.findall(r"\d+\.\d+", capsys.readouterr().out)))


def test_moving_from_nn_embedding(capsys):
    old, moved, with_new_users, trained, loaded = figures("move_from_nn_embedding.py", capsys)
    assert moved == old < 0.2 and loaded == trained < with_new_users / 5


def test_two_towers(capsys):
    untrained, trained = figures("two_towers.py", capsys)
    assert untrained < 0.15 and trained > 0.85
