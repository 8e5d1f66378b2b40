"""Promise 2: what users stored with a release opens whole in every later one."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import benchmarks
from privacy_audit.results import Audit
from tests.promises import stored_files
from tests.promises.record import VALUES
from tests.support.command_line import output_of

REWRITER = r".*/guard_rewriter was"  # it named a language model, and now says whether the adapter is used
# Figures that a later release computes differently on purpose, from files that it still reads whole.
INTERVALS = r"(reports/|/\d).*ci95"  # no half-width is below 3.7/n, and an interval over several seeds is Welch's
CORRECTED = {
    "dd269c8": rf"{INTERVALS}|{REWRITER}|device_file/fits/",  # an app gets only `memory_share` of a device's memory
    # The verdict's interval allows for users of a kind that the sample lacks. A rewrite has named placeholders.
    "26fbbe5": rf"{INTERVALS}|{REWRITER}|.*/decision/(interval/|more_users)|guard_adapter/text",
}


def differences(released, today, place=""):
    """Return a line for each released value that is missing or different today. New keys are allowed."""
    if isinstance(released, dict) and isinstance(today, dict):
        lines = [f"{place}/{key} is gone" for key in released if key not in today]
        pairs = [(key, value, today[key]) for key, value in released.items() if key in today]
    elif isinstance(released, list) and isinstance(today, list) and len(released) == len(today):
        lines, pairs = [], zip(range(len(released)), released, today, strict=True)
    elif today == (pytest.approx(released, rel=1e-4, abs=1e-5) if isinstance(released, float) else released):
        return []
    else:
        return [f"{place} was {released}, and is {today}"]
    for key, before, now in pairs:
        lines += differences(before, now, f"{place}/{key}")
    return lines


def key_paths(value, prefix=""):
    """Return every key of a JSON value, with nested ones as `outer.inner`."""
    if isinstance(value, list):
        return {path for item in value for path in key_paths(item, prefix)}
    items = value.items() if isinstance(value, dict) else ()
    return {path for key, item in items for path in [prefix + key, *key_paths(item, f"{prefix}{key}.")]}


def uncorrected(release, lines):
    return [line for line in lines if not re.match(CORRECTED.get(release.name, "$"), line)]


def read_json(path):
    return json.loads(Path(path).read_text())


@pytest.mark.parametrize("reader", stored_files.READERS)
def test_stored_files_give_the_values_that_the_release_gave(release, reader):
    released = read_json(release / VALUES).get(reader)
    if released is None:
        pytest.skip("this format is newer than the release")
    found = differences(released, stored_files.READERS[reader](), reader)
    assert uncorrected(release, found) == []


@pytest.mark.parametrize("folder", ["run", "seeds/seed-1"])
def test_a_run_folder_opens_whole(release, folder):
    run = benchmarks.Run(folder)
    assert not [
        line for line in differences(read_json(f"{folder}/results.json"), run.results) if not re.match(REWRITER, line)
    ]
    for name in ("predictions", "users"):
        stored = pd.read_parquet(f"{folder}/{name}.parquet")
        pd.testing.assert_frame_equal(getattr(run, name)[stored.columns], stored)


def test_the_report_shows_every_method_and_the_spent_epsilon(release):
    output_of("report", "run")
    page, methods = Path("run/report.html").read_text(), read_json("run/results.json")["methods"]
    assert all(method["name"] in page for method in methods)
    assert f"ε={methods[-1]['epsilon']:.2g}" in page


def test_adding_a_method_to_a_run_folder_keeps_the_stored_results(release):
    before, rows = read_json("run/results.json"), pd.read_parquet("run/predictions.parquet")
    run = benchmarks.run(config="config.toml", methods=["majority"], out="run")
    kept = [method for method in run.results["methods"] if method["name"] != "majority"]
    assert uncorrected(release, differences(before["methods"], kept)) == [] and len(run.table) == len(kept) + 1
    kept_rows = run.predictions.query("method != 'majority'").reset_index(drop=True)
    pd.testing.assert_frame_equal(kept_rows[rows.columns], rows)
    assert benchmarks.Model("run/models/private").classes == before["classes"]


def assert_same_predictions(repeated, methods):
    today, stored = (
        run.predictions[run.predictions["method"].isin(methods)] for run in (repeated, benchmarks.Run("run"))
    )
    for column in ("method", "example", "prompt", "other_prompts", "prediction"):
        assert today[column].to_json(orient="values") == stored[column].to_json(orient="values"), column
    had_scores = stored["label_scores"].notna().to_numpy()  # a method may have gained scores since
    scores = [np.stack(rows["label_scores"][had_scores]) for rows in (today, stored)]
    np.testing.assert_allclose(*scores, atol=1e-3)


def test_the_stored_settings_repeat_the_run(release):
    repeated = benchmarks.run(config="run/run.toml", out="repeated")
    assert_same_predictions(repeated, [method["name"] for method in read_json("run/results.json")["methods"]])
    output_of("check", "repeated", "--against", "expected.json")


def test_a_users_settings_and_templates_give_the_same_prompts_and_predictions(release):
    # Not `private`: since dd269c8, its default `class_weights` changed so that it cannot depend on users' data.
    methods = ["similarity", "few-shot", "public", "fedavg"]
    assert_same_predictions(benchmarks.run(config="config.toml", methods=methods, out="repeated"), methods)


def test_an_audit_opens_whole_and_its_run_can_be_audited_again(release):
    stored = read_json("run/audit/audit.json")
    assert differences(stored, Audit.model_validate(stored).model_dump(mode="json")) == []
    output_of(*stored_files.AUDIT, "--epochs=1")
    repeated = read_json("run/audit/audit.json")
    assert set(key_paths(stored)) <= set(key_paths(repeated))
    for name in ("examples", "victim_accuracy", "attribute_skew"):
        assert differences(stored[name], repeated[name], name) == []
