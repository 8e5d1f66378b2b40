"""The verdict in words: a headline and a few short paragraphs, which fit the first screen of a phone.

If there is no verdict, they say why, and what to do about it.
"""

import shlex
from collections.abc import Iterator, Sequence

from reports.analysis.comparison import Comparison, Entry
from reports.analysis.decision import ENOUGH_UNSEEN, MANY_SEEN, Decision
from reports.analysis.obstacles import Obstacle
from reports.analysis.verdict import Verdict, same_model
from reports.costs.bill import Device, bill_of, upload_of
from reports.statistics.uncertainty import RELIABLE_USERS
from reports.units import counted, in_bytes
from reports.wording import leaks
from reports.wording.summary import short_model_name

PROGRAM = "silobench "
HEADLINES = {
    "synthetic": "A demonstration on synthetic data, which decides nothing",
    "one user": "Nothing to decide: one user is no federation",
}
_ALL_EXAMPLES = ["--max-test-examples=all", "--test-budget=all", "--slow-test-budget=all"]
_NOTABLE, _RUINOUS = 0.02, 0.1
"""There are too few users for differential privacy if it clearly costs the first, or seems to cost the second."""


def obstacle_sentences(comparison: Comparison, obstacle: Obstacle, folders: Sequence[str]) -> list[str]:
    """Return the paragraphs on an obstacle. `folders` are the run folders, as a command should name them."""
    names = ", ".join(obstacle.methods)
    resume = f"{PROGRAM}{shlex.join(['run', '--config', f'{folders[0]}/run.toml', '--out', folders[0]])}"
    if len(folders) > 1:
        resume = "repeat the command that made these runs."
    match obstacle.cause:
        case "synthetic":
            return ["The users and their examples are made up. To decide, run on real data."]
        case "one user":
            return ["A federated method would train on this user's examples alone. --user-column names the users."]
        case "unfinished":
            return [f"The run has not finished {names}. If it has stopped, resume it: {resume}"]
        case "failed":
            return [f"{names} failed, and might have changed the verdict. Remove the cause, and run again: {resume}"]
        case "cut":
            return [
                f"For {names}, most inputs are the same once they are cut to the length that the model reads. Remove "
                "the text that they begin with, or raise max_tokens and name a model that reads so many."
            ]
        case "language":
            language = comparison.entries[obstacle.methods[0]].result.unknown_language
            return [
                f"{names} cannot be recommended, since a model does not know the texts' language ({language}), and no "
                "other method stands in for that side. Name a model that knows it."
            ]
        case "seen":
            unseen = int(comparison.examples["seen"].eq(False).sum())
            which = f"All but {unseen:,} of the" if unseen else "All"
            return [
                f"{which} {len(comparison.examples):,} test inputs were seen in training, so "
                f"memorising would be enough.{on_repeats(comparison)}"
            ]


def on_repeats(comparison: Comparison) -> str:
    """Return what a user can do about test inputs that are also training inputs."""
    data = comparison.results.data
    advice = " If inputs will repeat so in real use, give --repeats legitimate."
    if "text" not in data.columns:
        return advice
    if data.similar_test_examples:
        return f"{advice} If not, give --group-column with a column that is equal for the copies of a text."
    return f"{advice} If not, give --group-column {shlex.quote(data.columns['text'])}."


def headline(verdict: Verdict) -> str:
    """Return the decision and its method, in a few words."""
    if verdict.obstacle and verdict.obstacle.cause in HEADLINES:
        return HEADLINES[verdict.obstacle.cause]
    if verdict.decision is None or verdict.obstacle:
        return "Not decided yet"
    local, federated = verdict.decision.first.local.name, verdict.decision.first.federated.name
    headlines = {
        "local": f"Stay local: use {local}",
        "federate": f"Federate: use {federated}",
        "undecided": f"Not decided yet: {local} or {federated}",
    }
    return headlines[verdict.decision.choice]


def sentences(comparison: Comparison, verdict: Verdict, device: Device, folders: Sequence[str]) -> list[str]:
    """Return the paragraphs below the headline. `folders` are the run folders, as a command should name them."""
    decision, obstacle = verdict.decision, verdict.obstacle
    folders = [f"./{folder}" if folder.startswith("-") else folder for folder in folders]
    paragraphs = obstacle_sentences(comparison, obstacle, folders) if obstacle else []
    if decision is None:
        lack = "A decision compares a local method with a federated one, and this run lacks one. --methods adds it."
        return paragraphs or [lack]
    if obstacle and obstacle.cause in {"one user", "cut"}:  # the gain means nothing
        return paragraphs
    look = decision.look
    paragraphs.append(_scores(decision))
    if decision.inputs == "unseen":
        paragraphs.append(
            f"{comparison.seen_share:.0%} of the test inputs were seen in training, so these scores are on "
            f"{look.examples:,} unseen ones.{on_repeats(comparison)}"
        )
    finalists = (comparison.entries[side.name] for side in (look.local, look.federated))
    paragraphs.append(" ".join(_price(comparison, entry, device) for entry in finalists))
    if look.choice(decision.margin) == "undecided" and (not obstacle or obstacle.cause == "synthetic"):
        paragraphs.append(_next_step(decision, folders))
    elif obstacle and obstacle.cause == "seen" and decision.can_look_again:
        unseen = (1 - comparison.seen_share) * (comparison.results.data.unused_examples or 0)
        if unseen >= ENOUGH_UNSEEN:
            paragraphs.append(_next_step(decision, folders))
    measured = comparison.audit.updates.get(look.federated.name)
    if measured and (finding := leaks.sentence(measured)):
        paragraphs.append(f"In {look.federated.name}, {finding}.")
    if verdict.private:
        paragraphs.append(_on_privacy(comparison, verdict, verdict.private))
    if cautions := list(_cautions(comparison, verdict, decision)):
        paragraphs.append(f"Caution: {' '.join(cautions)}")
    return paragraphs


def _scores(decision: Decision) -> str:
    look, units = decision.look, decision.look.comparison.units
    local, federated = (units.score(look.comparison.shown(entry)[0]) for entry in (look.local, look.federated))
    figure = look.comparison.figure_name + (" (lower is better)" if look.comparison.metric.sign < 0 else "")
    if look is decision.second:
        figure += f" on {look.examples:,} fresh examples"
    ends = " to ".join(units.number(end, "+") for end in look.interval or ())
    return (
        f"In {figure}, {_explained(look.local)} scores {local}, and {_explained(look.federated)} {federated}. "
        f"So federating gains {units.number(look.gain, '+')}{units.points}{ends and f' (95% range {ends})'}. "
        f"To be worth it, it must gain over {units.factor * decision.margin:g}."
    )


def _explained(entry: Entry) -> str:
    """Return a method's name, and what it is."""
    summary = entry.result.summary
    what = summary[:1].lower() + summary[1:] or short_model_name(entry.result)
    return f"{entry.name} ({what})" if what else entry.name


def _price(comparison: Comparison, entry: Entry, device: Device) -> str:
    """Say what a finalist sends, and what it costs on the device."""
    bill = bill_of(comparison, entry)
    if entry.privacy == "local":
        sends = "sends nothing"
    else:
        size = upload_of(entry)
        risk = "can reveal the data" if entry.privacy == "federated" else "the server is trusted to hide"
        if entry.result.details.get("secure_aggregation"):
            risk = "the server sees only in sums"
        sends = f"sends model updates{f' ({in_bytes(size)} from a user who takes part)' if size else ''}, which {risk}"
    if bill is None:
        return f"{entry.name} {sends}; its cost is not known."
    if not (bill.download_bytes or bill.inference_flops):
        return f"{entry.name} {sends}, and needs no model."
    fit = "" if bill.fits(device, 32) else f" It {bill.describe_fit(device)}."
    download, memory = in_bytes(bill.download_bytes), in_bytes(bill.memory_bytes)
    return f"{entry.name} {sends}; a {device.name} downloads {download} and needs {memory} of memory.{fit}"


def _next_step(decision: Decision, folders: Sequence[str]) -> str:
    """Say what would settle an undecided verdict."""
    comparison = decision.first.comparison
    if decision.can_look_again:
        unused = comparison.results.data.unused_examples
        examples = counted(unused, "unused test example") if unused else "any unused test examples"
        return f"To settle it, score both on {examples}: {PROGRAM}decide {shlex.join(folders)}"
    if decision.can_score_more:
        words = ["run", "--config", f"{folders[0]}/run.toml", *_ALL_EXAMPLES]
        if len(comparison.seeds) > 1:
            words += ["--seeds", ",".join(map(str, comparison.seeds))]
        available = comparison.results.data.available_examples
        return f"Scoring all {available:,} test examples may settle it: {PROGRAM}{shlex.join(words)}"
    more = decision.more_needed()
    if decision.look.interval is None:
        return "This data cannot settle it: that takes more users, or --population fixed."
    if more is None:
        return "The gain is so near what it must be that it would take a million more users or test examples to tell."
    unit = "test example" if comparison.results.population == "fixed" else "user"
    return f"This data cannot settle it; about {counted(more, f'more {unit}')} would. Until then, stay local."


def _on_privacy(comparison: Comparison, verdict: Verdict, private: Entry) -> str:
    """Say what differential privacy costs, whether there are enough users for it, and whether it is only simulated."""
    result, cost, units = private.result, verdict.privacy_cost, comparison.units
    text = (
        f"With differential privacy (noise that hides each user; ε={result.epsilon:.3g}, lower hides more), "
        f"{private.name} scores {units.score(comparison.shown(private)[0])}"
    )
    too_few = any("too few" in warning for warning in result.warnings)
    if cost:
        other = "without" if same_model(cost.first, private) else cost.first.name
        direction = "less" if comparison.metric.sign * cost.value >= 0 else "more"
        text += f", {units.number(abs(cost.value))}{units.points} {direction} than {other}"
        too_few |= cost.value / comparison.metric.span > (_NOTABLE if cost.sign > 0 else _RUINOUS)
    text += "."
    if too_few:
        text += (
            f" {counted(result.details.get('train_users', comparison.results.data.users), 'user')} are too few for it."
        )
    if not result.has_secret_noise:
        text += " The noise follows from the run's seed, so it is only simulated, and protects no model."
    return text


def _cautions(comparison: Comparison, verdict: Verdict, decision: Decision) -> Iterator[str]:
    look = decision.look
    data, users = look.comparison.results.data, len(look.comparison.users)
    explained = decision.obstacle.methods if decision.obstacle else ()
    if failed := [failure.name for failure in comparison.results.failures if failure.name not in explained]:
        yield f"{', '.join(failed)} failed, and might have been better."
    metric = comparison.metric
    gains = look.federated.minus(look.local, metric)
    other = metric.sign * (gains.user_mean.value if metric.is_pooled else gains.score.value)
    differs = abs(other - look.gain) > 0.01 * metric.span
    if differs and any((other > line) != (look.gain > line) for line in (0, decision.margin)):
        counting = "user alike, not every example" if metric.is_pooled else "example alike, not every user"
        yield (
            f"The mean over users and the pooled score disagree: counting every {counting}, "
            f"the gain is {comparison.units.number(other, '+')}."
        )
    share = (data.seen_test_examples or 0) / data.test_examples
    if decision.basis == "all" and share > MANY_SEEN and comparison.results.repeats == "suspect":
        yield f"{share:.0%} of the test inputs were seen in training, which favours methods that memorise."
    if data.exhausted_users:
        yield f"The fresh examples leave out {counted(data.exhausted_users, 'user')} who had none left."
    if users < RELIABLE_USERS and comparison.results.population_share < 1:
        yield (
            f"With {counted(users, 'user')} the range is unreliable. If there are no others, give --population fixed."
        )
    if verdict.unbeaten:
        answer = verdict.unbeaten[0].second.result.constant_answer
        yield f"No method that reads the input clearly beats always answering {answer}."
