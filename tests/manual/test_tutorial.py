"""Follow docs/tutorial.md with the real default models, and check what it tells the reader to expect."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

import silobench

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
DECIMAL = r"[-+]?\d+\.\d+"
TIME_AT_END = r"(\d+\.\d\*?|[\d.,]+ (s|min|h))$"
POINTS = 4
"""How far a score may be from the quoted one. Another CPU rounds differently, which can flip a few predictions."""


def shows(output, quoted):
    """Return whether a line of the output is the quoted one, apart from spacing, times and small changes of scores."""

    def split(line):
        text = re.sub(TIME_AT_END, "", " ".join(line.split()))
        return re.sub(DECIMAL, "#", text), [float(number) for number in re.findall(DECIMAL, text)]

    words, numbers = split(quoted.removesuffix("..."))
    for line_words, line_numbers in map(split, output.splitlines()):
        same_words = line_words.startswith(words) if quoted.endswith("...") else line_words == words
        if same_words and line_numbers[: len(numbers)] == pytest.approx(numbers, abs=POINTS):
            return True
    return False


def test_a_quotation_must_match_in_words_counts_and_scores():
    output = "few-shot  local  45.0  [33.8, 57.5]  16.9\n40 of 400 users"
    assert shows(output, "few-shot local 46.2 [35.0, 57.5] 0.2*") and shows(output, "40 of 400...")
    for wrong in ("few-shot local 55.0 [33.8, 57.5] 16.9", "few-shot pooled 45.0 [33.8, 57.5] 16.9", "41 of 400 users"):
        assert not shows(output, wrong)


@pytest.mark.page
def test_the_tutorial_is_true(cli, capsys, real_model, empty_cache):
    real_model("all-MiniLM-L6-v2"), real_model("SmolLM2-135M-Instruct")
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

    table = silobench.Run("runs/tickets").table.set_index("method")
    score = table["user_mean"]
    assert score["few-shot"] <= score["user-majority"] < score["prototypes"]
    assert table["difference_high"]["prototypes"] < 0
    assert score["private"] > score["prototypes"]  # its noise is new each time
    report = Path("runs/tickets/report.html").read_text(encoding="utf-8")
    sections = re.findall(r"^\| (.*?) \|", PAGE.partition("| section |")[2].partition("\n\n")[0], re.MULTILINE)
    assert sections and set(sections) <= set(re.findall(r"<h2[^>]*>([^<]*)", report))
