"""The `results.json` of a study, which is all that the coordinator learns.

It is built from the study's settings and totals over all sites. No note, warning or other text of a site enters it.
"""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd

from benchmarks.runner import execution, later_look, scoring
from benchmarks.runner.fitted import Fitted
from benchmarks.runner.plan import Plan
from benchmarks.sites.secure_sums import RealSites
from benchmarks.sites.site_data import SiteData
from leaf_data.federation.sample import Sample
from reports.analysis.decision import LEAST_IN_A_PART, MANY_SEEN
from reports.statistics.moments import Moments, moments_of
from reports.store.results import DataFacts, Look, MethodResult, Results, Totals
from silo_core.errors import InputError
from silo_core.metrics import pooled_score
from silo_core.other_sites import ALONE, LEAST_COUNT, OtherSites
from silo_core.outcome import COSTS, Outcome

_ALIKE = "parameters model_bytes delta noise_multiplier sampling_rate protected_unit neighbouring seeded_noise".split()
_ALIKE += ["secure_aggregation", "tuned_learning_rate", "tuning_examples", "tuning"]
"""The details that follow from the settings and from totals, and so are the same at every site."""
_COUNTS = ("train_users", "train_examples", "truncated_inputs", "unreadable_inputs", "unparsed")
_GIGA = 1e9
"""Costs are summed in this unit, since secure aggregation has a limited range."""


@dataclass(frozen=True)
class SiteScores:
    """A method's result over all sites, apart from its scores, and its predictions at this site."""

    result: MethodResult
    rows: pd.DataFrame
    folds: int
    seconds: float
    """For how long this site has computed it, in all looks."""


def scored(
    plan: Plan, look: Look, fitted: Fitted, samples: list[Sample], outcomes: list[Outcome], seconds: float
) -> SiteScores:
    """Score a method's outcome in each fold of a look, and add up its costs and counts with the other sites'."""
    method, ledger, others, targets = fitted.planned, fitted.ledger, plan.data.others, plan.results.targets
    first, outcome = execution.with_ledger(outcomes[0], ledger, samples[0]), later_look.joined(outcomes)
    rows = scoring.score(method.name, outcome, samples, plan.results.scoring, marks_seen=True).predictions
    details = first.details | outcome.details
    reading = execution.on_reading(method, fitted.folders, first, plan.access(samples[0]))
    flags = {"is_random": ledger.is_random, "cached": outcome.cached, "is_cut_alike": reading.get("is_cut_alike", 0)}
    flags["unknown_language"] = "unknown_language" in reading
    own = {name: sum(first.user_costs.get(name, [])) / _GIGA for name in COSTS} | flags
    own |= {name: details.get(name, 0) for name in _COUNTS} | {"users": len(samples[0].users), "seconds": seconds}
    own |= {"examples": samples[0].examples, "upload": details.get("participant_upload_bytes", 0) / _GIGA}
    own["most_memory"] = max(first.user_costs.get("memory_bytes", [0])) / _GIGA
    total = dict(zip(own, others.total("costs and counts", list(own.values())).tolist(), strict=True))

    costs = {name: _GIGA * total[name] / total["users"] for name in COSTS}
    costs["memory_bytes"] = _GIGA * total["most_memory"] / others.count
    costs["inference_flops"] = _GIGA * total["inference_flops"] / total["examples"]  # `_completed` multiplies it
    shared: dict[str, Any] = {name: details[name] for name in _ALIKE if name in details}
    shared |= {name: round(total[name]) for name in _COUNTS if total[name] >= LEAST_COUNT}
    if ledger.is_secure:
        shared |= {"real_sites": True, "train_users": round(total["train_users"])}
        shared["participant_upload_bytes"] = _GIGA * total["upload"] / others.count
    if second := plan.results.second_metric:
        accepted = [own for sample in samples for own in sample.federation.test(sample.users).answers]
        shared["metrics"] = {second.name: pooled_score(second, outcome.predictions, accepted, targets.classes, others)}
    result = MethodResult(
        **execution.described(fitted, targets.kind),
        look=look.number,
        score=0,
        user_mean=0,
        ci95=None,
        seconds=round(total["seconds"] / others.count, 3),
        costs=costs,
        details=shared,
        unknown_language=method.language if total.pop("unknown_language") else None,
        **{name: bool(total[name]) for name in flags if name in total},
    )
    return SiteScores(result, rows, look.folds, seconds)


def results_of_all(
    plan: Plan, data: SiteData, sites: RealSites, look: Look, methods: Mapping[str, SiteScores]
) -> Results:
    """Return the results of the study so far. They are the same at every site."""
    rows = pd.concat([one.rows for one in methods.values()]).drop_duplicates("example")
    users = scoring.describe_users(data.samples(look)).set_index("user")["train_examples"]
    has_history = users.reindex(rows["user"].unique()).fillna(1) > 0
    own = [len(rows), rows["seen"].sum(), len(has_history), has_history.sum()]
    own += [data.federation.train_sizes.sum(), data.sampler.represented if look.folds == 1 else len(data.federation)]
    own.append(max(0, data.testable_examples - len(rows)))
    tests, seen, scored_users, experienced, training, eligible, unused = map(
        round, sites.total("the numbers of scored examples and users", own)
    )
    # A few seen inputs count as none, and all but a few as all.
    seen = 0 if seen < LEAST_COUNT else tests if tests - seen < LEAST_COUNT else seen
    parts: dict[str, Callable[..., pd.DataFrame]] = {"all": lambda rows: rows}
    if MANY_SEEN * tests < seen < tests:  # a smaller part would show the scores of a slow method's few seen inputs
        parts |= {"all/seen": lambda rows: rows[rows["seen"]], "all/unseen": lambda rows: rows[~rows["seen"]]}
    if min(experienced, scored_users - experienced) >= LEAST_IN_A_PART:
        for path, name in itertools.product(sorted(parts.keys() - {"all/seen"}), ("with history", "without history")):
            wanted = has_history.index[has_history == (name == "with history")]
            parts[f"{path}/{name}"] = lambda rows, of=parts[path], wanted=wanted: of(rows[rows["user"].isin(wanted)])
    moments = sites.together({path: partial(_moments, plan, methods, part, sites) for path, part in parts.items()})
    facts = DataFacts(
        source="the sites' files",
        demo=False,
        fingerprint=plan.results.data.fingerprint,
        users=data.size[0],
        train_examples=training,
        scored_users=scored_users,
        test_examples=tests,
        notes=list(data.shared_notes),
        eligible_users=eligible,
        seen_test_examples=seen,
        unused_examples=unused if unused >= LEAST_COUNT else 0,
        narrowed=data.narrowed(eligible),
        made_users=False,
        **plan.results.data.model_dump(include={"has_sites", "eligibility"}),
    )
    found = [_completed(methods[name].result, moments["all"], tests) for name in plan.methods]
    real = Totals(names=sites.names, parts=moments)
    return plan.results.model_copy(update={"data": facts, "methods": found, "look": look, "real_sites": real})


def with_own_site(results: Results, plan: Plan, name: str, methods: Mapping[str, SiteScores]) -> Results:
    """Return the results for a site's own run folder: with its own scores, and the notes on its own file."""
    own = results.model_copy(deep=True)
    assert own.real_sites
    own.real_sites.own, own.data.columns = name, plan.data.columns
    own.data.notes += [f"At {name}: {note}" for note in plan.results.data.notes]
    own.real_sites.parts["all/own site"] = _moments(plan, methods, lambda rows: rows, ALONE)
    if "all/unseen" in own.real_sites.parts:
        own.real_sites.parts["all/unseen/own site"] = _moments(plan, methods, lambda rows: rows[~rows["seen"]], ALONE)
    return own


def _moments(
    plan: Plan, methods: Mapping[str, SiteScores], part: Callable[..., pd.DataFrame], others: OtherSites
) -> Moments:
    rows = {name: part(one.rows) for name, one in methods.items()}
    folds = {name: one.folds for name, one in methods.items()}
    least = LEAST_COUNT if others.count > 1 else 1
    return moments_of(rows, folds, plan.results.scoring, plan.results.classes, others, least)


def _completed(result: MethodResult, moments: Moments, examples: int) -> MethodResult:
    """Return the result with its scores."""
    if result.name not in moments.methods:
        raise InputError(f"{result.name} is scored on under {LEAST_COUNT} examples. Raise the study's test budgets.")
    means = moments.methods[result.name]
    size = means.size
    costs = result.costs | {"inference_flops": result.costs["inference_flops"] * size.examples / size.users}
    changes = {"score": means.score, "user_mean": means.user_mean, "costs": costs}
    return result.model_copy(update=changes | {"test_examples": size.examples if size.examples < examples else None})
