"""The evidence behind a verdict, in words: every difference with its interval, the costs and the basis."""

from reports.analysis.comparison import Comparison
from reports.analysis.decision import Decision
from reports.analysis.entries import Entry
from reports.analysis.gaps import ASSUMED_SEED_DEVIATION, Gap, lacks_seeds
from reports.analysis.verdict import Verdict
from reports.costs.bill import Device, bill_of
from reports.statistics.uncertainty import RELIABLE_USERS
from reports.units import counted, in_bytes, in_flops, in_time
from reports.wording.decision import about_sites
from reports.wording.summary import short_model_name


def paragraphs(comparison: Comparison, verdict: Verdict, device: Device) -> list[str]:
    """Return the paragraphs of the section "Behind the verdict"."""
    found = []
    if decision := verdict.decision:
        if decision.inputs == "unseen":
            found.append("The scores in this section are on the test inputs that were not seen in training.")
        local, federated = (comparison.units.score(score) for score in decision.gap.scores[::-1])
        found.append(
            f"The local finalist is {_named(decision.local)}, and the federated one {_named(decision.federated)}. On "
            f"{counted(decision.users, 'user')} they score {local} and {federated}. "
            f"{_difference(comparison, decision.gap)}"
        )
    if cost := verdict.privacy_cost:
        found.append(
            f"{_named(cost.first)} has no differential privacy, and {_named(cost.second)} has. "
            f"{_difference(comparison, cost)}"
        )
    if private := verdict.private_gap:
        found.append(
            f"With differential privacy the best is {_named(private.second)}, "
            f"at {_figure(comparison, private.second)}. {_difference(comparison, private)}"
        )
    for unbeaten in verdict.unbeaten:
        found.append(
            f"No local or federated method that reads the input clearly beats always answering with "
            f"{unbeaten.second.result.constant_answer}, which scores {_figure(comparison, unbeaten.second)}. "
            f"{_difference(comparison, unbeaten)}"
        )
    if decision:
        finalists = [comparison.entries[entry.name] for entry in (decision.federated, decision.local)]
        found.append(" ".join(_price(comparison, entry, device) for entry in finalists))
    if names := ", ".join(entry.name for entry in verdict.left_out if entry.result.overlap):
        found.append(f"Left out, as their models were trained on this data: {names}.")
    if names := ", ".join(entry.name for entry in verdict.left_out if entry.result.unknown_language):
        found.append(f"Left out, as their models do not know the texts' language: {names}.")
    if failures := comparison.results.failures:
        found.append(f"Failed, and so not compared: {', '.join(failure.name for failure in failures)}.")
    return [about_sites(comparison, text) for text in [*found, _basis(comparison, decision)]]


def _basis(comparison: Comparison, decision: Decision | None) -> str:
    """Say what the intervals rest on, and what they leave out."""
    users = comparison.scored_users
    text = f"The run rests on {counted(users, 'user')} with {comparison.test_examples:,} test examples."
    if comparison.results.population == "fixed":
        text += " The data's users are taken to be all that there will be, so the intervals say nothing of others."
    elif users < 2:
        return f"{text} One user gives no interval, so any conclusion is unreliable."
    elif users < RELIABLE_USERS:
        text += " With so few users the intervals are unreliable, and so is the verdict."
    text += (
        f" Scores are the {comparison.figure_name}. These intervals allow for picking the best methods, and for users "
        "of a kind "
        "that the sample lacks. So they are wider than those in the table."
    )
    look = comparison.results.look
    if decision and max(look.number, look.planned) > 1:
        text += (
            f" The verdict's also allows for looking several times: this is look {look.number}, of "
            f"{look.planned} planned."
        )
    if names := [entry.name for side in (decision.sides if decision else ()) for entry in side if lacks_seeds(entry)]:
        deviation = comparison.units.number(ASSUMED_SEED_DEVIATION * comparison.metric.span) + comparison.units.points
        text += f" With one seed, the training of {', '.join(names)} is taken to vary by {deviation}."
    return text


def _named(entry: Entry) -> str:
    """Return a method's name with its model, noise and attackers, such as "fedavg (lstm, no noise)"."""
    result, model = entry.result, short_model_name(entry.result)
    facts = [f"a head on {model}" if result.all_options.get("frozen") else model]
    if result.epsilon is not None:
        facts.append(f"ε={result.epsilon:.3g}")
    elif entry.privacy == "federated":
        facts.append("no noise")
    if result.details.get("attacking_users") and "attackers" in result.options:
        facts.append(f"{result.options['attackers']:.0%} attackers")
    if "destroyed_in_round" in result.details:
        facts.append("destroyed")
    return f"{entry.name} ({', '.join(filter(None, facts))})" if any(facts) else entry.name


def _figure(comparison: Comparison, entry: Entry) -> str:
    return comparison.units.score(comparison.shown(entry)[0])


def _difference(comparison: Comparison, gap: Gap) -> str:
    """Describe a gap. Both methods are named, as in the table's heading, so that the sign cannot be misread."""
    units, names = comparison.units, [gap.first.name, gap.second.name][:: comparison.metric.sign]
    text = f"The difference, {' minus '.join(names)}, is {units.number(gap.value, '+')}{units.points}"
    if gap.interval is None:
        return f"{text}."
    text += f" (95% interval {' to '.join(units.number(end, '+') for end in gap.interval)})"
    return f"{text}." if gap.sign else f"{text}, which chance could explain."


def _price(comparison: Comparison, entry: Entry, device: Device) -> str:
    if (bill := bill_of(comparison, entry)) is None:
        return f"The cost of {entry.name} is not known."
    if not (bill.download_bytes or bill.upload_bytes or bill.inference_flops):
        return f"{entry.name} costs nothing and needs no model."
    setting_up = bill.transfer_seconds(device) + device.compute_seconds(bill.training_flops)
    fit = f"; it {bill.describe_fit(device)}" * comparison.results.is_for_devices
    upload = f"{in_bytes(bill.upload_bytes)} if they take part," if bill.upload_bytes else "nothing"
    return (
        f"For {entry.name} the mean user downloads {in_bytes(bill.download_bytes)}, uploads "
        f"{upload} and spends {in_time(setting_up)} on "
        f"setting up, then {in_flops(bill.inference_flops)} a prediction{fit}." + _of_those_who_train(entry)
    )


def _of_those_who_train(entry: Entry) -> str:
    """Return a sentence on the scored users who may train, unless all may."""
    training = entry.result.details.get("scored_users_who_may_train", len(entry.costs))
    if training == len(entry.costs):
        return ""
    who = (
        f"Only {training:,} of the {len(entry.costs):,} users whose costs were counted take"
        if training
        else "No scored user takes"
    )
    return f" {who} part in training."
