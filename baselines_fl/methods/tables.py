"""The methods `fed-linear` and `fed-trees`: the models of `table_models`, fitted from sums over all sites' rows."""

from collections.abc import Callable
from copy import copy
from typing import TYPE_CHECKING

import numpy as np

from baselines_fl.config.options import FedAvgOptions, FedLinearOptions, sums_of_rows
from baselines_fl.costs import Training
from baselines_fl.sites import Sites
from leaf_data.examples import Examples
from silo_core.context import Context
from silo_core.metrics import Floats
from silo_core.other_sites import LEAST_COUNT
from silo_core.storage.checkpoints import Checkpoint
from table_models import encoding, linear
from table_models.encoding import Encoding, Rows
from table_models.losses import Loss
from table_models.options import ENCODING_SUMS
from table_models.predicting import TableModel

if TYPE_CHECKING:
    from leaf_data.access import Access

_ENCODING_SHARE = 0.2
"""The share of a network's epsilon that its encoding gets."""


class RowSums:
    """Sums over the sites' rows. If DP protects whole users, each sends the mean over their rows instead."""

    def __init__(self, sites: Sites, loss: Loss, has_text: bool) -> None:
        self._sites, self._loss, self._has_text = sites, loss, has_text
        self.dp_noise = sites.budget.total_multiplier if sites.budget else 0.0
        self.record: Training
        """The record of the sums so far."""

    def rows(self, examples: Examples) -> Rows:
        """Return one site's examples as arrays."""
        return Rows.of(examples, self._loss, self._sites.vectors(examples) if self._has_text else None)

    def __call__(self, statistic: Callable[[Rows], Floats], flops: int = 0) -> Floats:
        """Return the sum of the statistic over the sites. `flops` is what it takes for one row."""
        as_means = self._sites.budget and not self._sites.budget.protects_records
        total, self.record = self._sites.sum(
            lambda examples: statistic(self.rows(examples)) / (max(1, len(examples)) if as_means else 1), flops
        )
        return total.double().numpy()

    def encoding(self) -> Encoding:
        """Return the encoding that the sites share. Without noise, a rare category's sums would be its few rows."""
        least = 0 if self.dp_noise else LEAST_COUNT
        return encoding.fit(self, self.rows(self._sites.no_examples), self._loss, self.dp_noise, least)


def fit(sites: Sites, options: FedLinearOptions) -> tuple[TableModel, Training]:
    """Return the model that the sites fit together, and the record of that."""
    loss = Loss(sites.targets, options.loss == "squared")
    sums = RowSums(sites, loss, bool(options.encoder))
    shared = sums.encoding()
    fitted, trees = linear.Linear(weights=np.zeros((len(shared.start), shared.width)), noise=shared.noise), None

    def problem(rows: Rows) -> linear.Problem:
        return shared.matrix(rows), rows.wanted, np.tile(shared.start, (len(rows), 1))

    def total(statistic: linear.Statistic) -> Floats:
        return sums(lambda rows: statistic(problem(rows)), flops=fitted.weights.size * shared.width)

    def after_the_linear_model(examples: Examples) -> linear.Problem:
        matrix, wanted, outputs = problem(sums.rows(examples))
        outputs = outputs + matrix @ fitted.weights.T
        return matrix, wanted, outputs + fitted.own_intercept(wanted, outputs, loss)

    if sites.budget:
        fitted = linear.fit_privately(total, fitted, loss, shared.typical_length, sums.dp_noise)
    else:
        fitted.own_penalty = 1.0 if options.personalise else None
        fitted = linear.fit(total, fitted, loss)
    record = sums.record
    if options.trees:
        trees, record = sites.boost(after_the_linear_model, loss, fitted.noise)
    assert record.client_updates
    record.remarks.append(f"{round(record.client_updates / record.details['train_users']):,} rounds of sums")
    return TableModel(encoding=shared, linear=fitted, trees=trees), record


def for_a_network(access: "Access", options: FedAvgOptions, context: Context) -> tuple[FedAvgOptions, Encoding]:
    """Return the encoding that federated averaging needs first, after the options with the epsilon that is left."""
    share, left = {"secure_range": 1.0} if options.secure else {}, {}
    if epsilon := options.epsilon:
        share, left = {"epsilon": _ENCODING_SHARE * epsilon}, {"epsilon": (1 - _ENCODING_SHARE) * epsilon}
    access, stored = copy(access), Checkpoint(context.checkpoints, "encoding")
    access.declared_classes = None  # the training selects the classes
    with Sites(access, sums_of_rows(options, ENCODING_SUMS, **share), context) as sites:
        sums = RowSums(sites, Loss(sites.targets), has_text=False)
        # A resumed training keeps its first encoding. The second is seen by nobody, and only fills the ledger.
        found = sums.encoding().model_dump_json()
    stored.save(found := stored.load() or found)
    access.ledger.upload_bytes += sums.record.costs["upload_bytes"]
    access.ledger.participant_upload_bytes += sums.record.details["participant_upload_bytes"]
    return options.model_copy(update=left), Encoding.model_validate_json(found)
