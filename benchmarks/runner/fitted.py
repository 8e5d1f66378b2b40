"""The one path of every method: fit once, and then personalise and predict for any users.

A run with all its looks, a dry run, `predict`, `Model` and the audits all go through `Fitted`. `saving.py` stores and
loads it.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from benchmarks.declarations import Assignment
from benchmarks.runner.plan import Folders, PlannedMethod
from leaf_data.access import Access
from leaf_data.examples import Examples
from silo_core.context import Context
from silo_core.errors import InputError, MethodError, unknown
from silo_core.outcome import Outcome
from silo_core.privacy import Ledger

if TYPE_CHECKING:
    from torch import Tensor

    from baselines_fl.trained_model import TrainedModel, Watch
    from baselines_fl.trained_table_model import TrainedTableModel

_NOT_STORED = "the run did not store what it learnt from other users. Run it again with `run --config` and a new --out"


class Fitted:
    """A method with all that it learns from other users: its shared model, its federated sums and its inner methods.

    `folders` has the folder of each of its pretrained models. An inner method that is among the `earlier` ones, by its
    key, is not fitted again.
    """

    def __init__(self, planned: PlannedMethod, folders: Folders, earlier: Mapping[str, "Fitted"] | None = None) -> None:
        self.planned, self.folders, known, parts = planned, folders, dict(earlier or {}), planned.parts.items()
        self.parts = {name: known.setdefault(part.key, Fitted(part, folders, known)) for name, part in parts}
        self.model: TrainedModel | TrainedTableModel | None = None
        self.sums: list[Tensor] = []
        """The results of `Assignment.federated_sum`, which users' own methods call. `fed-ridge` has a model instead."""
        self.ledger = Ledger()
        """What it did with users' data."""
        self.is_final = False
        """Whether it has predicted, or was loaded. From then on it can learn nothing more from other users."""
        self.outcomes: dict[int, Outcome] = {}
        """Its outcome in this run, which a wrapper reuses. The key is the number of test examples, since a slow wrapper
        may be scored on fewer."""
        self._sums_used = 0

    def fit(self, access: Access, context: Context, watch: "Watch" = lambda number, predict: None) -> None:
        """Fit the shared model, if the method has one and that is still to do."""
        if self.planned.method.fit and self.model is None and not self.is_final:
            self.model = self.planned.method.fit(self._assignment(access, context), watch)

    def predict(self, access: Access, context: Context) -> Outcome:
        """Return the predictions for the test inputs of the scored users, each of whom has their own history.

        The first call may still learn from other users, since a method may fit its inner methods or ask for federated
        sums as it runs. Later calls reuse those.
        """
        if self.planned.method.fit and self.model is None:
            raise MethodError(_NOT_STORED)
        given, self._sums_used = self._assignment(access, context), 0
        if self.planned.needs.remote_hosts:
            given.access.send_away()
        outcome, self.is_final = self.planned.method.run(given), True
        if not isinstance(outcome, Outcome):
            raise MethodError("it did not return a silobench.Outcome")
        return outcome

    def run_part(self, name: str, access: Access, context: Context, same_inputs: bool) -> Outcome:
        """Do what `Assignment.run_part` says. `same_inputs` says that `access` has the wrapper's test inputs."""
        if name not in self.parts:
            raise unknown("part", name, self.parts)
        part, context = self.parts[name], context.for_part(name)
        part.ledger.sums = max(part.ledger.sums, self.ledger.sums)
        is_new = not part.is_final
        try:
            if same_inputs and (outcome := part.outcomes.get(access.test_sizes.sum())):
                return replace(outcome, cached=True)
            part.fit(access, context)
            outcome = part.predict(access, context if same_inputs else context.for_part("histories"))
        finally:
            self.ledger.include(part.ledger)
        if is_new and part.planned.needs.private:
            remark = "its inner method trained again for it, so its ε comes on top of any other result's"
            return replace(outcome, remarks=[*outcome.remarks, remark])
        return outcome

    def next_sum(
        self, access: Access, context: Context, statistic: Callable[[Examples], Any], given: dict[str, Any]
    ) -> "Tensor":
        """Do what `Assignment.federated_sum` says. Once the method is final, its sums are repeated from memory."""
        if not self.is_final:
            from baselines_fl.config.options import SumOptions
            from baselines_fl.sites import Sites

            options = SumOptions.parse(given, "federated_sum")
            options.check_combination()
            if options.private and options.clip is None:
                raise InputError("federated_sum with epsilon needs clip, the largest norm of a user's statistic.")
            with Sites(access, options, context) as sites:
                total, record = sites.sum(statistic)
            self.sums.append(total)
            self.ledger.upload_bytes += record.costs["upload_bytes"]
            self.ledger.download_bytes += record.costs["download_bytes"] if options.secure else 0
            self.ledger.participant_upload_bytes += record.details["participant_upload_bytes"]
        self._sums_used += 1
        if self._sums_used > len(self.sums):
            raise MethodError(_NOT_STORED)
        return self.sums[self._sums_used - 1].clone()

    def _assignment(self, access: Access, context: Context) -> Assignment:
        method = self.planned
        folders = {model: self.folders[model] for model in method.needs.models}
        return Assignment(access.with_ledger(self.ledger), method.template, method.options, folders, context, self)
