"""Whom a result trusts, and what audits measured of it, as sentences and tables. The audit's page shares them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from reports.store.audit import AuditEstimate, Leak, LeakPoint, MeasuredEpsilon, Membership, UpdateLeaks
from reports.store.results import MethodResult, Results
from reports.tables import Table
from reports.units import Units, counted, with_interval
from silo_core.privacy import Privacy

LEAK_NAMES: dict[Leak, str] = {
    "text": "input identified",
    "words": "words found",
    "word_precision": "word guesses right",
    "label": "commonest label found",
}
SECURE_AGGREGATION = (
    "Secure aggregation, which shows the server only sums. Differential privacy alone does not help here, "
    "since the server reads the updates before it adds the noise."
)
DIFFERENTIAL_PRIVACY = "Differential privacy, which limits what the model shows of any one user."
"""These two say what prevents a leak to the server, and a leak from the model."""
_ENOUGH_USERS = 20
_TRUSTS: dict[tuple[str, bool], str] = {
    (Privacy.LOCAL, False): "nobody",
    (Privacy.FEDERATED, False): "the server with each update, and everyone who gets the model",
    (Privacy.FEDERATED, True): "the server with each round's sum, and everyone who gets the model",
    (Privacy.FEDERATED_DP, False): "the server with each update, and to clip and add the noise",
    (Privacy.FEDERATED_DP, True): "the server with each round's sum, and to add the noise; each device to clip",
    (Privacy.POOLED, False): "whoever holds the pool, with raw data",
    (Privacy.REMOTE, False): "the remote server, with every prompt",
}
"""By the privacy level, and whether there is secure aggregation."""
_TASK_REVEALED: dict[str, str] = {
    Privacy.LOCAL: "no",
    Privacy.FEDERATED_DP: "yes, to the server",
    Privacy.FEDERATED: "yes, to the server",
    Privacy.POOLED: "yes, to whoever holds the pool",
    Privacy.REMOTE: "yes, to the remote server",
}


def trusts(result: MethodResult) -> str:
    """Return whom a user of this method must trust, and with what."""
    if result.all_options.get("strategy") == "decentralised" and result.privacy == Privacy.FEDERATED:
        return "other users, who get their whole model"
    if result.details.get("real_sites"):
        return "the other sites, which get the sums over all sites" + " with noise" * (result.epsilon is not None)
    return _TRUSTS.get((result.privacy, bool(result.details.get("secure_aggregation"))), "not known")


def task_revealed(result: MethodResult) -> str:
    """Return who learns which task a user has, and with which labels."""
    if result.all_options.get("strategy") == "decentralised" and result.privacy == Privacy.FEDERATED:
        return "yes, to other users"
    return _TASK_REVEALED.get(result.privacy, "not known")


def main_point(points: Sequence[LeakPoint]) -> LeakPoint:
    """Return the point that stands for a curve: the first with enough users, or else the one with the most."""
    return max(points, key=lambda point: min(point.users, _ENOUGH_USERS))


def sentence(leaks: UpdateLeaks) -> str | None:
    """Return the main finding on a method's updates, such as "without secure aggregation the server identified ..."."""
    name = next((name for name in ("text", "words", "label") if name in leaks.curves), None)
    if name is None:
        return None
    point = main_point(leaks.curves[name])
    share = f"{point.found.value:.0%}"
    examples = "one example" if point.most_examples == 1 else f"{example_counts(point)} examples"
    users = f"{counted(point.users, 'user')} with {examples}"
    if name == "text":
        finding = f"identified an input of {share} of {users}, among {leaks.candidates or 0:,} candidates"
    elif name == "words":
        right = main_point(leaks.curves["word_precision"]).found.value
        finding = f"found {share} of the dictionary words of {users}, with {right:.0%} of its guesses right"
    else:
        finding = f"found the commonest label of {share} of {users}"
    if leaks.secure and name == "text" and beats_control(point):
        finding += ", though not as theirs"
    protection, control = ("with", "the sum without them") if leaks.secure else ("without", "another user's update")
    finding = f"{protection} secure aggregation the server {finding} ({point.control.value:.0%} from {control})"
    return finding if beats_control(point) else f"{finding}, which shows no leak, but a stronger attack might"


def beats_control(point: LeakPoint) -> bool:
    """Return whether the attack's whole interval is above the control's."""
    return bool(point.found.ci95 and point.control.ci95 and point.found.ci95[0] > point.control.ci95[1])


def example_counts(point: LeakPoint) -> str:
    """Return the numbers of examples that a point's users have, such as "3 to 4"."""
    least, most = point.least_examples, point.most_examples
    return f"{least:,}" if least == most else f"{least:,} to {most:,}"


def updates_table(updates: Mapping[str, UpdateLeaks], results: Results) -> Table | None:
    """Return each method's score beside its leaks, for the users with the fewest examples."""
    rows, metric = [], results.scoring
    units = Units.of(metric)
    for result in results.methods:
        if leaks := updates.get(result.name):
            own = [result.name, units.number(result.score if metric.is_pooled else result.user_mean)]
            for name in LEAK_NAMES:
                if name in leaks.curves:
                    figure = f"{LEAK_NAMES[name]}, from sums" if leaks.secure else LEAK_NAMES[name]
                    rows.append([*own, figure, *_point_cells(main_point(leaks.curves[name]))])
                    own = ["", ""]
    title = units.heading(metric.title if metric.is_pooled else "user mean")
    header = ["method", title, "leak", "examples", "users", "attack %", "control %"]
    caption = (
        f"For the group with the fewest examples that has {_ENOUGH_USERS} users, or else the largest. The control is "
        "the same attack on another user's update, or on the sum without the user. Brackets are 95% intervals over "
        "users. A stronger attack may find more."
    )
    return Table(header, rows, 3, caption) if rows else None


def curves_table(updates: Mapping[str, UpdateLeaks]) -> Table:
    """Return every point of every curve."""
    rows = [
        [method, LEAK_NAMES[name], *_point_cells(point)]
        for method, leaks in updates.items()
        for name, points in leaks.curves.items()
        for point in points
    ]
    return Table(["method", "leak", "examples", "users", "attack %", "control %"], rows, 2)


def _point_cells(point: LeakPoint) -> list[str]:
    return [example_counts(point), f"{point.users:,}", _cell(point.found), _cell(point.control)]


def _cell(estimate: AuditEstimate) -> str:
    return with_interval(estimate.value, estimate.ci95)


def updates_notes(updates: Mapping[str, UpdateLeaks], results: Results) -> list[str]:
    """Return what a reader must know to read the figures."""
    notes = []
    if counts := sorted({leaks.candidates for leaks in updates.values() if leaks.candidates}):
        among = " or ".join(f"{count:,}" for count in counts)
        notes.append(f"An input is identified if the server ranks it first among {among} candidates.")
    if any("words" in leaks.curves for leaks in updates.values()):
        notes.append("Only words in a public word list count. The server does not learn their order.")
    if any(leaks.secure for leaks in updates.values()):
        notes.append(
            "From a sum the server learns that an input or a word was in the round, but not whose it is. A larger "
            "cohort hides more."
        )
    if any(result.epsilon is not None and result.name in updates for result in results.methods):
        notes.append("Differential privacy protects the model. The server gets the updates before it adds the noise.")
    return notes + [f"{method}: {note}" for method, leaks in updates.items() for note in leaks.notes]


def canaries_table(canaries: Mapping[str, MeasuredEpsilon]) -> Table | None:
    """Return each private method's measured epsilon beside the accountant's."""
    rows = []
    for name, found in canaries.items():
        bounds = [f"{value:.2f}" for value in (found.lower_bound, found.claimed, found.highest_possible)]
        rows.append([name, *bounds, f"{found.canaries:,}", f"{found.right:,} of {found.guesses:,}"])
    header = ["method", "measured ε, at least", "claimed ε, at most", "most measurable", "canaries", "right guesses"]
    caption = (
        "The measured bound holds with 95% confidence. The most measurable is what it would be without any noise. "
        "Both are low where users are seldom drawn, so a low one does not show that ε is low."
    )
    return Table(header, rows, 1, caption) if rows else None


def canaries_sentence(canaries: Mapping[str, MeasuredEpsilon]) -> str | None:
    """Return whether any measured epsilon contradicts its claim, without a final full stop."""
    if broken := [name for name, found in canaries.items() if found.lower_bound > found.claimed]:
        return f"The measured ε exceeds the claim of {', '.join(broken)}: do not rely on that guarantee"
    if weak := [name for name, found in canaries.items() if found.highest_possible <= found.claimed]:
        return f"No measured ε exceeds its claim, but in {', '.join(weak)} too few canaries were drawn for it to do so"
    return "No measured ε exceeds its claim" if canaries else None


def prevention_table(result: MethodResult) -> Table | None:
    """Return what a federated method reveals, to whom, and what would prevent each of those leaks."""
    if not result.privacy.startswith("federated"):
        return None
    secure, private = (
        f" Run with --set {result.name}.{option}={value}." * (option in result.options)
        for option, value in [("secure", "true"), ("epsilon", 4)]
    )
    rows = [["Each user's update, and from it their examples", "the server", SECURE_AGGREGATION + secure]]
    if result.all_options.get("strategy") == "decentralised":
        rows = [["Each user's model", "their peers", "A server with secure aggregation, in place of peers."]]
    elif result.details.get("real_sites"):
        rows = [["The sums over all sites", "the other sites", "More sites, or a method with differential privacy."]]
    elif result.details.get("secure_aggregation"):
        cure = "More users in each sum. From a small one, the server can tell that an example took part."
        rows = [["The sum of the users' updates", "the server", cure]]
    cure = DIFFERENTIAL_PRIVACY + private
    if result.epsilon and result.has_secret_noise:
        cure = f"Differential privacy limits this already, to ε={result.epsilon:.3g}."
    elif result.epsilon:
        cure = "Differential privacy with secret noise. This run's noise follows from its seed."
    rows.append(["Who and what was trained on", "anyone with the model", cure])
    rows.append(["That a user takes part, with the task and its labels", rows[0][1], "Only staying local."])
    return Table([f"{result.name} reveals", "to", "what would prevent that"], rows, 3)


def trust_table(results: Results) -> Table:
    """Return whom each of a run's results trusts, and whether it reveals the task."""
    methods = defaultdict(list)
    for result in results.methods:
        methods[trusts(result), task_revealed(result)].append(result.name)
    caption = (
        "To join a federation is to say which task and labels one has. Neither differential privacy nor secure "
        "aggregation hides that."
    )
    is_federated = any(result.privacy.startswith("federated") for result in results.methods)
    rows = [[", ".join(names), *answers] for answers, names in methods.items()]
    return Table(["in", "a user trusts", "reveals the task"], rows, 3, caption if is_federated else "")


def auc(result: Membership | None) -> str:
    """Format an attack's AUC with its interval. Without an attack, return an empty cell."""
    if result is None:
        return ""
    interval = " [{:.2f}, {:.2f}]".format(*result.auc_ci95) if result.auc_ci95 else ""
    return f"{result.auc:.2f}{interval}"
