"""The whole verdict as a browser shows it, in each state, on a desktop and on a phone."""

import re
import shutil
from base64 import b64decode
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import silobench
from tests.support import reviews, runs, sites
from tests.support.command_line import output_of

SECTIONS = ["What to choose", "For whom it is better or worse", "What it costs", "What it reveals", "Where it errs"]
SECTIONS += ["How to repeat it"]
SCORES = "On 200 users, in mean accuracy of a user, icl (prompted) scores {local}%, and fl (lstm) {federated}%. "
MARGIN = "(95% interval {low} to {high}). To be worth it, it must gain over "
PREDICT = (
    "Most methods can be exported for an app. To predict, given a table of new inputs and a table of the {who}' "
    "labelled examples (in this page's folder): silobench predict . inputs.csv --history labelled.csv "
    "--out predicted.csv"
)


def made_up(local, federated, **more):
    methods = {"icl": ("few-shot", "local", local), "fl": ("fedavg", "federated", federated)}
    return runs.write(Path("run"), methods | {"habit": ("user-majority", "local", 0.4)}, 200, **more).folder


def ratings(encoder):
    options = {"fed-ridge": {"model": encoder, "penalty": 0.01}}
    settings = {"methods": ["user-majority", "fed-ridge"], "options": options, **reviews.KINDS["ordinal"]}
    return silobench.run(reviews.frame(40), **settings, out="run").folder


def real_sites(_):
    sites.write_files(sites.patients())
    sites.init("--classes", "ill,well", "--methods", "local-linear,fed-linear", "--margin", "30", "--looks", "1")
    sites.finish_in_threads()
    return Path("study/a/run")


STATES = {
    "local": (
        lambda _: made_up(0.8, 0.6),
        f"Stay local: use icl {SCORES}So federating loses {{size}} points, a gain of {{gain}} points {MARGIN}2. "
        f"Next, use icl. {PREDICT}",
    ),
    "federate": (
        lambda _: made_up(0.6, 0.8),
        f"Federate: use fl {SCORES}So federating gains {{gain}} points {MARGIN}2. Next, use fl. {PREDICT}",
    ),
    "undecided": (
        lambda _: made_up(0.7, 0.7),
        f"Not decided yet: icl or fl {SCORES}So federating gains {{gain}} points {MARGIN}2. "
        "To settle it, score the best methods further (in this page's folder): silobench decide .",
    ),
    "synthetic": (
        lambda _: made_up(0.6, 0.8, demo=True),
        "A demonstration on synthetic data, which decides nothing The users and their examples are made up. To decide, "
        f"run on real data. {SCORES}So federating gains {{gain}} points {MARGIN}2.",
    ),
    "ratings": (
        ratings,
        "Federate: use fed-ridge On 40 users, in mean absolute error of a user (lower is better), user-majority (the "
        "user's own commonest training label, or their median rating) scores {local}, and fed-ridge (a small model "
        "that users fit together) {federated}. So federating lowers the error by {size}, a gain of {gain} "
        f"{MARGIN}0.08. Next, use fed-ridge. {PREDICT}",
    ),
    "sites": (
        real_sites,
        "Stay local: use local-linear On 3 sites, in mean accuracy of a site, local-linear (a linear model that each "
        "site fits alone) scores {local}%, and fed-linear (a linear model that sites fit together) {federated}%. So "
        f"federating gains {{gain}} points {MARGIN}30. Next, use local-linear. {PREDICT}",
    ),
}


def text_of(page, selector):
    return " ".join(page.inner_text(selector).split())


def cells_of(table):
    return {
        row[0]: row[1:] for row in table.evaluate("t => [...t.rows].map(r => [...r.cells].map(c => c.textContent))")
    }


@pytest.mark.parametrize("state", STATES)
def test_the_whole_verdict_agrees_with_the_tables(state, browser, request):
    make, expected = STATES[state]
    run = silobench.Run(make(request.getfixturevalue("tiny_encoder") if state == "ratings" else None))
    printed, decision = " ".join(output_of("report", run.folder).split()), run.decision
    factor, decimals = (1, 2) if state == "ratings" else (100, 1)
    exported = pd.read_csv(run.folder / "tables/table1.csv").set_index("method")["user_mean"]
    if state != "sites":  # they have only totals
        means = run.predictions.groupby(["method", "user"])["score"].mean().groupby("method").mean()
        assert exported.to_dict() == pytest.approx(means.to_dict())
    scores = {side: exported[name] for side, name in decision["finalists"].items()}
    gain = (scores["federated"] - scores["local"]) * (-1 if state == "ratings" else 1)
    figures = {side: f"{factor * score:.{decimals}f}" for side, score in scores.items()}
    ends = zip(["gain", "low", "high"], [gain, *decision["interval"]], strict=True)
    figures |= {name: f"{factor * value:+.{decimals}f}" for name, value in ends}
    figures |= {"size": figures["gain"][1:], "who": "sites" if state == "sites" else "users"}
    expected = expected.format(**figures)

    for width in (1280, 360):
        page = browser.new_page(viewport={"width": width, "height": 800})
        page.goto((run.folder / "report.html").absolute().as_uri())
        assert text_of(page, ".verdict") == expected
        assert re.search(r"On \d+ .*? must gain over", expected)[0] in printed
        assert page.evaluate("document.querySelector('.verdict').getBoundingClientRect().bottom") <= 800
        assert page.locator("section:not(.verdict) > h2").all_inner_texts() == SECTIONS
        assert width == 360 or page.evaluate("document.documentElement.scrollHeight") <= 7 * 800
        assert "habit" not in page.inner_text("body")

        finalists, every = (cells_of(page.locator(".choice table").nth(place)) for place in (0, 1))
        local, federated = decision["finalists"].values()
        assert finalists[local][-2:] == [figures["local"], ""]
        assert finalists[federated][-2:] == [figures["federated"], "{gain} [{low}, {high}]".format(**figures)]
        column = next(place for place, title in enumerate(every["method"]) if "mean" in title and "CI" in title)
        shown = {name: float(row[column].split()[0]) for name, row in every.items() if name != "method"}
        assert shown == pytest.approx((factor * exported).to_dict(), abs=0.51 / 10**decimals)

        page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
        edges = "[...document.querySelectorAll('td, p, pre, li')].map(one => one.getBoundingClientRect().right)"
        assert width == 1280 or max(page.evaluate(edges)) <= width
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert not re.search(r"`|\bRUN\b|\[none\]|\bnan\b|\b1 (test example|user|site)s", page.inner_text("body"))


def test_the_letters_of_figures_can_be_read_on_a_phone_and_the_open_ones_need_no_scrolling(browser):
    output_of("report", made_up(0.6, 0.8))
    page = browser.new_page(viewport={"width": 360, "height": 800})
    page.goto(Path("run/report.html").absolute().as_uri())
    assert page.evaluate("[...document.querySelectorAll('section > figure img')].map(one => one.width)") == [360] * 3
    page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
    for pixels, address in page.evaluate("[...document.images].map(one => [one.width, one.src])"):
        svg = b64decode(address.partition(",")[2]).decode()
        smallest = np.array(re.findall(r"font(?:-size)?:[^;\"]*?([\d.]+)px", svg), float).min()
        assert smallest * pixels / float(re.search(r'width="([\d.]+)pt', svg)[1]) >= 9.9


def test_a_run_of_an_earlier_release_shows_only_the_look_that_decided(browser):
    shutil.copytree(Path(__file__).parents[1] / "formats/1/26fbbe5/files/decided", "run")
    printed, decision = output_of("report", "run"), silobench.Run("run").decision
    page = browser.new_page()
    page.goto(Path("run/report.html").absolute().as_uri())
    every, exported = cells_of(page.locator(".choice table").nth(1)), pd.read_csv("run/tables/table1.csv")
    for side, name in decision["finalists"].items():
        score = f"{100 * decision['scores'][side]:.1f}"
        assert f"{score}%" in text_of(page, ".verdict") and every[name][2].startswith(score) and f"{score} [" in printed
        assert exported.query("method == @name")["user_mean"].iloc[0] == pytest.approx(decision["scores"][side])
    assert f"scored on {decision['test_examples']:,} test examples" in printed
    assert "silobench decide again-0" in page.inner_text(".repeat")
