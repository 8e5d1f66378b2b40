"""That each figure on the page and in its files says what it is, and agrees with the others."""

import re
import shlex
import shutil
import subprocess
from urllib.parse import unquote

import matplotlib.font_manager
import numpy as np
import pandas as pd
import pytest

import benchmarks
from reports.analysis.comparison import Comparison
from reports.costs.bill import bill_of
from reports.plots import plot as fonts
from reports.plots.plot import canvas, short_and_distinct
from reports.sections import prices
from tests.support import data, runs

SIDES = {"icl": ("few-shot", "local", 0.6), "fedavg": ("fedavg", "federated", 0.7)}
CLASSES = [f"class number {number}" for number in range(24)]


@pytest.fixture(scope="module")
def skewed(tmp_path_factory):
    """A run by balanced accuracy with 24 classes, and its page. Its users' ids look like pseudonyms."""
    from benchmarks.cli.main import main

    folder = tmp_path_factory.mktemp("skewed") / "run"
    run = runs.write(folder, SIDES, 23, 10, classes=CLASSES, metric="balanced-accuracy", prefix="pseudonym ")
    assert main(["report", str(folder)]) == 0
    return run


def test_every_export_has_the_interval_of_the_score(skewed):
    low, high = skewed.results["methods"][0]["score_ci95"]
    assert [low, high] != skewed.results["methods"][0]["ci95"]
    for table in (skewed.table, pd.read_csv(skewed.folder / "tables/table1.csv")):
        assert table.loc[0, ["score_ci95_low", "score_ci95_high"]].tolist() == pytest.approx([low, high])
    for name in ("table1.md", "table1.tex"):
        assert f"{100 * low:.1f}, {100 * high:.1f}" in (skewed.folder / "tables" / name).read_text()


def test_wins_and_losses_follow_the_runs_metric(skewed):
    gaps = (skewed.user_scores["icl"] - skewed.user_scores["fedavg"]).round(9)
    plain = skewed.predictions.pivot_table("score", "user", "method")
    assert (gaps == 0).sum() != (plain["icl"] == plain["fedavg"]).sum()
    page = (skewed.folder / "report.html").read_text()
    assert (
        f"for {(gaps > 0).sum()} of 23 users, the same for {(gaps == 0).sum()} and worse for {(gaps < 0).sum()}" in page
    )


def test_a_difference_from_a_baseline_is_shown_if_asked_for_and_says_which_way_it_subtracts(skewed, cli):
    page, difference = (skewed.folder / "report.html").read_text(), 100 * skewed.table["difference"][0]
    assert f"federating gains {-difference:+.1f} points" in page and "minus" not in page
    printed = cli("report", skewed.folder, "--baseline", "fedavg", "--out", "t.md")[1]
    assert "minus fedavg [95% CI]" in printed and f" {difference:+.1f} [" in printed


def test_a_tie_among_those_served_worst_is_named(tmp_path, cli):
    run = runs.write(tmp_path / "run", {"icl": ("few-shot", "local", np.repeat(np.arange(40) >= 14, 5))}, 40)
    cli("report", run.folder)
    assert "Under icl, the last of the 5 ties with 9 more users." in (run.folder / "report.html").read_text()


def test_the_users_served_worst_are_listed_under_names_that_are_nobodys_id(skewed):
    page, names = (skewed.folder / "report.html").read_text(), Comparison([skewed]).pseudonyms
    table = page.partition("Those who are served worst")[2].partition("</table")[0]
    assert all(f">{names[user]}<" in table for user in skewed.user_scores.idxmin())
    assert not set(names) & set(skewed.users["user"]) and names.str.startswith("pseudonym #").all()
    assert "These are pseudonyms" in page


def test_classes_and_their_commonest_confusion_are_named(skewed):
    wrong = skewed.predictions.query("method == 'icl' and label != prediction")
    counts = wrong.value_counts(["label", "prediction"])
    page = (skewed.folder / "report.html").read_text()
    (true, given, count), *_ = re.findall(r">(class number \d+) → (class number \d+)</td><td[^>]*>(\d+) of", page)
    assert counts[true, given] == int(count) == counts.max()
    from reports.analysis.confusions import Confusions
    from reports.sections import errors

    found = {"icl": Confusions.of(comparison := Comparison([skewed]), comparison.entries["icl"])}
    ticks = errors._recalls(comparison, found).figure.axes[0].get_yticklabels()
    assert {tick.get_text().rpartition(" (")[0] for tick in ticks} < set(CLASSES) and len(ticks) == 12


def test_axes_and_columns_name_the_figure_that_they_hold(tmp_path):
    chances = {"icl": ("few-shot", "local", 0.6)}
    comparison = Comparison([runs.write(tmp_path, chances, 10)])
    plot = prices.cost(comparison, {"icl": bill_of(comparison, comparison.entries["icl"])})
    assert "mean accuracy of a user" in plot.caption
    assert plot.numbers["user_mean_accuracy"][0] == comparison.entries["icl"].result.user_mean


def test_where_lower_is_better_the_best_is_drawn_highest():
    from reports.plots import lines
    from reports.units import Units

    heights = []
    for units in (Units(), Units(1, lower_is_better=True)):
        axes = canvas(2)[1]
        lines.draw(None, axes, {"low": [(0, 0.2, None)], "high": [(0, 0.8, None)]}, units=units)
        heights.append(np.diff(axes.get_ylim())[0])
    assert heights[0] > 0 > heights[1]


def test_no_figures_file_has_a_column_called_only_score(skewed):
    columns = {name for file in skewed.folder.glob("figures/*.csv") for name in pd.read_csv(file)}
    assert "balanced_accuracy" in columns and not columns & {"score", "mean", "ci95_low", "icl", "bytes"}


def test_on_a_phone_no_number_is_cut_and_the_page_has_a_dark_theme(skewed, browser):
    page = browser.new_page(viewport={"width": 390, "height": 800}, color_scheme="dark")
    page.goto((skewed.folder / "report.html").as_uri())
    page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
    assert (
        page.evaluate("Math.max(...[...document.querySelectorAll('td')].map(c => c.getBoundingClientRect().right))")
        <= 390
    )
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    # The heat map's letters have 8 points in a figure of 446.
    assert 8 * page.evaluate("document.getElementById('confusions').width") / 446 >= 9.9
    assert page.locator("figure:has(#confusions) .hint").is_visible()
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(26, 26, 26)"
    alts = page.evaluate("[...document.images].map(image => image.alt)")
    assert len(alts) > 4 and all(re.search(r"\d", alt) for alt in alts)


@pytest.mark.page
def test_the_page_tells_how_to_repeat_its_run_and_its_links_lead_to_files(cli, tmp_path, monkeypatch):
    rows = [f"u{n % 5},text {n},{'ab'[n % 3 > 0]}" for n in range(60)]
    table = data.write(tmp_path / "my tickets.csv", "\n".join(["user,text,label", *rows]))
    run = benchmarks.run(table, methods=["user-majority"], split_seed=7, out="it's; here")
    assert cli("report", run.folder, "--out", "page.html")[0] == 0
    for file in (run.folder / "report.html", tmp_path / "page.html"):
        links = [unquote(link) for link in re.findall(r'href="([^#"]+)"', file.read_text()) if link != "data:,"]
        assert any(link.endswith("run.toml") for link in links) and all((file.parent / one).is_file() for one in links)
    page, file_page = (tmp_path / "page.html").read_text(), (run.folder / "report.html").read_text()
    assert 'href="figures/users.csv"' in file_page and str(tmp_path) not in page
    assert "split_seed=7," in page and 'href="tables/table1.tex"' in file_page
    command = shlex.split(re.findall("<code>(.*)</code>", page)[-1].replace("&#39;", "'").replace("&#34;", '"'))
    assert cli(*command[1:])[0] == 0
    assert benchmarks.Run("again-0").predictions.equals(run.predictions)


def test_the_latex_compiles_and_fits_the_page(cli, tmp_path):
    long = {"a-very-long-name-of-a-variant-" + "x" * 30: ("few-shot", "local", 1.0), **runs.many(18)}
    folders = [runs.write(tmp_path / f"{seed}", long, 6, seed=seed).folder for seed in (0, 1)]
    assert cli("report", *folders, "--out", "t.tex")[0] == 0
    text, joined = (tmp_path / "t.tex").read_text(), Comparison([benchmarks.Run(folder) for folder in folders])
    best = max(joined.results.methods, key=lambda method: method.user_mean)
    assert rf"\textbf{{{100 * best.user_mean:.1f} " in text and text.count(r"\textbf") == 1
    assert r"\label{tab:silobench-t}" in text and f"{100 * best.difference.user_mean:+.1f}" in text
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex on PATH")
    from reports.render import latex

    hostile = latex.text('日本語 é ñ « "q" \\input{x} 5% $ ~ ^ _ # & 😀')
    document = rf"\documentclass{{article}}\begin{{document}}\input{{t}}\raggedright {hostile}\end{{document}}"
    (tmp_path / "paper.tex").write_text(document)
    done = subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper.tex"], capture_output=True, errors="replace")
    assert done.returncode == 0 and not re.search("Overfull|Float too large", done.stdout), done.stdout


def test_letters_that_no_font_has_get_a_notice_and_others_another_font(cli, tmp_path):
    # No font has a letter of the last Unicode plane for ideographs. Matplotlib's STIX has the script A.
    run = runs.write(tmp_path / "run", SIDES, 3, classes=["\U00030001", "\U0001d49c"])
    status, _, notices = cli("report", run.folder)
    assert status == 0 and "No installed font has the letters \U00030001," in notices
    figure, axes = canvas(1)
    title = axes.set_title("\U0001d49c")
    assert fonts.cover(figure) == ""
    font = matplotlib.font_manager.findfont(matplotlib.font_manager.FontProperties(family=title.get_fontfamily()[-1:]))
    assert 0x1D49C in matplotlib.font_manager.get_font(font).get_charmap()


def test_two_long_labels_never_shorten_to_the_same():
    labels = ["customer wants a refund for the order", "customer wants a receipt for the order", "other"]
    assert len(set(short_and_distinct(labels, 18))) == 3


def test_memory_follows_the_examples_not_users_times_classes():
    from silo_core.metrics import METRICS

    labels, users = [f"c{n % 1000}" for n in range(20_000)], np.arange(20_000) // 2
    ratios = METRICS["macro-f1"].ratios(labels, ["c0"] * 20_000, np.array([x == "c0" for x in labels], float), users)
    assert len(ratios.numerator) <= 30_000 and len(ratios.scores()) == 10_000
