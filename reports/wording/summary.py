"""A run's tables and the notes below them, which the terminal and the page share.

Remarks are short phrases on how a result was made. A method can store its own in `MethodResult.remarks`. Those here are
derived from stored options and details. They depend on which facts a result has, and never on which method made it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from reports.analysis.comparison import Comparison, Part
from reports.statistics.uncertainty import RELIABLE_USERS
from reports.store.results import UNDECLARED, DataFacts, MethodResult, Results, columns_in_words
from reports.store.run import without_ids
from reports.tables import Table
from reports.units import PERCENT, Units, in_bytes
from silo_core.metrics.metrics import Metric
from silo_core.plugins import is_import_path
from silo_core.storage.cache import results_version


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


def remarks(result: MethodResult, test_examples: int, units: Units = PERCENT, look: int = 1) -> list[str]:
    """Return every phrase to show for a result: the derived ones, the stored ones, and then its warnings."""
    phrases, scored = [], result.test_examples or test_examples
    if not is_import_path(result.method):  # the options and details of a user's own code may mean anything
        phrases = [model_name(result), *_on_training(result, units), *_on_prompts(result, scored)]
        if result.details.get("precision", "float32") != "float32":
            phrases.append(f"precision {result.details['precision']}")
    if result.details.get("secure_aggregation") and not result.details.get("real_sites"):
        phrases.append("secure aggregation with simulated keys, so the server sees only sums")
    if result.test_examples:
        reason = "as a slow method," if result.look >= look else "no contender after an early look, so"
        phrases.append(f"{reason} scored on {scored:,} of the {test_examples:,} test examples")
    if result.unknown_language:
        phrases.append(f"its model does not know the texts' language ({result.unknown_language}), so it is no finalist")
    if result.is_cut_alike:
        phrases.append("most inputs are the same to it, since it reads only their start")
    if unparsed := result.details.get("unparsed"):
        phrases.append(f"no answer could be read for {unparsed:,}, which count as wrong")
    return [phrase for phrase in dict.fromkeys(phrases + result.remarks + result.warnings) if phrase]


def _on_training(result: MethodResult, units: Units) -> Iterator[str]:
    options, details = result.all_options, result.details
    if isinstance(options.get("max_examples"), int):
        yield f"at most {options['max_examples']:,} training examples of a user"
    if "train_users" not in details and "tuning" not in details:
        return
    if options.get("strategy", "fedavg") != "fedavg":
        yield f"strategy {options['strategy']}"
    if options.get("class_weights") == "balanced":
        yield "classes weigh alike" if result.epsilon is None else "classes weigh alike, by noisy counts"
    if options.get("client"):
        yield f"client {options['client']}"
    if options.get("train_users") not in {None, "all"} or options.get("without"):
        yield f"{details['train_users']:,} users take part"
    if "tuned_learning_rate" in details:
        rates = [f"{rate:g}" for rate in details.get("tuned_learning_rates", [details["tuned_learning_rate"]])]
        choice = f"{' or '.join(rates)}, chosen on {details['tuning_examples']:,} held-out training examples"
        yield f"learning rate {choice}" + (" (the costs include the search)" if "tuning_updates" in details else "")
    if result.epsilon is not None and "noise_multiplier" in details:
        noise = f"δ={details['delta']:.2g}, noise multiplier {details['noise_multiplier']:.3g}"
        if options.get("secret_seed"):
            noise += ", noise from a secret seed"
        elif "secret_seed" in options:
            noise += ", noise from the run's seed, so it simulates DP and protects no model"
        yield noise
    if result.epsilon is not None and "protected_unit" in details:
        yield _whom_epsilon_protects(details)
    if "attacking_users" in details:
        scored = f", {details['scored_attackers']:,} of them scored" if details["scored_attackers"] else ""
        yield f"{details['attacking_users']:,} users attack by {options.get('attack', 'their updates')}{scored}"
    if details.get("attack_success") is not None:
        yield f"the trigger gives {details['attack_target']!r} for {details['attack_success']:.1%} of other inputs"
    if uploaded := details.get("uploaded_bytes"):
        yield f"compression cut the updates from {in_bytes(uploaded + details['saved_bytes'])} to {in_bytes(uploaded)}"
    if "dropped_updates" in details:
        yield f"{details['dropped_updates']:,} updates were lost to drop-outs"
    if "users_worse" in details:
        yield (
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


def _on_prompts(result: MethodResult, test_examples: int) -> Iterator[str]:
    options, details, costs = result.all_options, result.details, result.costs
    if options.get("shots") and "mean_shots" in details:
        yield f"{details['mean_shots']:.1f} demonstrations in a prompt on average"
    if dropped := details.get("dropped_shots"):
        yield f"{dropped:,} demonstrations did not fit in their prompts"
    if truncated := details.get("truncated_inputs"):
        yield f"{truncated:,} of {test_examples:,} inputs were cut"
    if "scoring" in details and (options.get("base_url") or options.get("scoring") == "generate"):
        yield f"scoring: {details['scoring']}" + (", not greedy" if details.get("greedy") is False else "")
    if "input_tokens" in details:
        money = f", at a price of {details['money']:,.4f}" if "money" in details else ""
        cache = " (without what the cache served)" if result.cached else ""
        yield f"{details['input_tokens']:,} tokens sent and {details['output_tokens']:,} received{money}{cache}"
    if "guarded_texts" in details:
        guard = f"guard={options['guard']}" if "guard" in options else "the guard"
        yield f"{guard} flagged {details['flagged_texts']:,} of {details['guarded_texts']:,} texts"
    if "exposure" in costs:
        yield f"mean exposure {costs['exposure']:.2f}, unguarded {costs['unguarded_exposure']:.2f}"
    if blocked := details.get("blocked_inputs"):
        yield f"{blocked:,} inputs were blocked, and count as wrong"
    if unmatched := details.get("unmatched_answers"):
        yield "commonest answers that are no label: " + ", ".join(f"{text!r} ({n})" for text, n in unmatched.items())


@dataclass(frozen=True)
class Summary:
    """A run's title, a sentence on its data (`scope`), its main table and that table's notes, all as text."""

    title: str
    scope: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str]

    def without_ids(self) -> "Summary":
        """Return the summary as a page or a notebook shows it, since those are passed on."""
        return replace(self, notes=list(map(without_ids, self.notes)))


def summarise(results: Results, seeds: Sequence[int] = (), name: str | None = None) -> Summary:
    """Return the summary of a run's results. `seeds` are those of all the runs that were joined into them.

    `name` replaces the task's in the title.
    """
    metric, second = results.scoring, results.second_metric
    units = Units.of(metric)
    baseline = next((method.difference.baseline for method in results.methods if method.difference), None)
    header = ["method", "privacy", units.heading(metric.title) + (" [95% CI]" if metric.is_pooled else "")]
    if second:
        header.append(Units.of(second).heading(second.title))
    header.append(f"{units.heading('user mean')} [95% CI]")
    notes = list(_notes(results))
    if baseline:
        header.append(f"minus {baseline} [95% CI]")
    if metric.sign < 0:
        notes.insert(0, f"The score is the mean {metric.title}, in the labels' own unit. Lower is better.")
    if baseline and metric.is_pooled:
        notes.insert(0, f"Differences are in {metric.title} over all examples, not in the user mean.")
    task = (name or results.task) + (" on synthetic demo data" if results.data.demo else "")
    title = f"{task}, {'seeds' if len(seeds) > 1 else 'seed'} {', '.join(map(str, seeds or [results.seed]))}"
    if real := results.real_sites:
        title += f", at the sites {', '.join(real.names)}"
    rows = [_row(method, metric, second, baseline) for method in results.methods]
    return Summary(title, _scope(results.data, results.look.folds), [*header, "seconds"], rows, notes)


def _scope(data: DataFacts, folds: int) -> str:
    scope = f"{data.scored_users:,} of {data.users:,} users scored on {data.test_examples:,} test examples"
    if folds > 1:
        scope += f", by {folds}-fold cross-validation"
    if data.narrowed and data.eligible_users is not None and data.eligible_users < data.users:
        drawn = "they are" if data.scored_users == data.eligible_users else "they were drawn from"
        share = data.eligible_users / data.users
        scope += f"; {drawn} the {data.eligible_users:,} ({share:.1%}) who {data.eligibility}"
    return f"{scope}. {data.train_examples:,} training examples in all."


def _row(method: MethodResult, metric: Metric, second: Metric | None, baseline: str | None) -> list[str]:
    units = Units.of(metric)
    score = units.with_spread(method.score, method.score_sd)
    if metric.is_pooled:
        score = units.with_interval(method.score, method.score_ci95, spread=method.score_sd)
    cells = [marked_name(method), privacy_label(method), score]
    if second:
        cells.append(Units.of(second).number(method.details["metrics"][second.name]))
    cells.append(units.with_interval(method.user_mean, method.ci95, spread=method.user_mean_sd))
    if baseline:
        gap = method.difference
        cells.append(units.with_interval(*gap.compared(metric), "+") if gap else "baseline" * (method.name == baseline))
    seconds = f"{method.seconds:.1f}*" if method.cached else f"{method.seconds:.1f}"
    return [*cells, "" if method.privacy == UNDECLARED else seconds]


def _notes(results: Results) -> Iterator[str]:
    methods, data = results.methods, results.data
    if any(method.cached for method in methods):
        yield "* Stored embeddings or answers saved some of this time."
    if data.columns:
        yield f"Columns: {columns_in_words(data.columns)}."
    yield from data.notes
    if any(method.seeds > 1 for method in methods):
        counts = " or ".join(map(str, sorted({method.seeds for method in methods} - {1})))
        yield f"Figures with ± are means over {counts} seeds, with their standard deviation. Intervals allow for it."
    if outdated := [m.name for m in methods if m.privacy != UNDECLARED and m.code != results_version()]:
        yield (
            f"Made by other code than the installed Silobench: {', '.join(outdated)}. Running a method again "
            "recomputes its result, and keeps this one in the run's folder replaced/."
        )
    if results.has_few_users:
        yield f"With fewer than {RELIABLE_USERS} scored users, the intervals are unreliable."
    for method in methods:
        if phrases := remarks(method, data.test_examples, Units.of(results.scoring), results.look.number):
            yield f"{method.name}: {'; '.join(phrases)}."
    for name, overlap in [(method.name, method.overlap) for method in methods if method.overlap]:
        yield f"(!) The model of {name} was trained on {overlap}, so this is no zero-shot or few-shot score."
    for failure in results.failures:
        yield f"{failure.name} failed: {failure.error}."


def seen_table(comparison: Comparison) -> Table | None:
    """Return each method's score on the seen and on the unseen inputs, or None if no input was seen."""
    if not comparison.seen_share or (comparison.results.real_sites and not comparison.unseen):
        return None
    header, rows = ["method"], {name: [name] for name in comparison.entries}
    sizes: dict[Part, int] = {"seen": comparison.seen_examples}
    sizes["unseen"] = comparison.test_examples - sizes["seen"]
    for which, size in sizes.items():
        header.append(f"{size:,} {which} inputs [95% CI]")
        part = comparison.part(which, rows)
        for name, row in rows.items():
            row.append(_cell(part, name) if part and name in part.entries else "none")
    caption = f"The {comparison.units.heading(comparison.figure_name, ', in ')}. A seen input is a training input too."
    return Table(header, list(rows.values()), 1, caption)


def _cell(part: Comparison, name: str) -> str:
    value, low, high = part.shown(part.entries[name])
    return part.units.with_interval(value, (low, high) if low < high else None)
