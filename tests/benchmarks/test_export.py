"""An export predicts and learns in a real browser as its saved method does in Python."""

import io
import json
import os
import shutil

import numpy as np
import pytest
from PIL import Image

import silobench
from tests.support import reviews, tables
from tests.support.exports import in_browser, opened

pytestmark = [
    pytest.mark.xdist_group("export"),
    pytest.mark.skipif(not shutil.which("npm") and not os.environ.get("CI"), reason="needs npm"),
]
ROUNDS = {"rounds": 4, "cohort": 4, "curve_points": 1, "tune": False}
ODD_TEXTS = ["", "  good\r\n DAY <end> [SEP] ", "e\u0301 \U0001f600 bad", "a lovely day " * 60]


@pytest.fixture
def check(cli, browser):
    """Exports each method of a run, and compares it with Python without and with the examples."""

    def compare(run, inputs, examples, labels, tolerance=0.005):
        assert not run.failures
        for name in run.table["method"]:
            status, _, error = cli("export", run.folder / "models" / name, "--out", name)
            assert status == 0, error
            model = silobench.Model(run.folder / "models" / name)
            with opened(browser, name) as page:
                for own, given in [([], []), (examples[:3], labels[:3]), (examples, labels)]:
                    made, probabilities = in_browser(page, inputs, own, given)
                    mine = model.for_user(own, given)
                    if not model.classes:
                        np.testing.assert_allclose(
                            made, np.array(mine.predict(inputs), float), 1e-4, 1e-4, err_msg=name
                        )
                        continue
                    expected = mine.predict_proba(inputs)
                    np.testing.assert_allclose(probabilities, expected, atol=tolerance, err_msg=f"{name} {len(own)}")
                    assert np.mean(np.array(made) == mine.predict(inputs)) >= 0.9, name

    return compare


@pytest.mark.parametrize(
    "kind", ["class", *(pytest.param(one, marks=pytest.mark.slow) for one in ("ordinal", "multi-label"))]
)
def test_methods_on_texts(kind, check, tiny_encoder, tiny_lm):
    encoder, frame = {"model": tiny_encoder, "max_tokens": 24}, reviews.frame()
    options = {
        "local-ridge": encoder,
        "fed-ridge-personal": encoder | {"method": "fed-ridge", "personalise": True},
        "adapted": {"method_options": {"model": str(tiny_lm), "max_tokens": 12, "calibrate": kind == "ordinal"}},
    }
    if kind != "ordinal":
        options |= {"similarity": encoder}
    if kind == "class":
        options |= {
            "prototypes": encoder,
            "fedavg-frozen": encoder | ROUNDS,
            "on-the-prompt": {"method": "fedavg-frozen", "model": tiny_lm} | ROUNDS,
            "on-top": {"method": "adapted", "wraps": "on-the-prompt"},
            "residual": {
                "wraps": "fedavg-frozen",
                "encoder": tiny_encoder,
                "max_tokens": 24,
                "class_weights": "balanced",
            },
        }
    run = tables.run(frame, list(options), options=options, **reviews.KINDS[kind])
    texts, labels = list(frame["text"]), frame[reviews.KINDS[kind].get("label_column", "label")].tolist()
    check(run, texts[:10] + ODD_TEXTS, texts[10:50], labels[10:50])


@pytest.mark.parametrize("kind", ["class", "three", "ordinal", "multi-label", "number"])
def test_methods_on_tables(kind, check):
    table = tables.with_labels(tables.patients(1500, sites=3), kind).astype({"dose": object})
    table.loc[::7, "dose"], table.loc[::11, "ward"], table.loc[::13, "ward"] = None, "n/a", " EAST"
    # A step in the labels that no linear model fits, so that trees are grown.
    table.loc[table["age"].between(40, 50), "label"] = table["label"].max()
    settings = {} if kind in ("class", "three") else {"kind": kind}
    run = tables.run(table, ["local-trees", "fed-linear-personal", "fed-trees-personal"], **settings)
    rows = table.drop(columns=["user", "label"]).to_dict("records")
    labels = [list(filter(None, one.split("|"))) if kind == "multi-label" else one for one in table["label"].tolist()]
    check(run, rows[:40], rows[100:520], labels[100:520], tolerance=1e-4)


def test_a_table_with_a_text(check, tiny_encoder):
    table = tables.with_labels(tables.patients(300)).assign(note=["good day", "bad", "", "awful fun"] * 75)
    options = {"fed-linear-personal": {"encoder": tiny_encoder}}
    run = tables.run(table, list(options), options=options, feature_columns="*", text_column="note")
    rows = table.drop(columns=["user", "label"]).to_dict("records")
    check(run, rows[:20], rows[20:40], list(table["label"][20:40]))


def test_the_default_encoder_is_exported_in_8_bits(check, real_model, tmp_path):
    real_model("all-MiniLM-L6-v2")
    texts, labels = (list(reviews.frame()[name]) for name in ("text", "label"))
    check(
        tables.run(reviews.frame(), ["fed-ridge-personal"]), texts[:10] + ODD_TEXTS, texts[10:30], labels[10:30], 0.02
    )
    assert sum(file.stat().st_size for file in tmp_path.glob("fed-ridge-personal/*.*")) < 30e6


def test_a_cell_that_may_be_a_number_or_a_category_must_say_which(cli, browser):
    run = tables.run(tables.with_labels(tables.patients(200)), ["local-linear"])
    assert cli("export", run.folder / "models/local-linear", "--out", "app")[0] == 0
    row = {"age": 50, "dose": "4.5", "smoker": "yes"}
    with opened(browser, "app") as page:
        for cell in ("1,200 kg", "4/5", "3 out of 5", "+5%", "1st"):
            with pytest.raises(Exception, match="as a plain number"):
                in_browser(page, [row | {"ward": cell}])
        assert len(in_browser(page, [row | {"ward": cell} for cell in ({"category": "1st"}, "B12", "10-20")])[0]) == 3
        with pytest.raises(Exception, match='no column "ward"'):
            in_browser(page, [row])


def test_methods_on_images(check, tiny_resnet, tmp_path):
    random, images, labels = np.random.default_rng(0), [], ["dark", "light"] * 20
    for number, label in enumerate(labels):
        (folder := tmp_path / "images" / f"u{number % 4 // 2}" / label).mkdir(parents=True, exist_ok=True)
        pixels = random.integers(128, size=(*random.integers(9, 70, 2), 3), dtype=np.uint8) + 100 * (number % 2)
        Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
        (folder / f"{number}.png").write_bytes(file.getvalue())
        images.append(file.getvalue())
    options = {name: {"model": tiny_resnet, "image_size": 32} for name in ("prototypes", "fed-ridge-personal")}
    check(tables.run(tmp_path / "images", list(options), options=options), images[:10], images[10:], labels[10:], 0.02)


@pytest.fixture(scope="module")
def done(tmp_path_factory, tiny_encoder, tiny_lm):
    frame = reviews.frame().replace({"label": {"good": "<b>good</b>"}})
    options = {
        "local-ridge": {"model": tiny_encoder},
        "fed-ridge": {"model": tiny_encoder},
        "few-shot": {"model": tiny_lm},
        "fedavg": ROUNDS | {"hidden": 4},
        "personalised": {"model": tiny_encoder, "frozen": True} | ROUNDS,
    }
    return tables.run(frame, list(options), options=options, out=tmp_path_factory.mktemp("export") / "run")


def test_the_page_learns_without_a_network_and_holds_nobodys_text(done, cli, browser, tmp_path):
    assert cli("export", done.folder / "models/local-ridge", "--out", "app")[0] == 0
    assert not any(b"secret" in file.read_bytes() for file in (tmp_path / "app").glob("*.json"))
    with opened(browser, "app") as page:
        page.click("#check")
        assert page.locator("#agreement:not(:empty)").inner_text().startswith("16 of 16")
        page.context.set_offline(True)
        page.fill("textarea", "<i>awful</i> day")
        for label in ("bad", "<b>good</b>"):
            page.click("#forget")
            page.select_option("#label", label)
            for _ in range(6):
                page.click("#learn")
            page.locator("#examples li:nth-child(6)").wait_for()
            assert page.locator("#prediction:not(:empty)").inner_text() == f"Prediction: {label}"
        assert page.inner_text("#examples li") == "<i>awful</i> day: <b>good</b>"
    with opened(browser, "app") as page, pytest.raises(Exception, match='The label "other" is none of'):
        in_browser(page, ["day"], ["day"], ["other"])


def test_a_run_folder_stands_for_its_winner(cli, tmp_path):
    run = tables.run(tables.with_labels(tables.patients(200)), ["local-linear", "fed-linear"])
    assert cli("export", run.folder, "--out", "app")[0] == 0
    assert json.loads((tmp_path / "app/model.json").read_text())["method"] == run.winner.name


@pytest.mark.parametrize(
    ("name", "cause"),
    [("few-shot", "with shots"), ("fedavg", "fedavg runs only in Python"), ("personalised", "fine-tuning")],
)
def test_other_methods_are_refused_by_name(done, cli, tmp_path, name, cause):
    status, _, error = cli("export", done.folder / "models" / name, "--out", "app")
    assert status == 2 and f"{name} cannot be exported" in error and cause in error and not list(tmp_path.iterdir())


def test_nothing_is_overwritten_released_or_half_written(done, cli, tmp_path, empty_cache, monkeypatch):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/index.html").write_text("mine")
    assert "is not empty" in cli("export", done.folder / "models/fed-ridge", "--out", "app")[2]
    assert (tmp_path / "app/index.html").read_text() == "mine"
    private = shutil.copytree(done.folder / "models/fed-ridge", tmp_path / "unreleased/fed-ridge")
    for folder in (private, shutil.copytree(done.folder / "models/fed-ridge", private / "parts/inner")):
        assert "not to be given to others" in cli("export", folder, "--out", "new")[2]
    monkeypatch.setenv("PATH", "")
    assert "Install Node.js" in cli("export", done.folder / "models/fed-ridge", "--out", "new")[2]
    assert {path.name for path in tmp_path.iterdir()} == {"app", "cache", "unreleased"}
