"""The methods for tables beside tuned scikit-learn baselines on the same split, and their time and memory at scale.

python -m perf.tables accuracy HEART_CSV SCHOOL_CSV [SPLIT_SEED]
python -m perf.tables scale [ROWS ...]
"""

import os
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import silobench
from perf.commands import measured

LINEAR = ["local-linear", "fed-linear", "fed-linear-personal", "fed-linear-dp"]
METHODS = [*LINEAR, "local-trees", "fed-trees", "fed-trees-personal"]


def with_interactions(rows: int = 12_000, sites: int = 12, seed: int = 0) -> pd.DataFrame:
    """Return a table whose label follows from products, a threshold and a category, beside six useless columns."""
    random = np.random.default_rng(seed)
    x, site, group = (
        random.normal(size=(12, rows)),
        random.integers(sites, size=rows),
        random.choice(list("abcd"), rows),
    )
    logit = 2 * x[0] * x[1] + 3 * (x[2] > 0.5) * (x[3] > 0) + np.where(group == "a", 2, -0.7) * x[4] + 0.5 * x[5] - 0.4
    label = random.logistic(logit + random.normal(0, 0.5, sites)[site]) > 0
    features = {f"x{number}": column.round(3) for number, column in enumerate(x)}
    return pd.DataFrame({"site": site.astype(str), **features, "group": group, "label": label.astype(int)})


def tuned(train: pd.DataFrame, test: pd.DataFrame, is_number: bool, trees: bool) -> np.ndarray:
    """Return the predictions of a model whose settings are chosen by cross-validation on the training rows."""
    if train["label"].nunique() < 2 or (not is_number and train["label"].value_counts().min() < 2):
        return np.full(len(test), train["label"].mode()[0])
    scaled = make_pipeline(SimpleImputer(add_indicator=True, keep_empty_features=True), StandardScaler())
    columns = make_column_transformer(
        (scaled, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    model: Any = Ridge() if is_number else LogisticRegression(max_iter=1000)
    grid: dict[str, Any] = {"alpha" if is_number else "C": np.logspace(-3, 3, 7)}
    if trees:
        model = (HistGradientBoostingRegressor if is_number else HistGradientBoostingClassifier)(random_state=0)
        grid = {"max_depth": [3, 6], "max_iter": [50, 150, 450], "early_stopping": [False]}
    scoring = "neg_mean_absolute_error" if is_number else "accuracy"
    search = GridSearchCV(model, grid, scoring=scoring, cv=KFold(3 if trees else 5, shuffle=True, random_state=0))
    return make_pipeline(columns, search).fit(train.drop(columns="label"), train["label"]).predict(test)


def compare(table: pd.DataFrame, is_number: bool, split_seed: int, trees: bool = True) -> dict[str, float]:
    """Return each method's and each baseline's score, as the mean over the sites. The table has `site` and `label`."""
    with tempfile.TemporaryDirectory() as folder:
        settings = {"kind": "number" if is_number else "class", "metric": "mae" if is_number else "accuracy"}
        settings |= {"user_column": "site", "id_column": "row", "users": "all", "test_budget": "all"}
        out = Path(folder, "run")
        run = silobench.run(
            table.rename_axis("row"), methods=METHODS, split_seed=split_seed, refits=0, out=out, **settings
        )
        scores = run.user_scores.mean().to_dict()
        is_test = table.index.astype(str).isin(run.predictions["example"])
    train, test = table[~is_test], table[is_test]
    alone = [
        pd.Series(tuned(train[train["site"] == site], own, is_number, False), own.index)
        for site, own in test.groupby("site")
    ]
    made = {"scikit-learn, each site alone": pd.concat(alone)[test.index]}
    made["scikit-learn, pooled with an intercept for each site"] = tuned(train, test, is_number, False)
    if trees:
        made["scikit-learn, pooled boosted trees"] = tuned(train, test, is_number, True)
    for name, own in made.items():
        marks = abs(test["label"] - own) if is_number else test["label"] == own
        scores[name] = marks.groupby(test["site"]).mean().mean()
    return scores


def accuracy(heart: str, school: str, split_seed: str = "0") -> None:
    """Print the scores on the two real tables and on a generated one."""
    warnings.simplefilter("ignore")
    tables = {
        "heart": pd.read_csv(heart).rename(columns={"hospital": "site", "diagnosis": "label"}),
        "school": pd.read_csv(school).rename(columns={"school": "site", "score": "label"}),
        "interactions": with_interactions(seed=int(split_seed)),
    }
    print(
        pd.DataFrame({name: compare(own, name == "school", int(split_seed)) for name, own in tables.items()})
        .round(4)
        .to_string()
    )


def write_large(path: Path, rows: int) -> None:
    """Write a table with a site for every 1,000 rows, 45 columns of numbers and 5 of categories."""
    random = np.random.default_rng(0)
    weights, shifts = random.normal(size=45) / 4, random.normal(size=rows // 1000)
    for start in range(0, rows, 50_000):
        x, site = random.normal(size=(50_000, 45)), random.integers(len(shifts), size=50_000)
        part = pd.DataFrame(x.round(4)).add_prefix("x").assign(site=site)
        part[[f"c{number}" for number in range(5)]] = random.choice(list("abcde"), (50_000, 5))
        part["label"] = np.where(random.logistic(x @ weights + shifts[site]) > 0, "yes", "no")
        part.to_csv(path, mode="a", header=not start, index=False)


def scale(*sizes: str) -> None:
    """Print the time and the peak memory of a run of the linear methods, from the raw file and an empty cache."""
    for rows in map(int, sizes or (250_000, 500_000, 1_000_000)):
        with tempfile.TemporaryDirectory() as folder:
            write_large(file := Path(folder, "table.csv"), rows)
            os.environ["SILOBENCH_CACHE"] = f"{folder}/cache"
            flags = ["--user-column", "site", "--methods", ",".join(LINEAR), "--out", f"{folder}/run"]
            print(f"{rows:,} rows: {measured('run', str(file), *flags)}", flush=True)


if __name__ == "__main__":
    {"accuracy": accuracy, "scale": scale}[sys.argv[1]](*sys.argv[2:])
