"""The options for a federation's strategy, privacy, attacks and compression, and which of them go together.

A strategy, a client or an update step may be the user's own, named by its import path.
"""

import json
import math
import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import tomli_w
from pydantic import Field, NonNegativeFloat, PositiveFloat, field_validator, model_validator

from silo_core.errors import InputError, first_line, unknown
from silo_core.options import Options
from silo_core.plugins import imported, is_import_path

MEAN_STRATEGIES = ("fedavg", "fedavgm", "fedprox", "fedadam", "fedyogi")
"""The strategies that need only the weighted mean of the updates."""
USE_A_MEAN = f"Use one of {', '.join(MEAN_STRATEGIES)}."
STRATEGIES = (*MEAN_STRATEGIES, "qfedavg", "median", "trimmed-mean", "krum", "decentralised")
CLIENTS = {"ditto": "baselines_fl.ditto:Ditto"}
SECURE_COHORT = 200
"""The least default cohort with secure aggregation. In smaller sums the update audit identifies too many inputs."""

_SPELLINGS = {name.replace("-", ""): name for name in STRATEGIES} | {
    "mean": "fedavg",
    "fedmedian": "median",
    "fedtrimmedavg": "trimmed-mean",
    "decentralized": "decentralised",
}
_STRATEGY_DEFAULTS: dict[str, dict[str, float]] = {
    "fedavgm": {"server_learning_rate": 0.3, "server_momentum": 0.9},
    "fedadam": {"server_learning_rate": 0.01, "server_momentum": 0.9},
    "fedyogi": {"server_learning_rate": 0.01, "server_momentum": 0.9},
    "fedprox": {"proximal_mu": 0.01},
    "qfedavg": {"fairness": 0.1},
    "trimmed-mean": {"tolerance": 0.2},
    "krum": {"tolerance": 0.2},
    "decentralised": {"neighbours": 2},
}
_STRATEGY_OPTIONS = sorted({name for defaults in _STRATEGY_DEFAULTS.values() for name in defaults})
_OPTIONAL = {"epsilon", "delta", "clip", "attackers", "attack_scale", "top_k", "bits", "client", "steps"}
"""Options that the value `none` turns off, as it does a strategy's options."""
_SECURE_RANGE, _CORRUPT_SHARE, _SECURITY_BITS = 8.0, 0.1, 40
Share = Annotated[float, Field(ge=0, lt=1)]


class DeploymentOptions(Options):
    """The options for the strategy, custom code, differential privacy, attacks, compression and dropouts."""

    strategy: str = Field(
        "fedavg",
        description=f"How updates are aggregated: {', '.join(STRATEGIES)}, or a Flower strategy as MODULE:NAME.",
    )
    strategy_options: dict[str, Any] = Field({}, description="Keyword arguments for a strategy of your own, as JSON.")
    server_learning_rate: PositiveFloat | None = Field(
        None, description="The server's learning rate. Default: 0.3 for fedavgm, 0.01 for fedadam and fedyogi."
    )
    server_momentum: Share | None = Field(
        None, description="Server momentum for fedavgm, fedadam and fedyogi. Default: 0.9."
    )
    proximal_mu: NonNegativeFloat | None = Field(
        None, description="Weight of fedprox's penalty on the distance from the server's model. Default: 0.01."
    )
    fairness: NonNegativeFloat | None = Field(
        None, description="The q of qfedavg: how much more users with a high loss count. Default: 0.1."
    )
    tolerance: Annotated[float, Field(ge=0, lt=0.5)] | None = Field(
        None, description="The share of attackers that trimmed-mean and krum are set to withstand. Default: 0.2."
    )
    neighbours: Annotated[int, Field(ge=2, multiple_of=2)] | None = Field(
        None, description="How many peers each user averages with, for strategy=decentralised. Default: 2."
    )
    client: str | None = Field(
        None, description="Replaces the usual local training: ditto, or your own class as MODULE:NAME."
    )
    client_options: dict[str, Any] = Field(
        {}, description="Keyword arguments for the class that client names, as JSON."
    )
    steps: str | None = Field(None, description="Your own update steps, as MODULE:NAME, with commas between several.")
    step_options: dict[str, dict[str, Any]] = Field(
        {}, description='Keyword arguments for the update steps, as JSON: {"MODULE:NAME": {"keyword": 1}}.'
    )
    epsilon: Annotated[float, Field(ge=0.01, le=100)] | None = Field(
        None, description="The privacy budget of differential privacy (DP); inf for no noise."
    )
    unit: Literal["user", "record"] = Field(
        "user", description="What epsilon protects: a user with all their records, or one. Default for sites: record."
    )
    delta: Annotated[float, Field(ge=1e-12, lt=1)] | None = Field(
        None, description="The delta of DP. Default: 0.1 / number of units, and at most 1e-5."
    )
    clip: PositiveFloat | None = Field(
        None,
        description="Largest L2 norm of an update; it falls with the schedule. Default with epsilon: "
        "learning_rate, times 5 if frozen.",
    )
    secret_seed: bool | None = Field(
        None,
        description="Draw cohorts and noise from a random seed that is never stored. With false they follow from the "
        "run's seed, which repeats a result but protects no model. Default: true with epsilon.",
    )
    secure: bool = Field(
        False,
        description="Secure aggregation: the server sees only the sum of each round's updates. "
        f"cohort is then at least {SECURE_COHORT} by default.",
    )
    secure_range: PositiveFloat | None = Field(
        None,
        description=f"With secure and no clip, the largest size of a value in an update. Default: {_SECURE_RANGE:g}.",
    )
    secure_corrupt: Share | None = Field(
        None,
        description="With secure, the share of a round's users who may collude with the server. Default: "
        f"{_CORRUPT_SHARE:g}.",
    )
    secure_bits: Annotated[int, Field(ge=1, le=128)] | None = Field(
        None,
        description="With secure, colluders learn more than the sum in at most 1 of 2^this rounds. Default: "
        f"{_SECURITY_BITS}.",
    )
    attack: Literal["none", "label-flip", "random-update", "model-replacement"] = Field(
        "none", description="The attack that some users make on the training."
    )
    attackers: Annotated[float, Field(ge=0)] | None = Field(
        None, description="The share of users who attack. Default with an attack: 0.1."
    )
    attack_scale: PositiveFloat | None = Field(
        None,
        description="Factor on an attacker's update. Default: 1 for label-flip, 10 for random-update, and for "
        "model-replacement enough to replace the model.",
    )
    top_k: Annotated[float, Field(gt=0, le=1)] | None = Field(
        None, description="Compress updates by sending only this share of their values, the largest."
    )
    bits: int | None = Field(None, description="Compress updates by sending each value in 2, 4, 8 or 16 bits.")
    dropouts: Share = Field(0.0, description="The probability that a drawn user downloads the model and never answers.")

    @model_validator(mode="before")
    @classmethod
    def _fill_defaults(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Fill in the defaults that depend on other options, so that `run.toml` shows them."""
        off = {name for name, value in values.items() if means_off(name, value)}
        if "epsilon" in off:
            off |= {"delta", "secret_seed"}
        values = {name: value for name, value in values.items() if name not in off}
        defaults: dict[str, Any] = dict(_STRATEGY_DEFAULTS.get(_canonical_name(str(values.get("strategy"))), {}))
        if values.get("attack", "none") != "none":
            defaults["attackers"] = 0.1
        return defaults | values | secret_by_default(values)

    @field_validator("strategy")
    @classmethod
    def _known_strategy(cls, name: str) -> str:
        if not is_import_path(name) and _canonical_name(name) not in STRATEGIES:
            # `Options.parse` names the bad value itself, so only the suggestion and the choices are kept.
            _, _, choices = str(unknown("strategy", name, [*STRATEGIES, "MODULE:NAME"])).partition(". ")
            raise ValueError(choices.removesuffix("."))
        return _canonical_name(name)

    @field_validator("client")
    @classmethod
    def _known_client(cls, name: str | None) -> str | None:
        if name is not None and not is_import_path(name) and name not in CLIENTS:
            raise ValueError(f"name {', '.join(CLIENTS)} or your own MODULE:NAME")
        return name

    @field_validator("strategy_options", "client_options", "step_options", mode="before")
    @classmethod
    def _from_json(cls, value: Any) -> Any:
        try:
            parsed = json.loads(value if isinstance(value, str) else json.dumps(value), parse_constant=int)
            tomli_w.dumps({"in run.toml": parsed})
        except (TypeError, ValueError) as error:
            raise ValueError('it should be JSON without null, such as {"pull": 0.5}') from error
        return parsed

    @field_validator("bits")
    @classmethod
    def _known_bits(cls, bits: int | None) -> int | None:
        if bits not in {None, 2, 4, 8, 16}:
            raise ValueError("it should be 2, 4, 8 or 16")
        return bits

    @property
    def private(self) -> bool:
        """Whether training is differentially private."""
        return self.epsilon is not None

    @property
    def protects_records(self) -> bool:
        """Whether DP protects one record, and not a whole user."""
        return self.private and self.unit == "record"

    @property
    def step_paths(self) -> list[str]:
        """The import paths that the option `steps` lists."""
        return [path.strip() for path in (self.steps or "").split(",") if path.strip()]

    @property
    def compressed(self) -> bool:
        """Whether clients compress their updates."""
        return self.top_k is not None or self.bits is not None

    @property
    def largest_value(self) -> float:
        """With secure aggregation and no clipping, the size beyond which a value of an update is cut."""
        return self.secure_range or _SECURE_RANGE

    @property
    def corrupt_share(self) -> float:
        """The share of colluding users that secure aggregation withstands."""
        return _CORRUPT_SHARE if self.secure_corrupt is None else self.secure_corrupt

    @property
    def security_bits(self) -> int:
        """The statistical security parameter of secure aggregation."""
        return self.secure_bits or _SECURITY_BITS

    def check_combination(self) -> None:
        """Raise `InputError` if these options make no sense together."""
        for fault in self._faults():
            raise InputError(fault)

    def _faults(self) -> Iterator[str]:
        if self.strategy not in MEAN_STRATEGIES and (self.secure or self.private):
            option, does = ("secure", "server sees only") if self.secure else ("epsilon", "noise hides a user in")
            reason = f"the {does} the sum of the updates, and this strategy looks at single ones"
            yield f"{option} cannot go with strategy={self.strategy}: {reason}. {USE_A_MEAN}"
        if self.secure and self.private and self.attackers:
            reason = "the server cannot clip their updates, and ε holds only if every update is clipped"
            yield f"secure and epsilon together cannot go with attackers: {reason}."
        if self.secure and self.compressed:
            yield "secure cannot go with top_k or bits: a masked update has 32 random bits for every value."
        if not self.secure and (self.secure_corrupt is not None or self.secure_bits):
            yield "secure_corrupt and secure_bits need secure=true."
        if self.secure_range and (not self.secure or self.clip or self.private):
            yield "secure_range needs secure=true, and has no use with clip or epsilon, which set the range."
        if self.attackers and self.attackers > 1:
            yield f"attackers={self.attackers} asks for more attackers than there are users. Give a share, such as 0.2."
        if self.attack == "none" and (self.attackers or self.attack_scale):
            yield "attackers and attack_scale need an attack: label-flip, random-update or model-replacement."
        if not self.private and (self.delta is not None or self.secret_seed):
            yield "delta and secret_seed need epsilon."
        used = _STRATEGY_DEFAULTS.get(self.strategy, {})
        if unused := [name for name in _STRATEGY_OPTIONS if getattr(self, name) is not None and name not in used]:
            yield f"{' and '.join(unused)} has no use with strategy={self.strategy}."
        if self.strategy_options and not is_import_path(self.strategy):
            yield "strategy_options is for a strategy of your own."
        if self.client_options and self.client is None:
            yield "client_options needs a client."
        if unlisted := sorted(set(self.step_options) - set(self.step_paths)):
            yield f"step_options names {unlisted[0]}, which is not among steps."
        if self.strategy == "decentralised" and (self.compressed or self.clip or self.steps):
            reason = "peers send whole models, since a neighbour lacks the one that an update belongs to"
            yield f"top_k, bits, clip and steps cannot go with strategy=decentralised: {reason}."


def secret_by_default(values: dict[str, Any]) -> dict[str, bool]:
    """Return the default of `secret_seed`, unless these options have a value for it."""
    is_released = values.get("epsilon") is not None and not values.get("simulated_users")
    return {"secret_seed": is_released} if values.get("secret_seed") is None else {}


def _canonical_name(strategy: str) -> str:
    return strategy if is_import_path(strategy) else _SPELLINGS.get(re.sub("[-_ ]", "", strategy.lower()), strategy)


def means_off(name: str, value: Any) -> bool:
    """Return whether a value turns its option off. The command line and TOML have no null for that."""
    if name == "epsilon" and (value == math.inf or str(value).lower() in {"inf", "infinity", "∞"}):
        return True
    return name in {*_OPTIONAL, *_STRATEGY_OPTIONS} and str(value).lower() == "none"


def strategy(options: DeploymentOptions) -> Any:
    """Return the user's own Flower strategy."""
    from flwr.serverapp.strategy import Strategy

    instance = make(options.strategy, options.strategy_options, "strategy_options")
    if not isinstance(instance, Strategy):
        raise InputError(f"{options.strategy} is not a strategy of Flower's message API, flwr.serverapp.strategy.")
    return instance


def client(options: DeploymentOptions) -> Any:
    """Return the custom client that the options name, or None."""
    if options.client is None:
        return None
    instance = make(CLIENTS.get(options.client, options.client), options.client_options, "client_options")
    if not callable(getattr(instance, "train", None)):
        raise InputError(f"The client {options.client} has no method train(turn).")
    return instance


def make(path: str, keywords: dict[str, Any], option: str) -> Any:
    """Return an instance of the class at an import path. `option` names where its `keywords` came from."""
    factory = imported(path)
    try:
        return factory(**keywords)
    except Exception as error:  # the user's code
        raise InputError(f"Cannot make {path}: {first_line(error)}. Check {option}.") from error
