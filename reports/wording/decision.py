"""The verdict in words: a headline and a few short paragraphs.

If there is no verdict, they say why, and what to do about it.
"""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, field

import pandas as pd

from reports.analysis.comparison import Comparison, Entry
from reports.analysis.decision import MANY_SEEN, Decision, margin_of
from reports.analysis.gaps import Gap
from reports.analysis.obstacles import Obstacle
from reports.analysis.verdict import Verdict
from reports.costs.bill import Device, bill_of, upload_of
from reports.store.run import MODELS, results_of
from reports.units import counted, in_bytes
from reports.wording import leaks
from reports.wording.summary import short_model_name

PROGRAM = "silobench "
HEADLINES = {
    "synthetic": "A demonstration on synthetic data, which decides nothing",
    "one user": "Nothing to decide: one user is no federation",
}
_CHOICES = {"local": "Stay local", "federate": "Federate", "undecided": "Not decided yet"}
_USER = re.compile(r"(?<![\w-])(?<!-column )user(?=s?(?![\w-]))")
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
        case "behind":
            return [f"{names} has yet to be scored on all the users. To go on: {PROGRAM}decide {shlex.join(folders)}"]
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
            unseen = comparison.test_examples - comparison.seen_examples
            which = f"All but {unseen:,} of the" if unseen else "All"
            return [
                f"{which} {comparison.test_examples:,} test inputs were seen in training, so "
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
    decision, data = verdict.decision, verdict.decision.comparison.results.data
    advice = f"use {decision.recommended.name}"
    if decision.choice == "undecided":
        advice = f"{decision.local.name} or {decision.federated.name}"
    scope = [", on synthetic data" * data.demo, data.narrowed and f", for users {data.narrowed}"]
    return f"{_CHOICES[decision.choice]}{''.join(scope)}: {advice}"


@dataclass(frozen=True)
class Words:
    """The paragraphs of a verdict, by the question that they answer."""

    choice: list[str]
    whom: list[str] = field(default_factory=list)
    cost: list[str] = field(default_factory=list)
    reveals: list[str] = field(default_factory=list)
    next_step: list[str] = field(default_factory=list)


def sentences(
    comparison: Comparison, verdict: Verdict, device: Device, folders: Sequence[str], names: pd.Series | None = None
) -> list[str]:
    """Return all paragraphs of `words`, in their order."""
    return [text for group in astuple(words(comparison, verdict, device, folders, names)) for text in group]


def words(
    comparison: Comparison, verdict: Verdict, device: Device, folders: Sequence[str], names: pd.Series | None = None
) -> Words:
    """Return the paragraphs below the headline. `folders` are the run folders, as a command should name them.

    `names` has the name to show for each site, if that is not its id.
    """
    groups = astuple(_words(comparison, verdict, device, list(map(folder_argument, folders))))
    found = Words(*([about_sites(comparison, text) for text in group] for group in groups))
    if verdict.decision and not verdict.obstacle and verdict.decision.by_site:
        gains, others = _on_sites(verdict.decision, None if comparison.results.real_sites else names)
        found.whom.insert(0, gains)
        found.choice[0] += others
    return found


def folder_argument(folder: str) -> str:
    """Return a folder's path in a form that no command takes for a flag."""
    return f"./{folder}" if folder.startswith("-") else folder


def about_sites(comparison: Comparison, paragraph: str) -> str:
    """Return the paragraph with "site" for "user", if the users are sites. A command at its end stays as it is."""
    if not comparison.results.data.has_sites:
        return paragraph
    text, *command = paragraph.partition(PROGRAM)
    return _USER.sub("site", text).replace("site who", "site that") + "".join(command)


def _on_sites(decision: Decision, names: pd.Series | None) -> tuple[str, str]:
    """Return a paragraph with each site's own gain, and sentences on the sites for which the answer differs."""
    parts = sorted(decision.by_site.items(), key=lambda pair: -pair[1].gap.value)
    shown = [(site if names is None else names[site], part) for site, part in parts]
    units = decision.comparison.units
    gains = "; ".join(
        f"for {site}, {units.with_interval(part.gap.value, part.gap.interval, '+')}" for site, part in shown
    )
    text = f"Each site decides for itself whether to join. Its own gain and 95% interval are: {gains}."
    if decision.comparison.results.real_sites:
        text = f"Only this site knows its own gain and 95% interval: {gains}."
    others = ""
    for choice in ("federate", "local"):
        if choice != decision.choice and (sites := [site for site, part in shown if part.choice == choice]):
            others += f" For {' and '.join(sites)} the answer differs: {_CHOICES[choice].lower()}."
    return text, others


def _words(comparison: Comparison, verdict: Verdict, device: Device, folders: Sequence[str]) -> Words:
    decision, obstacle = verdict.decision, verdict.obstacle
    choice = obstacle_sentences(comparison, obstacle, folders) if obstacle else []
    if decision is None:
        lack = "A decision compares a local method with a federated one, and this run lacks one. --methods adds it."
        return Words(choice or [lack])
    if obstacle and obstacle.cause in {"one user", "cut"}:  # the gain means nothing
        return Words(choice)
    choice.append(_scores(decision) + "".join(_other_answers(decision)))
    if decision.inputs == "unseen":
        choice.append(
            f"{comparison.seen_share:.0%} of the test inputs were seen in training, so all scores are on the "
            f"{decision.examples:,} unseen ones.{on_repeats(comparison)}"
        )
    if cautions := list(_cautions(comparison, verdict, decision)):
        choice.append(f"Caution: {' '.join(cautions)}")
    local, federated = (comparison.entries[side.name] for side in (decision.local, decision.preferred.first))
    reveals = [f"With {local.name}, nothing is revealed. {_what_the_server_sees(federated)}"]
    measured = comparison.audit.updates.get(federated.name)
    if measured and (finding := leaks.sentence(measured)):
        reveals[0] += f" In the audit, {finding}."
    if verdict.private:
        reveals.append(_on_privacy(verdict.scored, verdict, verdict.private))
    has_next_step = not obstacle or (obstacle.cause == "seen" and decision.is_open and decision.can_look_again)
    return Words(
        choice,
        [_on_history(decision)] if decision.by_history else [],
        [f"{_price(comparison, local, device)} {_price(comparison, federated, device)}"],
        reveals,
        [_next_step(decision, folders)] if has_next_step else [],
    )


def _scores(decision: Decision) -> str:
    comparison, gap, units = decision.comparison, decision.gap, decision.comparison.units
    figure = comparison.figure_name + (" (lower is better)" if comparison.metric.sign < 0 else "")
    folds = comparison.results.look.folds
    basis = counted(decision.users, "user") + (f", by {folds}-fold cross-validation" if folds > 1 else "")
    change = f"gains {_gain(comparison, gap)}"
    if comparison.metric.sign < 0 or gap.value < 0:
        verb = "loses" if comparison.metric.sign > 0 else f"{'raises' if gap.value < 0 else 'lowers'} the error by"
        change = f"{verb} {units.number(abs(gap.value))}{units.points}, a gain of {_gain(comparison, gap)}"
    text = (
        f"On {basis}, in {figure}, {_explained(decision.local)} scores {units.score(gap.scores[1])}, and "
        f"{_explained(decision.federated)} {units.score(gap.scores[0])}. So federating {change}. "
        f"To be worth it, it must gain over {float(f'{units.factor * decision.margin:.4g}'):g}."
    )
    if (preferred := decision.preferred).first is not gap.first:
        text += (
            f" {preferred.first.name} scores {units.score(preferred.scores[0])}. Of the methods that tie with the "
            "best, the most private is chosen, and then the cheapest."
        )
    return text


def _gain(comparison: Comparison, gap: Gap) -> str:
    units = comparison.units
    ends = " to ".join(units.number(end, "+") for end in gap.interval or ())
    return f"{units.number(gap.value, '+')}{units.points}{ends and f' (95% interval {ends})'}"


def _on_history(decision: Decision) -> str:
    """Give the gain apart for users without and with labelled examples."""
    comparison, parts = decision.comparison, decision.by_history
    share = parts[False].local.estimate.size.weight / decision.local.estimate.size.weight
    return (
        f"For the {share:.0%} of users with no labelled example of their own, the gain from federating is "
        f"{_gain(comparison, parts[False].gap)}, and for the others {_gain(comparison, parts[True].gap)}."
    )


def _other_answers(decision: Decision) -> Iterator[str]:
    """Say if the answer differs for users without, or with, labelled examples."""
    for has_history, part in decision.by_history.items():
        who = f"users {'with' if has_history else 'without'} labelled examples"
        if part.choice not in {decision.choice, "undecided"}:
            yield f" For {who} the answer differs: {_CHOICES[part.choice].lower()}."
        elif decision.choice != "undecided" and (part.gap.value > part.margin) != (decision.choice == "federate"):
            yield f" For {who} the answer may differ."


def _explained(entry: Entry) -> str:
    """Return a method's name, and what it is."""
    summary = entry.result.summary
    what = summary[:1].lower() + summary[1:] or short_model_name(entry.result)
    return f"{entry.name} ({what})" if what else entry.name


def _price(comparison: Comparison, entry: Entry, device: Device) -> str:
    """Say what a finalist sends, and what it costs on the device."""
    bill = bill_of(comparison, entry)
    size = 0 if entry.privacy == "local" else upload_of(entry)
    sends = "sends nothing" if entry.privacy == "local" else "sends model updates"
    sends += f" ({in_bytes(size)} from a user who takes part)" if size else ""
    if bill is None:
        return f"{entry.name} {sends}; its cost is not known."
    if not (bill.download_bytes or bill.inference_flops):
        return f"{entry.name} {sends}, and needs no model."
    fit = "" if bill.fits(device, 32) else f" It {bill.describe_fit(device)}."
    download, memory = in_bytes(bill.download_bytes), in_bytes(bill.memory_bytes)
    if not comparison.results.is_for_devices:
        downloads = f"downloads {download} and " if bill.download_bytes else ""
        return f"{entry.name} {sends}; a user {downloads}needs {memory} of memory."
    return f"{entry.name} {sends}; a {device.name} downloads {download} and needs {memory} of memory.{fit}"


def _what_the_server_sees(entry: Entry) -> str:
    has_noise = entry.privacy == "federated-dp"
    if entry.result.all_options.get("strategy") == "decentralised":
        return f"{entry.name} has no server, but a user's peers see their model, which can reveal their data."
    if entry.result.details.get("real_sites"):
        seen = ", to which each adds noise" if has_noise else ", from which they may infer something of rare examples"
        return (
            f"With {entry.name}, the coordinator sees only masked numbers. The sites get the sums over all "
            f"of them{seen}."
        )
    if entry.result.details.get("secure_aggregation"):
        seen = "only the sum of the users' updates" + ", and is trusted to add noise to it" * has_noise
    else:
        seen = "each user's own update, which can reveal their data" + "; the noise comes later" * has_noise
    return f"With {entry.name}, the server sees {seen}."


def _next_step(decision: Decision, folders: Sequence[str]) -> str:
    """Name the next command, or say what would settle the verdict if none would."""
    comparison = decision.comparison
    saved, result = folders[0], decision.recommended.trials[0].result
    if len(folders) > 1:  # one run alone could have another verdict, so the method is named
        holders = [result.signature in [one.signature for one in results_of(run).methods] for run in comparison.runs]
        saved = f"{folders[holders.index(True)]}/{MODELS}/{result.name}"
    predict = f"{PROGRAM}predict {shlex.quote(saved)} inputs.csv --history labelled.csv --out predicted.csv"
    if (real := comparison.results.real_sites) and not real.own:
        predict = "each site has the models, and its own report has the command."
    if decision.choice != "undecided":
        return (
            f"Next, use {decision.recommended.name}. Most methods can be exported for an app. To predict, given a "
            f"table of new inputs and a table of the users' labelled examples: {predict}"
        )
    if decision.can_look_again or (comparison.results.refits and decision.to_refit(is_last_look=True)):
        return f"To settle it, score the best methods further: {PROGRAM}decide {shlex.join(folders)}"
    more, is_fixed = decision.more_needed(), comparison.results.population == "fixed"
    if decision.gap.interval is None:
        return "This data cannot settle it: that takes more users, or --population fixed."
    text = "The gain is so near what it must be that no practical amount of data could tell."
    if more is not None:
        unit = "more test example" if is_fixed else "more user"
        text = f"This data cannot settle it; about {counted(more, unit)} would. Get them all before you run again."
    if is_fixed or comparison.results.data.made_users:
        return f"{text} Until then, stay local: {predict}"
    return f"{text} If these users are all that there will be: {PROGRAM}decide {shlex.join(folders)} --population fixed"


def _on_privacy(comparison: Comparison, verdict: Verdict, private: Entry) -> str:
    """Say what differential privacy costs, whether there are enough users for it, and whether it is only simulated."""
    result, cost, units = private.result, verdict.privacy_cost, comparison.units
    unit = "record" if result.details.get("protected_unit") == "record" else "user"
    text = (
        f"With differential privacy (noise that hides each {unit} in the model; ε={result.epsilon:.3g}, lower hides "
        f"more), {private.name} scores {units.score(cost.scores[1] if cost else comparison.shown(private)[0])}"
    )
    too_few = any("too few" in warning for warning in result.warnings)
    if cost:
        direction = "less" if comparison.metric.sign * cost.value >= 0 else "more"
        text += f", {units.number(abs(cost.value))}{units.points} {direction} than {cost.first.name}"
        too_few |= cost.value / comparison.metric.span > (_NOTABLE if cost.sign > 0 else _RUINOUS)
    text += "."
    # Users are not too few if the private method still beats staying local.
    lead = comparison.merit(private) - comparison.merit(verdict.decision.local) if verdict.decision else 0
    if too_few and lead <= margin_of(comparison):
        units_counted = result.details.get("train_examples" if unit == "record" else "train_users")
        text += f" {counted(units_counted or comparison.results.data.users, unit)} are too few for it."
    if not result.has_secret_noise:
        text += " The noise follows from the run's seed, so it is only simulated, and protects no model."
    return text


def _cautions(comparison: Comparison, verdict: Verdict, decision: Decision) -> Iterator[str]:
    data, gain = decision.comparison.results.data, decision.gap.value
    explained = decision.obstacle.methods if decision.obstacle else ()
    if failed := [failure.name for failure in comparison.results.failures if failure.name not in explained]:
        yield f"{', '.join(failed)} failed, and might have been better."
    metric = comparison.metric
    gains = decision.federated.minus(decision.local, metric)
    assert gains
    other = metric.sign * (gains.user_mean.value if metric.is_pooled else gains.score.value)
    differs = abs(other - gain) > 0.01 * metric.span
    if differs and any((other > line) != (gain > line) for line in (0, decision.margin)):
        counting = "user alike, not every example" if metric.is_pooled else "example alike, not every user"
        yield (
            f"The mean over users and the pooled score disagree: counting every {counting}, "
            f"the gain is {comparison.units.number(other, '+')}."
        )
    share = (data.seen_test_examples or 0) / data.test_examples
    if decision.inputs == "all" and share > MANY_SEEN and comparison.results.repeats == "suspect":
        yield f"{share:.0%} of the test inputs were seen in training, which favours methods that memorise."
    if decision.comparison.results.has_few_users:
        users = counted(data.scored_users, "user")
        yield f"With {users} the interval is unreliable. If there are no others, give --population fixed."
    if comparison.results.real_sites and decision.local.result.options.get("trees") and decision.choice != "federate":
        yield "Real sites cannot boost trees together, which might have been better."
    if verdict.unbeaten:
        answer = verdict.unbeaten.result.constant_answer
        yield f"No method that reads the input clearly beats always answering {answer}."
