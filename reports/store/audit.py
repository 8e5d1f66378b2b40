"""The parts of `audit.json` that a run's own report shows. `privacy_audit/results.py` has the rest."""

from collections.abc import Mapping, Sequence
from typing import Literal

from pydantic import BaseModel

from reports.store.results import MethodResult
from reports.store.run import StoredRun, results_of
from reports.units import Interval
from silo_core.errors import InputError
from silo_core.runtime.progress import notice
from silo_core.storage.cache import digest
from silo_core.storage.files import read_stored

AUDIT_FOLDER, AUDIT = "audit", "audit.json"
Leak = Literal["text", "words", "word_precision", "label"]


class AuditEstimate(BaseModel):
    """A value with its 95% interval."""

    value: float
    ci95: Interval | None


class Membership(BaseModel):
    """The result of one membership attack."""

    auc: float
    auc_ci95: Interval | None
    tpr_at_1_percent_fpr: float
    tpr_ci95: Interval | None = None
    uncalibrated_auc: float | None = None
    """The AUC of the victim's loss alone, which is also low on easy examples."""
    above_chance: bool | None = None
    """Whether the AUC is above 0.5 by intervals that hold for all of the audit's membership attacks at once."""
    members: int
    non_members: int
    reference_models: int | None = None
    """How many were trained. Each candidate is compared with the half that never saw its user."""


class Memberships(BaseModel):
    """The membership attacks on one model."""

    name: str
    signature: str | None = None
    """That of the method's result, in the audit of a run."""
    membership_by_example: Membership | None = None
    membership_by_user: Membership | None = None

    def attacks(self) -> dict[str, Membership]:
        """Return the attacks that were made, under `example` and `user`."""
        both = {"example": self.membership_by_example, "user": self.membership_by_user}
        return {unit: attack for unit, attack in both.items() if attack}


class LeakPoint(BaseModel):
    """How well the server does for users with a similar number of examples."""

    least_examples: int
    most_examples: int
    users: int
    found: AuditEstimate
    control: AuditEstimate
    """The same figure for an attack that is given another user's update, or the sum without the user."""


class Recovered(BaseModel):
    """One user's text, and what the server got of it."""

    text: str
    identified: bool | None = None
    """Whether the server picked it out of the candidates."""
    words: list[str] | None = None
    """Its words that the server found."""


class UpdateLeaks(BaseModel):
    """What one method's updates gave away to the server."""

    signature: str
    seed: int
    """The audit's."""
    secure: bool
    """Whether the server saw only sums."""
    text_retrieved: float | None = None
    words_found: float | None = None
    word_precision: float | None = None
    label_found: float | None = None
    """These four are the curves' values for users with one example."""
    curves: dict[Leak, list[LeakPoint]]
    candidates: int | None = None
    """The number of texts from which the server picks one."""
    replay_error: float | None = None
    """The distance of the replayed model from the saved one, as a share of the distance that training covered."""
    notes: list[str] = []
    examples: list[Recovered] = []
    """Empty without `--examples`."""


class MeasuredEpsilon(BaseModel):
    """A lower bound on one method's epsilon, from canary users."""

    signature: str
    seed: int
    """The audit's."""
    lower_bound: float
    claimed: float
    """The accountant's upper bound."""
    delta: float
    highest_possible: float
    """The lower bound that an attacker would get who saw every update without noise."""
    canaries: int
    guesses: int
    right: int


class Findings(BaseModel):
    """What was measured of a run's methods, by their names."""

    run: str | None = None
    """For the audit of a run, a digest of its task, data and seed."""
    updates: dict[str, UpdateLeaks] = {}
    canaries: dict[str, MeasuredEpsilon] = {}

    @property
    def has_texts(self) -> bool:
        """Whether some users' texts are among the findings, as after `--examples`."""
        return any(leaks.examples for leaks in self.updates.values())


class RunFindings(Findings):
    """The findings that a run's report shows."""

    victims: list[Memberships] = []


def run_digest(run: StoredRun) -> str:
    """Return the value of `Findings.run` for this run."""
    return digest(results_of(run).identity())[:16]


def findings_of(run: StoredRun) -> RunFindings:
    """Return what the audit in the run's folder found, without findings on results that were replaced since."""
    path = run.folder / AUDIT_FOLDER / AUDIT
    if not path.is_file():
        return RunFindings()
    try:
        found = read_stored(path, RunFindings, "")
    except InputError:
        notice(f"{path} is damaged or from a later release, so the report leaves it out.")
        return RunFindings()
    if found.run != run_digest(run):
        return RunFindings()
    current = {(result.name, result.signature) for result in results_of(run).methods}
    return RunFindings(
        run=found.run,
        updates={name: one for name, one in found.updates.items() if (name, one.signature) in current},
        canaries={name: one for name, one in found.canaries.items() if (name, one.signature) in current},
        victims=[one for one in found.victims if (one.name, one.signature) in current],
    )


def joined_findings(runs: Sequence[StoredRun], results: Mapping[str, MethodResult]) -> RunFindings:
    """Return for each of these results the first findings on it in the runs, under its key in `results`.

    Findings are matched by signature, since two runs may give one name to different methods. A method that wraps
    another sends that one's updates, so it gets the findings on them.
    """
    joined = RunFindings()
    for run in runs:
        found, options = findings_of(run), {result.name: result.options for result in results_of(run).methods}
        has = {result.signature for result in results_of(run).methods}
        for name, result in results.items():
            for audited, leaks in found.updates.items():
                is_inner = result.signature in has and _wraps(result, options[audited])
                if leaks.signature == result.signature or is_inner:
                    joined.updates.setdefault(name, leaks)
            for epsilon in found.canaries.values():
                if epsilon.signature == result.signature:
                    joined.canaries.setdefault(name, epsilon)
            for victim in found.victims:
                if victim.signature == result.signature and all(one.name != name for one in joined.victims):
                    joined.victims.append(victim.model_copy(update={"name": name}))
    return joined


def _wraps(result: MethodResult, options: Mapping[str, object]) -> bool:
    """Return whether the result's inner method has these options."""
    inner = result.options.get("method_options")
    return isinstance(inner, dict) and all(inner.get(name) == value for name, value in options.items())
