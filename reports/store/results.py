"""The content of `results.json` (format 1), and its reader."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from leaf_data.kinds import Kind
from leaf_data.targets import Targets
from reports.statistics.moments import Moments
from reports.statistics.uncertainty import RELIABLE_USERS
from reports.units import Interval
from silo_core.errors import InputError, quoted
from silo_core.metrics import METRICS, Metric
from silo_core.storage import migrations
from silo_core.storage.files import FORMAT, read_stored

UNDECLARED = "undeclared"
"""The privacy level of predictions that were made outside Silobench."""
REMEDY = "Restore the file from a copy, or remove the run folder or name another --out, and run again."
"""The advice that ends an error about a damaged file in a run folder."""
REFIT = ": further seed "
"""In the totals of real sites, this stands between a method's name and the number of one of its further seeds."""
DEFAULT_MARGIN = 2.0
DEFAULT_BASELINE = "fedavg"
"""The result that the others are compared with, if a run has it and the user names no other."""


class Record(BaseModel):
    """The base class of every object in `results.json`."""

    # Fields that a later release adds within a format survive a rewrite by this one.
    model_config = ConfigDict(extra="allow")


class DataFacts(Record):
    """A description of a run's data: its source, its size, and which users were scored."""

    source: str
    demo: bool
    fingerprint: str
    """A digest of the examples and their split into training and test sets."""
    users: int
    train_examples: int
    scored_users: int
    test_examples: int
    scored_fingerprint: str = ""
    """A digest of which examples the first look scored."""
    wording_fingerprint: str | None = None
    """A digest of the prompt's wording, if `--classes` gave it."""
    dropped: dict[str, int] = {}
    notes: list[str] = []
    eligible_users: int | None = None
    """The number of users from whom the scored users were drawn."""
    eligibility: str = ""
    """What those users have in common, such as "have 5 or more test examples"."""
    entropy_of: Literal["training", "all"] = "all"
    """Which of a user's labels `label_entropy` counts."""
    columns: dict[str, str] = {}
    """For a user's own table, the column that was read for each role."""
    seen_test_examples: int | None = None
    """How many of the scored test inputs are also training inputs, apart from case, numbers and spaces."""
    similar_test_examples: int = 0
    """How many of those equal no training input exactly."""
    narrowed: str = ""
    """If the scored users do not stand for all, those for whom they do, such as "who have 5 or more examples"."""
    is_generated: bool = False
    """Whether the task's own data is synthetic, so that the demo data stands in for no other."""
    unused_examples: int | None = None
    """The number of further test examples that later looks could score, by cross-validation too."""
    all_test_examples: int | None = None
    """The number of test examples of all users, whether or not they were scored."""
    made_users: bool | None = None
    """Whether the users are artificial ones."""
    has_sites: bool = False
    """Whether the users are few and large, as hospitals are. The verdict then calls them sites."""


def columns_in_words(columns: dict[str, str]) -> str:
    """Say which column was read for each role, such as "text from 'body', label from 'topic'"."""
    return ", ".join(f"{role} from {name!r}" for role, name in columns.items())


class Look(Record):
    """How far a run has got. Each look scores the methods that are not ruled out, on more test examples."""

    number: int = 1
    planned: int = 1
    """How many looks `run` may take. Those after it are taken by `decide`."""
    scale: int = 1
    """The factor on the first look's limits of users and test examples."""
    folds: int = 1
    """With more than one, every example is tested on, by cross-validation."""
    added: list[int | Literal["all"]] = []
    """For each look that `decide` took after the planned ones, its `--examples`."""
    decided_in: str | None = None
    """A run folder inside this one, which has the finalists' scores on other examples. If it decides, that counts."""

    @property
    def tail(self) -> float:
        """The chance of error that this look may spend, on each side. The sum over any number of looks is below 4.5%.

        The planned looks share 2.5%: of four, they have 1/64, 1/16, 1/4 and all of it spent (Kim and DeMets 1987).
        The first look after them spends 1%, and each further one half as much.
        """
        if self.number > self.planned:
            return 0.02 / 2.0 ** (self.number - self.planned)
        return 0.025 / 4.0 ** (self.planned - self.number) * (0.75 if self.number > 1 else 1)


class Difference(Record):
    """A method's figures minus the baseline's, on the same users."""

    baseline: str
    user_mean: float
    ci95: Interval | None
    score: float | None = None
    score_ci95: Interval | None = None

    def compared(self, metric: Metric) -> tuple[float, Interval | None]:
        """Return the difference on which methods are compared, and its interval.

        That is the difference in score for a pooled metric, and otherwise the difference in user mean.
        """
        if metric.is_pooled and self.score is not None:
            return self.score, self.score_ci95
        return self.user_mean, self.ci95


class CurvePoint(Record):
    """One point of a learning curve: the test score after a round of training."""

    round: int
    score: float


class MethodResult(Record):
    """One method's result in a run. `docs/running.md#the-run-folder` describes every field."""

    name: str
    method: str
    privacy: str
    options: dict[str, Any]
    summary: str = ""
    """What the method is, in a few plain words."""
    test_examples: int | None = None
    """For a method that was scored on fewer test examples than the run has, their number."""
    look: int = 1
    """The last look in which it was scored."""
    is_random: bool = False
    """Whether what it learns from other users depends on the seed."""
    score: float
    """The metric over all scored examples. `score_ci95` is its interval."""
    user_mean: float
    """The mean of the users' own scores. `ci95` is its interval."""
    ci95: Interval | None
    score_ci95: Interval | None = None
    difference: Difference | None = None
    seconds: float
    cached: bool = False
    client_updates: int | None = None
    epsilon: float | None = None
    costs: dict[str, float] = {}
    details: dict[str, Any] = {}
    curve: list[CurvePoint] = []
    warnings: list[str] = []
    remarks: list[str] = []
    """Short phrases that the method gave on how the result was made."""
    constant_answer: str | None = None
    """For a baseline that reads no input, what it always answers, such as "everyone's commonest label"."""
    overlap: str | None = None
    """Data of this task that the model is known to have been trained on."""
    unknown_language: str | None = None
    """The language of the texts, if a model of the method does not know it."""
    is_cut_alike: bool = False
    """Whether most test inputs are the same to its model, which reads only their start."""
    signature: str = ""
    """A digest of everything that decided this result. A run computes the result again if it has changed."""
    code: str = ""
    """A digest of the Silobench code that made it."""
    # Only where a report joins several seeds. They are not stored.
    seeds: int = Field(1, exclude=True)
    score_sd: float | None = Field(None, exclude=True)
    user_mean_sd: float | None = Field(None, exclude=True)

    @property
    def has_secret_noise(self) -> bool:
        """Whether its noise came from a seed that was never stored, so that no run can repeat it."""
        return bool(self.all_options.get("secret_seed")) or self.details.get("seeded_noise") is False

    @property
    def all_options(self) -> dict[str, Any]:
        """Its options. For a method that wraps another they include the inner method's, such as its model."""
        inner = self.options.get("method_options")
        return inner | self.options if isinstance(inner, dict) else self.options


class Failure(Record):
    """A method that did not finish, and its error message."""

    name: str
    error: str
    privacy: str | None = None
    """The privacy level that its result would have had, if that is known."""


class Sweep(Record):
    """Variants of one method that differ in one option, as `--sweep` made them."""

    method: str
    option: str
    variants: dict[str, str]
    """The option's value in each variant, by the variant's name."""


class Totals(Record):
    """What a study of real sites has in place of predictions."""

    names: list[str]
    parts: dict[str, Moments]
    """By the path of a part of the test examples, such as "all", "all/unseen" or "all/unseen/with history"."""
    own: str | None = None
    """In a site's own run folder, its name. It then has the part "own site" too."""


class Results(Record):
    """The whole of `results.json`: the task, its data, and each method's result or failure."""

    format: int = FORMAT
    task: str
    seed: int
    metric: str
    kind: str = Kind.TEXT_CLASS
    classes: list[str]
    spread: float = 1.0
    """If the targets are numbers, their interquartile range, of which the margin is a share."""
    data: DataFacts
    methods: list[MethodResult] = []
    failures: list[Failure] = []
    versions: dict[str, str] = {}
    margin: float = DEFAULT_MARGIN
    """How many points federating must gain to be chosen."""
    population: Literal["sampled", "fixed"] = "sampled"
    """Whether the data's users stand for a larger population, or are all that there will be."""
    repeats: Literal["suspect", "legitimate"] = "suspect"
    """Whether test inputs that are also training inputs count for the decision, however many they are."""
    refits: int = 2
    """With how many further seeds a finalist is fitted, if its randomness leaves the decision open."""
    look: Look = Look()
    sweeps: list[Sweep] = []
    real_sites: Totals | None = None

    @property
    def targets(self) -> Targets:
        """The kind of task with its classes."""
        return Targets(Kind(self.kind), self.classes, self.spread)

    @property
    def scoring(self) -> Metric:
        """The metric that `metric` names."""
        return self.targets.metric(self.metric)

    @property
    def second_metric(self) -> Metric | None:
        """The metric that tables show beside the run's own, if it has such a companion."""
        kind = self.targets.kind
        if kind.has_plain_labels:
            return METRICS["exact-match"] if self.metric == "f1" else None
        if self.real_sites and kind.target == "ordinal":  # kappa is no sum over sites
            return None
        return next(self.targets.metric(name) for name in kind.metrics if name != self.metric)

    @property
    def population_size(self) -> int:
        """The number of users that there will be. It is 0 if the data's users stand for any number of others."""
        return 0 if self.population == "sampled" else self.data.eligible_users or self.data.users

    @property
    def is_for_devices(self) -> bool:
        """Whether the users have devices such as phones, and are no sites or owners of tables."""
        return not self.data.has_sites and self.targets.kind.inputs != "table"

    @property
    def has_few_users(self) -> bool:
        """Whether the scored users are too few for reliable intervals, and are not all that there will be."""
        return self.data.scored_users < min(RELIABLE_USERS, self.population_size or RELIABLE_USERS)

    def identity(self) -> dict[str, object]:
        """Return what two runs must have in common for their methods to share one run folder."""
        return {
            "task": self.task,
            "data or split": self.data.fingerprint,
            "set of scored users": self.data.scored_fingerprint,
            "--classes": self.data.wording_fingerprint,
            "seed": self.seed,
            "metric": self.metric,
            "kind of labels": {"ordinal": "ordered", "multi-label": "several", "number": "number"}.get(
                self.targets.kind.target, "one"
            ),
        }


def default_baseline(methods: Sequence[MethodResult]) -> str | None:
    """Return the default baseline if it ran, else the first federated method, else the first method."""
    federated = [method.name for method in methods if method.privacy.startswith("federated")]
    if DEFAULT_BASELINE in federated:
        return DEFAULT_BASELINE
    return next(iter(federated or [method.name for method in methods]), None)


def read_results(path: Path) -> Results:
    """Read a `results.json`. Raise `InputError` if it is missing, damaged or from a newer release."""
    results = read_stored(
        path, Results, REMEDY if path.exists() else "Name a folder that `run` wrote.", migrations.results
    )
    if results.kind not in set(Kind):
        raise InputError(f"{path} is of the kind {quoted(results.kind)}, which this Silobench lacks. Upgrade it.")
    if results.metric not in (METRICS if results.targets.kind.has_plain_labels else results.targets.kind.metrics):
        raise InputError(f"{path} has the metric {quoted(results.metric)}, which this Silobench lacks. Upgrade it.")
    return results
