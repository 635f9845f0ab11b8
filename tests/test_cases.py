"""Every case asserts its own finding, so running it checks it."""

import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

FOLDER = Path(__file__).parents[1] / "cases"


@pytest.mark.parametrize("script", sorted(FOLDER.glob("*.py")), ids=lambda script: script.stem)
def test_case_states_its_finding_and_is_in_the_gallery(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [script.name])
    runpy.run_path(str(script), run_name="__main__")
    plt.close("all")
    assert capsys.readouterr().out.strip()
    assert (tmp_path / "figures" / f"{script.stem}.png").stat().st_size > 5000
    assert f"figures/{script.stem}.png" in (FOLDER / "README.md").read_text(encoding="utf-8")
