"""Generated tables of features."""

import numpy as np
import pandas as pd

import silobench


def patients(rows=600, sites=3, seed=0):
    """Return a table whose label, score, grade and tags all follow from age, dose and ward, with noise."""
    random = np.random.default_rng(seed)
    site, age, dose = random.integers(sites, size=rows), random.integers(20, 90, rows), random.normal(5, 2, rows)
    ward, smoker = random.choice(["east", "west", "max"], rows), random.random(rows) < 0.3
    risk = (age - 55) / 10 - (dose - 5) + 2 * (ward == "west") + random.normal(0, 1, sites)[site]
    features = {"age": age, "dose": dose.round(2), "ward": ward, "smoker": smoker}
    return pd.DataFrame({"user": [f"site{n}" for n in site], **features, "label": random.logistic(risk)})


def with_labels(table, kind="class"):
    """Return the table of `patients` with labels of this kind in place of its numbers."""
    number = table["label"]
    labels = {
        "class": np.where(number > 0, "ill", "well"),
        "three": pd.cut(number, [-99, -1, 2, 99], labels=["a", "b", "c"]).astype(str),
        "ordinal": (number / 2 + 3).round().clip(1, 5).astype(int),
        "multi-label": np.where(number > 0, "ill|", "") + np.where(table["age"] + 5 * number > 60, "old", ""),
        "number": (1000 + 30 * number).round(3),
    }
    return table.assign(label=labels[kind])


def run(data, methods, **settings):
    done = silobench.run(data, methods=methods, **{"looks": 1, "refits": 0} | settings)
    assert not done.failures, done.failures
    return done
