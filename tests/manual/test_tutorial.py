"""Follow docs/tutorial.md with the real default encoder, and check what it tells the reader to expect."""

import json
import os
import re
import runpy
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest

import silobench

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
POINTS = 3
"""How far a score may be from the quoted one. Another CPU rounds differently, and the noise of DP is new each time."""


def shows(output, quoted):
    """Return whether a line of the output is the quoted one, apart from spacing. A final `...` stands for any rest."""
    start = " ".join(quoted.removesuffix("...").split())
    lines = [" ".join(line.split()) for line in output.splitlines()]
    return any(line.startswith(start) if quoted.endswith("...") else line == start for line in lines)


def test_a_quotation_must_match_in_words_and_counts():
    output = "users    400\n638 of 800 test inputs"
    assert shows(output, "users 400") and shows(output, "638 of 800...")
    assert not any(shows(output, wrong) for wrong in ("users 40", "638 of 800", "637 of 800..."))


@pytest.mark.page
@pytest.mark.skipif(not shutil.which("npm") and not os.environ.get("CI"), reason="needs npm")
def test_the_tutorial_is_true(cli, capsys, real_model, empty_cache):
    real_model("all-MiniLM-L6-v2")
    output = ""
    for language, block in re.findall(r"```(\w+)\n(.*?)```", PAGE, re.DOTALL):
        if language == "sh" and block.startswith("silobench "):
            status, output, errors = cli(*shlex.split(block)[1:])
            assert status == 0, errors
        elif language == "sh":
            program, script = shlex.split(block)
            assert program == "python"
            runpy.run_path(str(ROOT / script), run_name="__main__")
        elif language == "python":
            exec(block, {})
            output = capsys.readouterr().out
        elif language == "csv":
            assert Path("tickets.csv").read_text().startswith(block)
        else:
            for line in block.splitlines():
                assert shows(output, line), f"The tutorial quotes\n{line}\nbut the output is\n{output}"

    run = silobench.Run("runs/tickets")
    quoted = re.findall(r"^\| `(.*?)` \| (.*?) \|.*\| (\d+) \|$", PAGE, re.MULTILINE)
    for (method, level, score), row in zip(quoted, run.table.itertuples(), strict=True):
        assert (method, level, int(score)) == (row.method, row.privacy, pytest.approx(100 * row.user_mean, abs=POINTS))
    assert run.decision["margin"] == 5 and 100 * run.decision["difference"] == pytest.approx(15, abs=POINTS)
    predicted = pd.read_csv("predicted.csv")
    assert len(predicted) == 3200 and (predicted["prediction"] == predicted["desk"]).mean() > 0.85
    assert set(json.loads(Path("app/model.json").read_text())["classes"]) == {"billing", "delivery", "login"}

    # The page to which the tutorial sends the reader lists the report's sections.
    listed = (ROOT / "docs/deciding.md").read_text(encoding="utf-8").partition("| section |")[2].partition("\n\n")[0]
    sections = re.findall(r"^\| (.*?) \|", listed, re.MULTILINE)
    report = Path("runs/tickets/report.html").read_text(encoding="utf-8")
    assert sections and set(sections) <= set(re.findall(r"<h2[^>]*>([^<]*)", report))
