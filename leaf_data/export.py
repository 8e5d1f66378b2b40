"""Write a federation as LEAF JSON for other tools, and read such a folder back with the same split."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from leaf_data import images
from leaf_data.arrays import Indices
from leaf_data.examples import Examples
from leaf_data.federation.federation import Federation
from leaf_data.federation.sample import Sample
from leaf_data.kinds import Kind
from leaf_data.options import SCORING, DataOptions
from leaf_data.readers.corpus import CorpusWriter
from leaf_data.readers.formats.files import EXPORT_FACTS, data_files, side_of
from leaf_data.readers.formats.json_text import document
from silo_core.errors import InputError, first_line
from silo_core.storage import migrations

FORMAT = 1
_USERS_IN_A_FILE = 10_000
_EXTRA_COLUMNS = ("example", "id", "group", "context", "answers", "answer_start", "whole", "attributes")
"""The lists that are written beside `x` and `y`, if the data has these columns."""


def is_export(path: Path) -> bool:
    """Return whether `path` is a folder that `write` made."""
    return (path / EXPORT_FACTS).is_file()


def write(federation: Federation, sample: Sample, options: DataOptions, more: dict[str, Any], folder: Path) -> None:
    """Write the federation into the empty `folder`. `more` has `synthetic` and `template` for `silobench.json`."""
    sides = {"train": (federation.train, federation.train_sizes), "test": (federation.test, federation.test_sizes)}
    for side, (examples_of, sizes) in sides.items():
        (folder / side).mkdir(parents=True)
        users = np.flatnonzero(sizes)
        for number, first in enumerate(range(0, len(users), _USERS_IN_A_FILE)):
            batch = users[first : first + _USERS_IN_A_FILE]
            content = _leaf_document(examples_of(batch), federation.names(batch), sizes[batch], federation.kind, folder)
            (folder / side / f"data_{number}.json").write_text(json.dumps(content), encoding="utf-8")
    facts = {
        "format": FORMAT,
        "kind": federation.kind,
        "classes": federation.classes,
        "fingerprint": federation.fingerprint,
        "options": options.model_dump(include={"split_seed", "holdout_users", "sampling"} | SCORING),
        **more,
        "has_made_users": federation.has_made_users,
        "held_out_users": federation.names(np.flatnonzero(federation.held_out)),
        "scored_users": federation.names(sample.users),
        "scored_examples": sample.federation.test(sample.users).ids,
    }
    (folder / EXPORT_FACTS).write_text(json.dumps(facts, indent=1), encoding="utf-8")


def _leaf_document(examples: Examples, users: list[str], sizes: Indices, kind: Kind, folder: Path) -> dict[str, Any]:
    inputs = examples.texts
    if kind.inputs == "image":  # each is a file that is named after its hash
        (folder / "images").mkdir(exist_ok=True)
        for place, content in enumerate(examples.image_bytes()):
            inputs[place] += f".{str(images.header(content).format).lower().replace('mpo', 'jpeg')}"
            (folder / "images" / inputs[place]).write_bytes(content)
    lists = {"x": inputs, "y": examples.labels}
    lists |= {name: examples.column(name) for name in _EXTRA_COLUMNS if name in examples.table.column_names}
    stops = np.cumsum(sizes)
    data = {
        user: {name: values[stop - size : stop] for name, values in lists.items()}
        for user, size, stop in zip(users, sizes, stops, strict=True)
    }
    return {"users": users, "num_samples": sizes.tolist(), "user_data": data}


def read(path: Path, writer: CorpusWriter) -> None:
    """Add an export's examples to the writer, with the split, ids and options that it was written with."""
    with data_files(path) as files:
        by_parts = {file.parts: file for file in files}
        try:
            facts = document(by_parts[EXPORT_FACTS,])
            if facts["format"] > FORMAT:
                raise InputError(f"{path} is an export of format {facts['format']}. Upgrade Silobench to read it.")
            writer.kind = Kind(facts["kind"])
            writer.facts |= {name: facts[name] for name in ("synthetic", "template")}
            writer.facts["defaults"] = migrations.data_options(facts["options"])
            writer.facts["has_made_users"] = bool(facts.get("has_made_users"))
            for file in (file for file in files if file.parts[0] in {"train", "test"} and file.suffix == ".json"):
                for user, lists in document(file)["user_data"].items():
                    for values in zip(*lists.values(), strict=True):
                        row = dict(zip(lists, values, strict=True))
                        x, y = row.pop("x"), row.pop("y")
                        more = {name: row[name] for name in _EXTRA_COLUMNS if name in row} | {"side": side_of(file)}
                        if writer.kind.inputs == "image":
                            writer.add_image(user, by_parts["images", x].read(), y, **more)
                        else:
                            writer.add(user, x, y, **more)
        except InputError:
            raise
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"{path} is a damaged export ({first_line(error)}). Export the data again.") from error
