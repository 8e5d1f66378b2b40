"""Have whichever Silobench is imported write small files of every stored format, and read such files.

`write_all` and every reader work in the current folder. All data here is synthetic.
"""

import csv
import json
import shutil
from pathlib import Path

import pandas as pd
import transformers
from PIL import Image

import benchmarks
from tests.promises.weights import fill_weights, remove_weights
from tests.support import tiny_models
from tests.support.command_line import call, output_of

WORDS = {"joy": "good glad lovely fun".split(), "gloom": "bad sad awful tired".split()}
FILLER = "the day was a film with my old house and tea i am nurse who saw it".split()
TEXTS = ["the day was lovely", "a sad old film", "i am a nurse", "my tea was awful and the house was bad"]

CLASSES = """\
instruction = "Is it {classes}?"
ensemble = ["a day of {class}", "it was {class}"]

[classes]
joy = "good"
gloom = "bad"

[[demonstrations]]
text = "a fun film"
label = "joy"
"""
TEMPLATE = """\
example = "Note: {text} Mood: {label}"
separator = " | "
"""
DEVICE = "download_mbps = 10\nupload_mbps = 2\ntflops = 0.5\nmemory_gb = 1\nstorage_gb = 8\n"
CONFIG = """\
task = "notes.csv"
seed = 3
device = "cpu"
keep_prompts = true

[data]
classes = "classes.toml"
attributes = "town"
users = 8

[methods.user-majority]

[methods.similarity]
model = "encoder"
ensemble = true

[methods.few-shot]
model = "language-model"
shots = 2
template = "template.toml"

[methods.public]
method = "calibrated"
model = "language-model"
shots = 1
demos = "public"

[methods.fedavg]
hidden = 8
rounds = 2
cohort = 4
curve_points = 2
tune = false

[methods.private]
method = "fedavg-frozen"
model = "encoder"
epsilon = 8
rounds = 2
cohort = 20
curve_points = 2
"""
NEXT_WORD, ANSWER = {"task": "notes.csv", "kind": "next-word"}, {"task": "questions.csv", "kind": "answer"}
# The families of saved models that the run of CONFIG lacks: for each the data, and the options of `fedavg`.
MORE_MODELS = {
    "transformer": ({"task": "notes.csv"}, {"model": "encoder"}),
    "own": ({"task": "notes.csv"}, {"model": "tests.promises.own_code:Vowels"}),
    "next-word": (NEXT_WORD, {"vocabulary": "encoder", "words": 100, "hidden": 8}),
    "answer-cnn": (ANSWER, {"model": "cnn"}),
    "answer-own": (ANSWER, {"model": "tests.promises.own_code:WordPicker"}),
    "answer-transformer": (ANSWER, {"model": "encoder"}),
    "image-cnn": ({"task": "pictures"}, {"model": "cnn", "image_size": 16}),
    "image-timm": ({"task": "pictures"}, {"model": "resnet", "image_size": 32}),
    "image-head": ({"task": "pictures"}, {"model": "resnet", "image_size": 32, "frozen": True}),
}
ON_TINY_MODELS = {
    "local-ridge": {"model": "encoder"},
    "fed-ridge": {"model": "encoder"},
    "fed-ridge-dp": {"model": "encoder"},
    "few-shot": {"model": "language-model"},
    "adapted": {"method": "fed-ridge", "neighbours": 2, "encoder": "encoder"},
    "personalised": {"model": "encoder", "frozen": True, "rounds": 1, "tune": False},
}
# Runs with saved local methods, for each the options of its data and its methods. `decided` gets a second look.
OTHER_KINDS = {
    "decided": ({}, ["user-majority", "local-ridge", "few-shot", "fed-ridge", "adapted", "personalised"]),
    "ratings": ({"kind": "ordinal", "label_column": "stars"}, ["local-ridge", "fed-ridge", "fed-ridge-dp"]),
    "label-sets": ({"kind": "multi-label", "label_column": "tags"}, ["local-ridge", "fed-ridge"]),
}
AUDIT = ["audit", "run", "--methods", "private", "--model", "encoder", "--device", "cpu", "--offline"]


def write_all():
    """Write the inputs, and everything that Silobench stores from them, with seeded values in place of weights."""
    _write_inputs()
    _write_public_models()
    _replace_weights()
    output_of("run", "--config", "config.toml", "--out", "run")
    output_of("check", "run", "--against", "expected.json", "--update")
    output_of("data", "export", "run", "--out", "export")
    training = [f"--set=fedavg.{option}" for option in ("hidden=8", "rounds=3", "tune=false", "curve_points=2")]
    output_of(
        "run", "notes.csv", "--methods=user-majority,fedavg", *training, "--users=8", "--seeds=0,1", "--out=seeds"
    )
    for name, (data, options) in MORE_MODELS.items():
        brief = {"rounds": 1, "cohort": 2, "learning_rate": 0.01, "curve_points": 1}
        run = benchmarks.run(**data, methods=["fedavg"], options={"fedavg": options | brief}, users=2, device="cpu")
        assert not run.failures, run.failures
        shutil.copytree(run.folder / "models/fedavg", Path("models", name))
    shutil.rmtree("runs")
    guard = ["--data=demo", "--encoder=encoder", "--epochs=1", "--statements=0", "--device=cpu", "--out=guard"]
    output_of("guard", "train", *guard)
    output_of("guard", "train", *guard[:-1], "--rewrite-model=t5", "--rewrite-pairs=8", "--out=guard-with-adapter")
    for name, (data, methods) in OTHER_KINDS.items():
        options = {method: own for method, own in ON_TINY_MODELS.items() if method in methods}
        run = benchmarks.run("notes.csv", **data, methods=methods, options=options, users=4, device="cpu", out=name)
        assert not run.failures, run.failures
    output_of("decide", "decided")
    _replace_weights()
    output_of(*AUDIT)


def restore(recorded, folder):
    """Copy a release's files into a folder, and give its models the weights that the release was asked about."""
    shutil.copytree(recorded, folder, dirs_exist_ok=True)
    fill_weights(folder)


def _replace_weights():
    remove_weights(Path())
    fill_weights(Path())


def _write_inputs():
    notes, questions = [["user", "text", "label", "town", "stars", "tags"]], [["user", "question", "passage", "answer"]]
    for number in range(320):
        user, label = number // 8, list(WORDS)[number * number // 7 % 2]
        words = [FILLER[number % 17], FILLER[number // 17 % 17], WORDS[label][number // 3 % 4], FILLER[number % 13]]
        stars, tags = 1 + number // 3 % 2 + 2 * (label == "joy"), "|".join([label, "home"][: number % 3])
        notes.append([f"u{user}", " ".join(words), label, ["north", "south"][user % 2], stars, tags])
        if user < 3:
            questions.append([f"u{user}", f"who saw {words[0]}", " ".join(words), words[2]])
    for name, rows in {"notes.csv": notes, "questions.csv": questions}.items():
        with Path(name).open("w", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows(rows)
    for name, text in {"classes": CLASSES, "template": TEMPLATE, "device": DEVICE, "config": CONFIG}.items():
        Path(f"{name}.toml").write_text(text)
    for number in range(8):
        file = Path("pictures", f"u{number // 4}", ["red", "blue"][number % 2], f"{number}.png")
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), (20, 30 * number, 250) if number % 2 else (250, 30 * number, 20)).save(file)


def _write_public_models():
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *FILLER, *WORDS["joy"], *WORDS["gloom"], *".[]"]
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    transformers.BertModel(transformers.BertConfig(vocab_size=len(words), **sizes)).save_pretrained("encoder")
    transformers.BertTokenizer(vocab={word: number for number, word in enumerate(words)}).save_pretrained("encoder")
    tiny_models.language_model(Path("language-model"))
    tiny_models.resnet(Path("resnet"))
    tiny_models.encoder_decoder(Path("t5"))


def run_folder():
    """Return what `Run` computes from the run folder."""
    run = benchmarks.Run("run")
    return {"table": _columns(run.table), "user_scores": _columns(run.user_scores.reset_index())}


def reports():
    """Return the table that `report` makes of the run, and of the folder of seeds."""
    found = {}
    for folder in ("run", "seeds"):
        output_of("report", folder, "--out", f"{folder}-table.csv", "--device", "device.toml")
        found[folder] = _columns(pd.read_csv(f"{folder}-table.csv"))
    return found


def expected_table():
    """Return the exit status of `check` for the run that the table was made from, and for another run."""
    return {folder: call("check", folder, "--against", "expected.json")[0] for folder in ("run", "seeds/seed-0")}


def export():
    """Return the fingerprints of the exported split, and which examples a run on it scores."""
    run = benchmarks.run("export", methods=["user-majority"], out="from-export")
    names = ["fingerprint", "scored_fingerprint", "users", "train_examples", "test_examples"]
    rows = _columns(run.predictions[["example", "label", "prediction"]])
    return {name: run.results["data"][name] for name in names} | rows


def saved_models():
    """Return each saved model's classes and predictions."""
    found = {}
    pictures = sorted(Path("pictures/u0").rglob("*.png"))
    for folder in sorted([*Path("run/models").iterdir(), *Path("models").iterdir()]):
        model = benchmarks.Model(folder, offline=True, trust_code=folder.name.endswith("own"))
        inputs = pictures if folder.name.startswith("image") else TEXTS
        passages = TEXTS[::-1] if folder.name.startswith("answer") else None
        found[folder.name] = {"classes": model.classes, "predictions": model.predict(inputs, passages)}
        if model.classes and folder.name != "user-majority":
            found[folder.name]["probabilities"] = model.predict_proba(inputs).tolist()
    return found


def saved_methods():
    """Return what each method of `OTHER_KINDS` predicts for a user with a history."""
    found, own = {}, pd.read_csv("notes.csv", dtype=str, keep_default_na=False)[:8]
    for name, (data, methods) in OTHER_KINDS.items():
        for method in methods:
            model = benchmarks.Model(f"{name}/models/{method}", offline=True)
            model = model.for_user(own["text"], own[data.get("label_column", "label")])
            found[f"{name}/{method}"] = {"classes": model.classes, "predictions": model.predict(TEXTS)}
            if method != "user-majority":
                found[f"{name}/{method}"]["probabilities"] = model.predict_proba(TEXTS).tolist()
    return found


def other_runs():
    """Return the decision and the table of each run of `OTHER_KINDS`, and the texts of its test examples."""
    runs = {name: benchmarks.Run(name) for name in OTHER_KINDS}
    return {
        name: {"decision": json.loads(json.dumps(run.decision)), "table": _columns(run.table)}
        | _columns(run.examples.drop_duplicates("example")[["text"]])
        for name, run in runs.items()
    }


def guard_adapter():
    """Return the rewrites that the adapter proposes, and what the command makes of them."""
    from inference_guard.model.adapter import Adapter

    proposed = Adapter(Path("t5"), Path("guard-with-adapter/rewriter"), "cpu").candidates([(TEXTS[2], [(7, 12)])])
    flags = ["--model=guard-with-adapter", "--meaning-encoder=encoder", "--device=cpu", "--offline", "--json"]
    done = json.loads(output_of("guard", "rewrite", "i am a nurse, ann@example.org", *flags))
    return {"candidates": proposed, "how": done["how"], "text": done["text"]}


def guard_model():
    """Return the guard's probabilities for some texts, and for all of them as one conversation."""
    guard = benchmarks.Guard("guard", device="cpu")
    found = {text: guard.scan(text, spans=False).probabilities for text in TEXTS}
    return found | {"conversation": guard.scan_conversation(TEXTS, spans=False).as_json()["probabilities"]}


def device_file():
    """Return the transfer and training times that `costs` works out for the device file."""
    federated = json.loads(output_of("costs", "--json", "--device", "device.toml"))["fl"]
    return {name: federated[name] for name in ("transfer_hours", "training_seconds", "fits")}


READERS = {
    reader.__name__: reader
    for reader in (
        *(run_folder, reports, expected_table, export, saved_models, saved_methods, other_runs),
        *(guard_model, guard_adapter, device_file),
    )
}


def _columns(frame):
    return {name: json.loads(column.to_json(orient="values")) for name, column in frame.items()}
