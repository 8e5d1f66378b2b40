"""A run's table and the notes below it, which the terminal and the page share.

Remarks are short phrases on how a result was made. A method can store its own in `MethodResult.remarks`. Those here are
derived from stored options and details. They depend on which facts a result has, and never on which method made it.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from reports.analysis.comparison import Comparison
from reports.analysis.verdict import Verdict
from reports.statistics.uncertainty import RELIABLE_USERS
from reports.store.results import UNDECLARED, DataFacts, MethodResult, Results, columns_in_words
from reports.store.run import without_ids
from reports.tables import Table
from reports.units import PERCENT, Units, counted, in_bytes
from silo_core.plugins import is_import_path
from silo_core.storage.cache import results_version

_BACKGROUND = re.compile("test inputs also appear in the training data|^Users were drawn in strata")
"""Stored notes on the data that need no reader's attention, since the verdict allows for what they say."""


def privacy_label(result: MethodResult) -> str:
    """Return the privacy level, with the ε that was spent if there is one."""
    return result.privacy if result.epsilon is None else f"{result.privacy} (ε={result.epsilon:.3g})"


def marked_name(result: MethodResult) -> str:
    """Return the method's name, with "(!)" if its model was trained on the task's data."""
    return f"{result.name} (!)" if result.overlap else result.name


def model_name(result: MethodResult) -> str:
    """Return the name of the method's model, or "". An absolute path is cut to its last part."""
    model = str(result.details.get("served_model") or result.all_options.get("model") or "")
    return model.rstrip("/").rpartition("/")[2] if model.startswith("/") else model


def short_model_name(result: MethodResult) -> str:
    """Return the name of the method's model without its owner on the hub."""
    return model_name(result).rpartition("/")[2]


class Remark(NamedTuple):
    """A short phrase on a result."""

    text: str
    bears: bool = False
    """Whether a reader could misjudge the result without it. Otherwise it only says how the result was made."""


def remarks(result: MethodResult, test_examples: int, units: Units = PERCENT) -> Iterator[Remark]:
    """Yield the remarks on a result: the derived ones, the stored ones, and then its warnings."""
    if not is_import_path(result.method):  # the options and details of a user's own code may mean anything
        yield Remark(model_name(result))
        yield from _on_training(result, units)
        yield from _on_prompts(result, result.test_examples or test_examples)
        if result.details.get("precision", "float32") != "float32":
            yield Remark(f"precision {result.details['precision']}")
    if result.details.get("secure_aggregation") and not result.details.get("real_sites"):
        yield Remark("secure aggregation with simulated keys, so the server sees only sums")
    if result.seeds > 1 and result.score_sd is None:
        yield Remark(f"the mean of {result.seeds} seeds")
    if language := result.unknown_language:
        yield Remark(f"its model does not know the texts' language ({language}), so it is no finalist", True)
    if result.is_cut_alike:
        yield Remark("most inputs are the same to it, since it reads only their start", True)
    if unparsed := result.details.get("unparsed"):
        yield Remark(f"no answer could be read for {unparsed:,}, which count as wrong", True)
    yield from (Remark(text, "ε" in text) for text in result.remarks)  # one on ε qualifies a guarantee
    yield from (Remark(text, True) for text in result.warnings)


def _on_training(result: MethodResult, units: Units) -> Iterator[Remark]:
    options, details = result.all_options, result.details
    if isinstance(options.get("max_examples"), int):
        yield Remark(f"at most {options['max_examples']:,} training examples of a user")
    if "train_users" not in details and "tuning" not in details:
        return
    if options.get("strategy", "fedavg") != "fedavg":
        yield Remark(f"strategy {options['strategy']}")
    if options.get("class_weights") == "balanced":
        yield Remark("classes weigh alike" if result.epsilon is None else "classes weigh alike, by noisy counts")
    if options.get("client"):
        yield Remark(f"client {options['client']}")
    if options.get("train_users") not in {None, "all"} or options.get("without"):
        yield Remark(f"{details['train_users']:,} users take part")
    if "tuned_learning_rate" in details:
        rates = [f"{rate:g}" for rate in details.get("tuned_learning_rates", [details["tuned_learning_rate"]])]
        choice = f"{' or '.join(rates)}, chosen on {details['tuning_examples']:,} held-out training examples"
        yield Remark(f"learning rate {choice}" + " (the costs include the search)" * ("tuning_updates" in details))
    if result.epsilon is not None and "noise_multiplier" in details:
        yield Remark(f"δ={details['delta']:.2g}, noise multiplier {details['noise_multiplier']:.3g}")
        if options.get("secret_seed"):
            yield Remark("noise from a secret seed")
        elif "secret_seed" in options:
            yield Remark("noise from the run's seed, so it simulates DP and protects no model", True)
    if result.epsilon is not None and "protected_unit" in details:
        yield Remark(_whom_epsilon_protects(details), details["protected_unit"] != "user")
    # What a simulated attack, compression or drop-out did is the reason for running it.
    if "attacking_users" in details:
        scored = f", {details['scored_attackers']:,} of them scored" if details["scored_attackers"] else ""
        yield Remark(f"{details['attacking_users']:,} users attack by {options.get('attack', 'updates')}{scored}", True)
    if (success := details.get("attack_success")) is not None:
        yield Remark(f"the trigger gives {details['attack_target']!r} for {success:.1%} of other inputs", True)
    if uploaded := details.get("uploaded_bytes"):
        before = in_bytes(uploaded + details["saved_bytes"])
        yield Remark(f"compression cut the updates from {before} to {in_bytes(uploaded)}", True)
    if "dropped_updates" in details:
        yield Remark(f"{details['dropped_updates']:,} updates were lost to drop-outs", True)
    if "users_worse" in details:
        yield Remark(
            f"personalising made {details['users_worse']:.0%} of the users worse and {details['users_better']:.0%} "
            f"better than the shared model, whose user mean is {units.number(details['shared_user_mean'])}"
        )


def _whom_epsilon_protects(details: dict[str, Any]) -> str:
    if details["protected_unit"] == "record":
        return "ε protects one record, and not a whole user or site"
    if details["protected_unit"] == "made user":
        return "ε protects one user that --partition made, not a person who wrote the examples"
    replaced = ", even if another takes their place" if details["neighbouring"] == "replace one" else ""
    return f"ε protects one user with all their examples{replaced}"


def _on_prompts(result: MethodResult, test_examples: int) -> Iterator[Remark]:
    options, details, costs = result.all_options, result.details, result.costs
    if options.get("shots") and "mean_shots" in details:
        yield Remark(f"{details['mean_shots']:.1f} demonstrations in a prompt on average")
    if dropped := details.get("dropped_shots"):
        yield Remark(f"{dropped:,} demonstrations did not fit in their prompts")
    if truncated := details.get("truncated_inputs"):
        yield Remark(f"{truncated:,} of {test_examples:,} inputs were cut", truncated > test_examples / 2)
    if "scoring" in details and (options.get("base_url") or options.get("scoring") == "generate"):
        yield Remark(f"scoring: {details['scoring']}" + ", not greedy" * (details.get("greedy") is False))
    if "input_tokens" in details:
        money = f", at a price of {details['money']:,.4f}" if "money" in details else ""
        cache = " (without what the cache served)" if result.cached else ""
        tokens = f"{details['input_tokens']:,} tokens sent and {details['output_tokens']:,} received"
        yield Remark(tokens + money + cache, True)
    if "guarded_texts" in details:
        guard = f"guard={options['guard']}" if "guard" in options else "the guard"
        yield Remark(f"{guard} flagged {details['flagged_texts']:,} of {details['guarded_texts']:,} texts", True)
    if "exposure" in costs:
        yield Remark(f"mean exposure {costs['exposure']:.2f}, unguarded {costs['unguarded_exposure']:.2f}", True)
    if blocked := details.get("blocked_inputs"):
        yield Remark(f"{blocked:,} inputs were blocked, and count as wrong", True)
    if unmatched := details.get("unmatched_answers"):
        commonest = ", ".join(f"{text!r} ({count})" for text, count in unmatched.items())
        yield Remark(f"commonest answers that are no label: {commonest}", True)


@dataclass(frozen=True)
class Summary:
    """A run's title, a sentence on its data (`scope`), its main table and that table's notes, all as text."""

    title: str
    scope: str
    table: Table
    notes: list[str]
    """If there is a decision, only those that bear on a result."""
    all_notes: list[str]

    def without_ids(self) -> "Summary":
        """Return the summary as a page or a notebook shows it, since those are passed on."""
        return replace(self, notes=[*map(without_ids, self.notes)], all_notes=[*map(without_ids, self.all_notes)])


def summary_of(comparison: Comparison, verdict: Verdict) -> Summary:
    """Return the summary of the scores that the verdict rests on."""
    scored, methods = verdict.scored, []
    # If there is a decision, it has the difference that counts.
    baseline = comparison.chosen_baseline if verdict.decision else scored.baseline
    # A method that has none of the examples that decided keeps the scores that it has.
    entries = (comparison.entries | scored.entries).values()
    for entry in entries:
        methods.append(result := entry.result.model_copy())
        if result.difference and result.difference.baseline != baseline:
            result.difference = None
        if len(comparison.seeds) == 1:  # the further seeds of a finalist need only a remark
            result.score_sd = result.user_mean_sd = None
    results = comparison.results.model_copy(update={"methods": methods})
    sizes = {"scored_users": scored.scored_users, "test_examples": scored.test_examples}
    return Summary(
        title_of(results, comparison.seeds, comparison.title),
        scope_of(results.data.model_copy(update=sizes), results.look.folds, scored.is_unseen),
        _table(results, [entry.estimate.size.examples for entry in entries], with_second=not scored.is_unseen),
        list(notes_of(results, only_bearing=verdict.decision is not None)),
        list(notes_of(results)),
    )


def title_of(results: Results, seeds: Sequence[int] = (), name: str | None = None) -> str:
    """Return a run's title. `seeds` are those of all runs that were joined, and `name` replaces the task's."""
    task = (name or results.task) + (" on synthetic demo data" if results.data.demo else "")
    title = f"{task}, {'seeds' if len(seeds) > 1 else 'seed'} {', '.join(map(str, seeds or [results.seed]))}"
    if real := results.real_sites:
        title += f", at the sites {', '.join(real.names)}"
    return title


def scope_of(data: DataFacts, folds: int, is_unseen: bool = False) -> str:
    """Say how many users and examples were scored."""
    users = counted(data.users, "site" if data.has_sites else "user")
    scope = f"{data.scored_users:,} of {users} scored on {counted(data.test_examples, 'test example')}"
    scope += ", those that were not seen in training" * is_unseen
    if folds > 1:
        scope += f", by {folds}-fold cross-validation"
    if data.narrowed and data.eligible_users is not None and data.eligible_users < data.users:
        drawn = "they are" if data.scored_users == data.eligible_users else "they were drawn from"
        share = data.eligible_users / data.users
        scope += f"; {drawn} the {data.eligible_users:,} ({share:.1%}) who {data.eligibility}"
    return f"{scope}. {counted(data.train_examples, 'training example')} in all."


def _table(results: Results, sizes: Sequence[int], with_second: bool) -> Table:
    """Return the table of scores. The second metric is stored only for all of a method's examples."""
    metric, second, methods = results.scoring, results.second_metric, results.methods
    units, baseline = Units.of(metric), next((one.difference.baseline for one in methods if one.difference), None)
    columns = {"method": list(map(marked_name, methods)), "privacy": list(map(privacy_label, methods))}
    columns[units.heading(metric.title) + " [95% CI]" * metric.is_pooled] = [
        units.with_interval(one.score, one.score_ci95 if metric.is_pooled else None, spread=one.score_sd)
        for one in methods
    ]
    if second and with_second:
        other = Units.of(second)
        columns[other.heading(second.title)] = [other.number(one.details["metrics"][second.name]) for one in methods]
    columns[f"{units.heading('user mean')} [95% CI]"] = [
        units.with_interval(one.user_mean, one.ci95, spread=one.user_mean_sd) for one in methods
    ]
    if baseline:
        gaps = {
            one.name: units.with_interval(*one.difference.compared(metric), "+") for one in methods if one.difference
        }
        columns[f"minus {baseline} [95% CI]"] = [(gaps | {baseline: "baseline"}).get(one.name, "") for one in methods]
    if len(set(sizes)) > 1:
        columns["examples"] = [f"{size:,}" for size in sizes]
    columns["seconds" + " (* reused work)" * any(one.cached for one in methods)] = [
        "" if one.privacy == UNDECLARED else f"{one.seconds:.1f}{'*' * one.cached}" for one in methods
    ]
    return Table(list(columns), list(map(list, zip(*columns.values(), strict=True))), 2)


def notes_of(results: Results, only_bearing: bool = False) -> Iterator[str]:
    """Yield the notes below a run's table: all, or only those that bear on a result."""
    methods, data, metric = results.methods, results.data, results.scoring
    if metric.is_pooled and any(method.difference for method in methods):
        yield f"Differences are in {metric.title} over all examples, not in the user mean."
    if data.columns:
        yield f"Columns: {columns_in_words(data.columns)}."
    yield from (note for note in data.notes if not (only_bearing and _BACKGROUND.search(note)))
    if counts := " or ".join(map(str, sorted({method.seeds for method in methods if method.score_sd is not None}))):
        yield f"Figures with ± are means over {counts} seeds, with their standard deviation. Intervals allow for it."
    if not only_bearing:  # the verdict says what of this matters to it
        if outdated := [m.name for m in methods if m.privacy != UNDECLARED and m.code != results_version()]:
            yield (
                f"Made by other code than the installed Silobench: {', '.join(outdated)}. Running a method again "
                "recomputes its result, and keeps this one in the run's folder replaced/."
            )
        if metric.sign < 0:
            yield f"The score is the mean {metric.title}, in the labels' own unit. Lower is better."
        if results.has_few_users:
            yield f"With fewer than {RELIABLE_USERS} scored users, the intervals are unreliable."
        if len({method.test_examples or data.test_examples for method in methods}) > 1:
            yield "A method has fewer test examples if it is slow, or was no contender after an early look."
    sharing = defaultdict(list)
    for method in methods:
        found = remarks(method, data.test_examples, Units.of(metric))
        if phrases := dict.fromkeys(one.text for one in found if one.text and (one.bears or not only_bearing)):
            sharing["; ".join(phrases)].append(method.name)
    yield from (f"{', '.join(names)}: {text}." for text, names in sharing.items())
    for name, overlap in [(method.name, method.overlap) for method in methods if method.overlap]:
        yield f"(!) The model of {name} was trained on {overlap}, so this is no zero-shot or few-shot score."
    for failure in results.failures:
        yield f"{failure.name} failed: {failure.error}."
