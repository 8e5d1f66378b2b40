"""What a task, a method and a study are. Each is a short declaration in `tasks/`, `methods/` or `studies/`.

The runner knows a method only by what it declares here. This file imports nothing heavy, so that `list` starts at once.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from benchmarks.kind_defaults import KINDS
from foundation_models.encoders.options import open_encoder
from leaf_data.kinds import Kind
from silo_core.errors import InputError, unknown
from silo_core.options import Options

if TYPE_CHECKING:
    from torch import Tensor

    from baselines_fl.trained_model import TrainedModel, Watch
    from baselines_fl.trained_table_model import TrainedTableModel
    from benchmarks.runner.fitted import Fitted
    from foundation_models.encoders.encoder import Encoder
    from leaf_data.access import Access
    from leaf_data.arrays import Indices
    from leaf_data.examples import Examples
    from leaf_data.federation.federation import Federation
    from prompts.template import Template
    from reports.analysis.comparison import Comparison
    from reports.plots.plot import Plot
    from reports.store.run import StoredRun
    from reports.tables import Table
    from silo_core.context import Context
    from silo_core.outcome import Outcome


@dataclass(frozen=True)
class Preset:
    """A task's defaults for one size of run. Any option that the user gives overrides them."""

    data: Mapping[str, Any] = field(default_factory=dict)
    """Data options, such as `{"test_fraction": 0.2}`."""
    methods: tuple[str, ...] = ()
    """The methods to run. If empty, the usual ones for the task's kind."""
    options: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Options by the name of their method. Under any other name, with the key `method`, they define a variant."""


@dataclass(frozen=True)
class Task:
    """A data set with its kind, its prompt template and its presets."""

    name: str
    summary: str
    kind: Kind
    """A `Kind`, or its value, such as "text class"."""
    source: str | Path | Callable[[], Iterable[Mapping[str, Any]]]
    """A file or folder as a `Path`, or a function that yields a dictionary for each row; both are read as own data is.
    A `str` is never a file name. It is the import path of a built-in data set's `Source`."""
    template: str | Path | Mapping[str, Any] = ""
    """A TOML file as a `Path`, its content as a dictionary, or the name of a file in `prompts/templates/`."""
    quick: Preset = Preset({"test_fraction": 0.25, "users": 500, "test_budget": 4000, "slow_test_budget": 500})
    paper: Preset = Preset({"test_fraction": 0.1})
    metric: str | None = None
    """By default the first metric of its kind."""
    classes: tuple[str, ...] = ()
    """Use only these of the template's classes."""
    takes_columns: bool = False
    """Whether a public task's --data is a table whose columns the user may name."""
    demo_options: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Defaults that suit the small demo data better than those of `quick`."""

    def __post_init__(self) -> None:
        if self.kind not in set(Kind):
            raise unknown("kind of task", self.kind, list(map(str, Kind)))
        object.__setattr__(self, "kind", Kind(self.kind))  # the only way to set a field of a frozen dataclass
        for name, preset in (("quick", self.quick), ("paper", self.paper)):
            methods = preset.methods or KINDS[self.kind].methods
            object.__setattr__(self, name, Preset(preset.data, methods, preset.options))

    @property
    def is_own_data(self) -> bool:
        """Whether the data is read as a user's own table, and not by a public data set's reader."""
        return not isinstance(self.source, str)


@dataclass(frozen=True)
class Part:
    """An inner method, which another method runs by `Assignment.run_part`."""

    method: str
    """Its name or import path, or the name of a variant in the run."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """Its options. Those left out are the ones that it has, or would have, by itself in this run."""
    stored_as: str | None = None
    """An option of the wrapper, in which the inner method's complete options are to be stored."""


@dataclass(frozen=True, kw_only=True)
class Needs:
    """What a method needs under some options. A run checks the needs of every method and part before any starts."""

    models: Sequence[str] = ()
    """Pretrained models to fetch, by hub name or folder. The method finds them in `Assignment.folders`."""
    paths: Sequence[str] = ()
    """Options that may name a file or folder. They are made absolute, and the method runs again if the file changes."""
    remote_hosts: Sequence[str] = ()
    """Other machines that get users' texts. The run then needs --allow-remote, and the level is `remote`."""
    parts: Mapping[str, Part] = field(default_factory=dict)
    """Inner methods, each under a short name of your choice."""
    private: bool = False
    """Whether it promises DP. It is refused with --partition, which spreads a person over many users."""
    device: bool = False
    """Whether it computes on the run's --device. A method with `models` always does."""
    slow: bool = False
    """Whether --slow-test-budget applies. A method with a large model in `models` is slow anyway."""
    remote_examples: Literal["own", "pooled"] | None = None
    """Whose training examples also go to the remote hosts, for the consent message."""
    code: Sequence[str] = ()
    """Import paths of the user's own code. The method runs again if that code changes."""
    wording: Callable[[Template], Template] | None = None
    """For a method that writes prompts: makes its template from the task's."""
    versions: Callable[[], dict[str, str]] = dict
    """Gives hashes of whatever else the result depends on. They are stored in its details."""
    privacy: str | None = None
    """The privacy level that it expects, apart from its parts. It only tells which side lacks it if it fails."""
    history: bool = True
    """Whether a user's own labelled examples may change their predictions."""
    saved_options: Sequence[str] = ()
    """For a method with `fit`, the options with which `run` personalises its model. They are saved with the model."""
    engine: bool = False
    """Whether it trains on the run's --engine."""
    shards: bool = False
    """Whether a Ray cluster may predict for separate groups of the scored users."""


@dataclass(frozen=True)
class DataSummary:
    """What a method's defaults may follow from, once the data is loaded. None of it comes from test examples."""

    federation: Federation
    given: Collection[str]
    """The options of the method that the user set."""
    metric: str
    is_quick_on_own_data: bool
    """Whether the run should keep to minutes on data for which no preset was tuned."""
    offline: bool
    has_sites: bool = False
    """Whether the users are few and large, as hospitals are."""
    is_of_one_site: bool = False
    """Whether `federation` is only the part that one real site has. Its sums then have real masks."""


@dataclass(frozen=True)
class Assignment:
    """Everything that a method is given, for fitting and for predicting."""

    access: Access
    """The users' data."""
    template: Template
    options: Any
    folders: Mapping[str, Path]
    """The folder of each pretrained model in `Needs.models`."""
    context: Context
    """The seed, the device and other settings of the run."""
    _fitted: Fitted = field(repr=False)

    @property
    def model(self) -> Any:
        """The shared model that the method's `fit` returned."""
        assert self._fitted.model
        return self._fitted.model

    def encoder(self, name: str | None = None) -> Encoder:
        """Return the frozen encoder with this name, by default that in the option `model`."""
        name = name or self.options.model
        options = {"precision": "float32"} | self.options.model_dump()  # without the option, there is no way back to it
        return open_encoder(self.access.kind.inputs, name, self.folders[name], options, self.context)

    def run_part(self, name: str, access: Access | None = None) -> Outcome:
        """Return what the inner method that `Needs.parts` has under this name predicts, by default for the same users.

        It is fitted only once. Whatever it does with users' data counts towards this method's privacy level and
        epsilon.
        """
        return self._fitted.run_part(name, access or self.access, self.context, same_inputs=access is None)

    def federated_sum(self, statistic: Callable[[Examples], Any], **options: Any) -> Tensor:
        """Return the sum over all training users of `statistic(examples)`, an array that each computes on their own.

        It must have one shape, also for no examples. `options` are those in `SUM_OPTIONS`, as for `fedavg`. The privacy
        and the bytes are recorded. The sums are stored, so that `decide` need not ask the users again.
        """
        if others := sorted(options.keys() - set(SUM_OPTIONS)):
            raise InputError(f"federated_sum has no option {others[0]}. It takes {', '.join(SUM_OPTIONS)}.")
        return self._fitted.next_sum(self.access, self.context, statistic, options)


SUM_OPTIONS = (
    "bits clip cohort delta epsilon max_examples secret_seed secure secure_bits secure_corrupt secure_range top_k"
).split()
Listed = Callable[[str], dict[str, Any]]
"""Gives the default options that a task lists under a method's name."""


@dataclass(frozen=True)
class Method:
    """A way to predict for every test example. Only `name`, `summary`, `kinds` and `run` are required.

    It has two steps. `fit` is done once, reaches other users, and gives a shared model; a local method has none. `run`
    is done for the scored users, at any later time: each personalises that model, and predicts with it. A method with
    only `run` may reach other users from there: through its parts, federated sums or the pool of raw data.
    """

    name: str
    summary: str
    kinds: Collection[str]
    """The kinds of task that it suits."""
    run: Callable[[Assignment], Outcome]
    options: type[Options] = Options
    _: KW_ONLY
    fit: Callable[[Assignment, Watch], TrainedModel | TrainedTableModel] | None = None
    needs: Callable[[Any, Kind], Needs] = lambda options, kind: Needs()
    check: Callable[[Any, Kind], None] = lambda options, kind: None
    """Raises `InputError` for options that do not suit the kind of task."""
    describe: Callable[[Any], str] | None = None
    """Says in a few plain words what the method is under these options, for the verdict. By default `summary` does."""
    check_data: Callable[[Any, Federation, Indices, int], None] | None = None
    """Raises `InputError` for options that do not suit the data. It also gets the scored users and the seed."""
    task_defaults: Callable[[Listed, Mapping[str, Any], Sequence[str]], dict[str, Any]] | None = None
    """Gives defaults from what the task lists, the user's options and the preset's methods.
    Without it, the defaults are those that the task lists under this method's name."""
    data_defaults: Callable[[Any, DataSummary], dict[str, Any]] = lambda options, data: {}
    """Gives defaults that depend on the data."""
    constant_answer: str | None = None
    """For a baseline that reads no input, what it always answers. The verdict warns if nothing beats it."""


@dataclass(frozen=True)
class Step:
    """One run of a study. It has nothing to do with an update step."""

    task: str
    methods: Mapping[str, Mapping[str, Any]]
    """The variants with their options, as in a TOML file."""
    data: Mapping[str, Any] = field(default_factory=dict)
    first: Step | None = None
    """A run on held-out training examples, from which `choose` takes further options for these methods."""
    choose: Callable[[StoredRun], Mapping[str, Mapping[str, Any]]] = lambda run: {}
    paper_methods: Mapping[str, Mapping[str, Any]] | None = None
    """Replaces `methods` under the preset `paper`."""
    name: str = ""
    """The name of its run folder, if the study has several steps on one task. By default the task's name."""
    draws: int = 1
    """How often it is run, with consecutive seeds. The figure gets the runs as one comparison."""

    @property
    def title(self) -> str:
        """The name under which the study's page and figure know it."""
        return self.name or self.task

    @property
    def folders(self) -> list[str]:
        """The name of each draw's run folder."""
        return [self.title] if self.draws == 1 else [f"{self.title}-draw-{n + 1}" for n in range(self.draws)]

    def methods_under(self, preset: str | None) -> Mapping[str, Mapping[str, Any]]:
        """Return the variants to run under this preset."""
        return self.paper_methods if preset == "paper" and self.paper_methods else self.methods


@dataclass(frozen=True)
class LoadedStep:
    """A step with its data, from which a study may derive its real steps."""

    step: Step
    federation: Federation
    eligible: Indices
    """The users who may be scored."""
    usual_methods: Sequence[str]
    """The methods that `run` uses on this data by default."""
    metric: str
    allows_dp: bool


@dataclass(frozen=True)
class Study:
    """A set of runs that answers one question with one figure."""

    name: str
    question: str
    steps: Sequence[Step]
    figure: Callable[[Sequence[Comparison]], Plot]
    tables: Mapping[str, Callable[[Sequence[Comparison]], Table]] = field(default_factory=dict)
    """Tables that stand below the figure, by the name of their file in `tables/`."""
    steps_from_data: Callable[[LoadedStep], Sequence[Step]] | None = None
    """Gives the steps to run in place of the only declared one. Such a study also takes the user's own data."""
