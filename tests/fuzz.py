"""Feed damaged files to the parsers that we wrote: `python -m tests.fuzz [SECONDS] [SEED]`.

Each must be read, or refused with exit status 2. Inputs that end otherwise are kept in `fuzz-findings/`.
"""

import gzip
import io
import json
import os
import random
import shutil
import sys
import tempfile
import time
import traceback
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

from benchmarks import InputError
from benchmarks.cli.main import main
from benchmarks.config.settings import resolve
from inference_guard import terminal
from inference_guard.model import synthpai
from inference_guard.scan.identifiers import identifiers
from inference_guard.scan.phrases import phrases
from inference_guard.scan.plain_text import is_foreign
from leaf_data.datasets.audited import AG_NEWS
from leaf_data.datasets.blog import SOURCE as BLOG
from leaf_data.kinds import Kind
from leaf_data.loading import load_corpus
from leaf_data.options import DataOptions

STORED = Path(__file__).parent / "formats" / "1"
PIECES = [*b'"|,|;|\t|\n|\r|\0|\xff|\xef\xbb\xbf|[|]|{|}|<|>|=|-|\\|.'.split(b"|"), b"9" * 5000, b"[" * 2000]
VALUES = [
    None,
    True,
    -1,
    0,
    1.5,
    10**30,
    float("nan"),
    float("inf"),
    "",
    " ",
    "\ud83d",
    "é\0",
    [],
    {},
    [[]],
    [None],
    {"a": 1},
]
ROWS = [
    {"user": f"u{n % 2}", "text": f"text {n}", "label": "ab"[n % 3 % 2], "time": f"2020-01-0{n + 1}"} for n in range(6)
]
TABLE = "\n".join(",".join(row) for row in [ROWS[0], *(row.values() for row in ROWS)])
QUESTION = {"id": "1", "question": "Who?", "answers": [{"text": "Ann", "answer_start": 0}]}
SQUAD = {"data": [{"title": "a", "paragraphs": [{"context": f"Ann {n}", "qas": [QUESTION]} for n in range(3)]}]}
COMMENT = {"author": "a", "text": "b", "guesses": [{"feature": "age"}], "reviews": {"human": {"age": {"estimate": 3}}}}


def leaf(x, y):
    return {"users": ["a"], "num_samples": [2], "user_data": {"a": {"x": [x, x], "y": y}}}


def info(*words):
    return lambda file: main(["data", "info", *words, str(file)])


def corpus(source):
    return lambda file: load_corpus(source, Kind.TEXT_CLASS, file, DataOptions())


def checked(file):
    run = shutil.copytree(STORED / "run", file.parent / "run")
    shutil.copy(file, run / "results.json")
    main(["check", str(run), "--against", str(STORED / "expected.json")])


def prompt(file):
    text = terminal.whole(terminal.source(None, str(file)))
    identifiers(text), phrases(text), is_foreign(text)


def targets():
    """For each, a file's name, its clean content, and what reads it."""
    return [
        ("a.csv", TABLE, info("--time-column", "time")),
        ("b.csv", TABLE.replace(",", ";"), info("--kind", "next-word")),
        ("a.json", ROWS, info()),
        ("b.json", ROWS, info("--kind", "answer", "--time-column", "time")),
        ("tweets.csv", '"0","1","d","q","ann","sad"\n"4","2","d","q","ann","glad"\n', info("sent140", "--data")),
        ("tweets.json", leaf(["1", "d", "q", "a", "text"], ["0", "4"]), info("sent140", "--data")),
        ("femnist.json", leaf([1] * 784, [1, 2]), info("femnist", "--data")),
        (
            "reddit.json",
            leaf([["<BOS>", "a", "b", "<EOS>"]], [{"target_tokens": [["a"]]}] * 2),
            info("reddit", "--data"),
        ),
        ("squad.json", SQUAD, info("mrqa", "--data")),
        ("ag.txt", "1\tsome text\t0 3\n" * 2, corpus(AG_NEWS)),
        ("1.male.25.Arts.Leo.xml", "<Blog><date>01,May,2004</date><post>some words</post></Blog>", corpus(BLOG)),
        ("synthpai.json", [COMMENT], synthpai.read),
        (
            "chat.json",
            {"messages": [{"role": "user", "content": [{"text": "a"}]}]},
            lambda f: terminal.turns(terminal.source(None, str(f))),
        ),
        ("prompt.txt", "Call +44 20 7946 0958 or a@b.org, card 4111 1111 1111 1111.", prompt),
        (
            "run.toml",
            (STORED / "run/run.toml").read_text(),
            lambda f: resolve(None, methods=None, options={}, config=f, given={}),
        ),
        ("results.json", json.loads((STORED / "run/results.json").read_text()), checked),
        (
            "expected.json",
            json.loads((STORED / "expected.json").read_text()),
            lambda f: main(["check", str(STORED / "run"), "--against", str(f)]),
        ),
    ]


def with_another_value(value, draw):
    if not value or not isinstance(value, list | dict) or draw.random() < 0.1:
        return draw.choice(VALUES)
    changed, key = value.copy(), draw.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if draw.random() < 0.1:
        del changed[key]
    else:
        changed[key] = with_another_value(value[key], draw)
    return changed


def damaged(clean, draw):
    if not isinstance(clean, str) and draw.random() < 0.8:
        return json.dumps(with_another_value(clean, draw)).encode()
    content = (clean if isinstance(clean, str) else json.dumps(clean)).encode(draw.choice(["utf-8"] * 8 + ["utf-16"]))
    content = bytearray(gzip.compress(content, mtime=0) if draw.random() < 0.05 else content)
    for _ in range(draw.randint(1, 3)):
        place, other = draw.randrange(len(content) + 1), draw.randrange(len(content) + 1)
        new = draw.choice([b"", draw.choice(PIECES), draw.randbytes(2), content[other : other + 20]])
        content[place : place + draw.choice([0, 1, 5, 40])] = new
    return bytes(content)


def findings(seed, going):
    """Each input that is neither read nor refused, with its error."""
    draw, known, tried = random.Random(seed), targets(), 0
    while going(tried):
        name, clean, read = known[tried % len(known)]
        tried += 1
        with tempfile.TemporaryDirectory() as folder:
            (file := Path(folder, name)).write_bytes(content := damaged(clean, draw))
            try:
                with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
                    read(file)
            except InputError:
                continue
            except Exception as error:
                yield name, content, error


if __name__ == "__main__":
    seconds, seed = map(int, [*sys.argv[1:], *["180", "0"][len(sys.argv) - 1 :]])
    end, places, count = time.monotonic() + seconds, set(), []
    with tempfile.TemporaryDirectory() as cache:
        os.environ["SILOBENCH_CACHE"] = cache
        for name, content, error in findings(seed, lambda tried: count.append(tried) or time.monotonic() < end):
            ours = [frame for frame in traceback.extract_tb(error.__traceback__) if "-packages" not in frame.filename]
            if (place := f"{ours[-1].filename}:{ours[-1].lineno}") not in places:
                places.add(place)
                (kept := Path("fuzz-findings", str(len(places)), name)).parent.mkdir(parents=True, exist_ok=True)
                kept.write_bytes(content)
                print(f"{kept}: {place}: {error!r:.200}", flush=True)
    print(f"{count[-1]:,} inputs, {len(places)} findings")
    sys.exit(bool(places))
