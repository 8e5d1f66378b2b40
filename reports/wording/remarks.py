"""Short phrases on how a result was made, which the report shows beside the method.

A method can store its own in `MethodResult.remarks`. Those here are derived from stored options and details.
They depend on which facts a result has, and never on which method made it.
"""

from collections.abc import Iterator
from typing import Any

from reports.store.results import MethodResult
from reports.units import PERCENT, Units, in_bytes
from silo_core.plugins import is_import_path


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


def remarks(result: MethodResult, test_examples: int, units: Units = PERCENT) -> list[str]:
    """Return every phrase to show for a result: the derived ones, the stored ones, and then its warnings."""
    phrases, scored = [], result.test_examples or test_examples
    if not is_import_path(result.method):  # the options and details of a user's own code may mean anything
        phrases = [model_name(result), *_on_training(result, units), *_on_prompts(result, scored)]
        if result.details.get("precision", "float32") != "float32":
            phrases.append(f"precision {result.details['precision']}")
    if result.details.get("secure_aggregation"):
        phrases.append("secure aggregation with simulated keys, so the server sees only sums")
    if result.test_examples:
        phrases.append(f"as a slow method, scored on {scored:,} of the {test_examples:,} test examples")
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
