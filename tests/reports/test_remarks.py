"""Reports describe a method by its stored facts, and never by its name."""

import json

from reports.analysis.comparison import Comparison
from reports.analysis.verdict import verdict_of
from reports.render import plain, table1
from reports.store.run import StoredRun
from reports.wording.summary import summary_of
from tests.support import runs


def edited(run, **fields_by_name):
    file = run.folder / "results.json"
    content = json.loads(file.read_text())
    for result in content["methods"]:
        result |= fields_by_name.get(result["name"], {})
    file.write_text(json.dumps(content))
    return StoredRun(run.folder)


def all_notes(*joined):
    comparison = Comparison(joined)
    return " ".join(summary_of(comparison, verdict_of(comparison)).all_notes)


def printed(*joined):
    return " ".join(plain.text(Comparison(joined)).split())


def test_remarks_are_shown_for_any_method_and_merged_over_seeds(tmp_path):
    methods = {"own": ("mine:OWN", "local", 0.6), "fl": ("fedavg", "federated", 0.7)}
    seeds = [
        edited(
            runs.write(tmp_path / str(seed), methods, 5, seed=seed),
            own={"remarks": ["a prior", f"k={seed}"], "options": {"model": "anything"}},
            fl={"remarks": ["masked updates"], "warnings": ["slow"]},
        )
        for seed in (0, 1)
    ]
    said = printed(*seeds)
    assert "fl: slow." in said and "a prior" not in said and "minus" not in said
    assert "own: a prior; k=0; k=1. fl: lstm; masked updates; slow." in all_notes(*seeds)


def test_without_a_verdict_every_remark_and_the_difference_are_printed(tmp_path):
    run = runs.write(tmp_path, {"a": ("mine:OWN", "local", 0.6), "b": ("mine:OWN", "local", 0.7)}, 5)
    said = printed(edited(run, a={"remarks": ["a prior"]}))
    assert "a: a prior." in said and "minus a [95% CI]" in said


def test_any_method_with_a_constant_answer_is_a_baseline_to_beat(tmp_path):
    run = runs.write(tmp_path, {"own": ("mine:OWN", "local", 0.9), "fl": ("fedavg", "federated", 0.6)}, 40)
    assert "Caution" not in printed(run)
    assert "beats always answering the last label." in printed(edited(run, own={"constant_answer": "the last label"}))


def test_results_from_before_constant_answer_get_it_when_read(tmp_path):
    methods = {"a": ("majority", "pooled", 0.5), "b": ("user-majority", "local", 0.5), "c": ("majority", "pooled", 0.5)}
    run = runs.write(tmp_path, methods | {"majority": ("few-shot", "local", 0.5)}, 3)
    content = json.loads((tmp_path / "results.json").read_text())
    for result in content["methods"]:
        del result["constant_answer"], result["remarks"]
    (tmp_path / "results.json").write_text(json.dumps(content))
    found = [result["constant_answer"] for result in edited(run, c={"constant_answer": "its own"}).results["methods"]]
    assert found == ["everyone's commonest label", "the user's own commonest label", "its own", None]


def test_a_method_that_wraps_another_may_pass_on_its_details_without_its_options(tmp_path):
    details = {"train_users": 5, "delta": 1e-5, "noise_multiplier": 1.5, "attacking_users": 2, "scored_attackers": 0}
    details |= {"guarded_texts": 9, "flagged_texts": 4}
    run = runs.write(tmp_path, {"outer": ("wrapper", "federated-dp", 0.7), "icl": ("few-shot", "local", 0.6)}, 5)
    text = all_notes(edited(run, outer={"details": details, "epsilon": 2}))
    assert "noise multiplier 1.5;" in text and "2 users attack" in text and "the guard flagged 4 of 9 texts" in text


def test_a_look_that_has_only_begun_is_not_called_one_on_unseen_inputs(tmp_path):
    run = runs.write(tmp_path, {"icl": ("few-shot", "local", 0.6), "fl": ("fedavg", "federated", 0.7)}, 40)
    comparison = Comparison([run])
    comparison.results.data.test_examples *= 2
    assert "scored on 200 test examples. " in plain.text(comparison)
    assert "left out" not in table1.table([comparison]).caption
