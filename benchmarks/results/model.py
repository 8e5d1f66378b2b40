"""`Model`, through which Python users predict with a method that a run saved."""

import copy
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.runner import saving
from leaf_data.access import Access
from leaf_data.federation.building import GivenFederation, Row
from leaf_data.readers.own_data import given_rows
from leaf_data.targets import Targets
from silo_core.context import Context
from silo_core.errors import InputError
from silo_core.runtime.progress import notice


class Model:
    """A method that a run saved, loaded for predictions. `folder` is `RUN/models/METHOD`, or `Run.winner`.

    By itself it predicts as for a user who has no examples yet; `for_user` gives it a user's. With `use_cache`,
    embeddings and answers are kept in Silobench's cache, as those of a run are.
    """

    def __init__(
        self, folder: str | Path, *, offline: bool = False, trust_code: bool = False, use_cache: bool = False
    ) -> None:
        folder = Path(folder).expanduser()
        context = Context(folder.name, use_cache=use_cache)
        self._fitted, self._stored, self._orders = saving.load(folder, context, offline=offline, trust_code=trust_code)
        self._context = replace(context, seed=self._stored.seed)
        self._targets = Targets(self._stored.kind, self._stored.classes)
        if self._stored.synthetic:
            notice(f"{folder} is from a demonstration on synthetic data. It says nothing about real inputs.")
        if self._stored.seeded_noise:
            notice(f"{folder} is not differentially private: its noise follows from a stored seed.")
        self._user, self._history = "", list[Row]()
        of_run, features = self._stored.columns, self._stored.features
        self._columns = given_rows.Columns(features, of_run.get("text"), of_run.get("context")) if features else None
        self._outputs: tempfile.TemporaryDirectory[str] | None = None
        self.classes: list[str] = list(self._targets.classes)

    def for_user(
        self,
        texts: Iterable[Any],
        labels: Iterable[Any] | None = None,
        passages: Iterable[str] | None = None,
        *,
        user: object = "",
    ) -> "Model":
        """Return the predictor of the user who has these labelled examples. This model stays as it is.

        `texts` and `passages` are as the inputs of `predict`. A next-word task takes whole texts and no labels.
        `user` seeds random choices, such as the demonstrations: with a user's id in the run, they are the run's.
        """
        own = copy.copy(self)
        own._user = str(user)
        own._history = given_rows.history(self._targets, own._user, texts, labels, passages, self._columns)
        if own._history and not self._context.use_cache:
            # The examples are embedded once. The folder is removed together with the predictor.
            own._outputs = tempfile.TemporaryDirectory()
            own._context = replace(self._context, outputs=own._outputs.name)
        return own

    def predict(self, inputs: Sequence[Any], passages: Sequence[str] | None = None) -> list[str]:
        """Return a prediction for each input: a text or an image's path. `passages` has each one's passage or context.

        In a multi-label task a prediction is the labels with "|" between them. For a table, `inputs` is a data frame
        or a list of dictionaries, with the run's columns. A number is predicted as its text.
        """
        return self._answers(inputs, passages)[0]

    def predict_proba(self, inputs: Sequence[Any], passages: Sequence[str] | None = None) -> np.ndarray:
        """Return the class probabilities, with a row for each input and a column for each of `classes`."""
        if not self.classes:
            raise InputError(f"A model of a {self._targets.kind} task has no classes. Use predict.")
        probabilities = self._answers(inputs, passages)[1]
        if probabilities is None:
            raise InputError(f"{self._context.name} gives no probabilities. Use predict.")
        return probabilities

    def _answers(self, inputs: Sequence[Any], passages: Sequence[str] | None) -> tuple[list[str], np.ndarray | None]:
        rows = given_rows.inputs(self._targets, self._user, inputs, passages, self._columns)
        return answers(self, self._history, rows)


def answers(model: Model, history: Sequence[Row], inputs: Sequence[Row]) -> tuple[list[str], np.ndarray | None]:
    """Return the predictions for the inputs of any number of users, and the classes' probabilities if there are any."""
    targets = model._targets
    if not inputs:
        return [], np.zeros((0, len(targets.classes)))
    federation = GivenFederation(targets, history, inputs, model._orders)
    outcome = model._fitted.predict(Access(federation, np.arange(len(federation))), model._context)
    order = np.argsort(federation.order)
    predictions = [outcome.predictions[position] for position in order]
    if outcome.label_scores is None:
        return predictions, None
    probabilities = np.exp(np.asarray(outcome.label_scores)[order])
    if targets.kind.target != "multi-label":  # a language model's scores are over all that it could have written
        probabilities /= probabilities.sum(axis=1, keepdims=True).clip(min=np.finfo(probabilities.dtype).tiny)
    return predictions, probabilities
