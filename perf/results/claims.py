"""The claims of Arora and Ré (2022), each with the figures that test it: the tables of docs/claims.md."""

import json
import math
from collections.abc import Callable, Sequence
from functools import partial

from perf.results import jobs
from perf.results.figures import DECISIONS, Figure, Runs, deviation, exact, figure, mean, shown, slope, unpaired
from perf.results.pages import Table
from perf.results.tables import audit_of, map_cells
from reports.statistics.scores import Estimate
from reports.statistics.uncertainty import Measured
from reports.units import Interval, Units, percent

MARGIN = 0.02
# What a claim says of its figures.
POSITIVE, NEGATIVE, BELOW_MARGIN, ABOVE_MARGIN = (0, math.inf), (-math.inf, 0), (-math.inf, MARGIN), (MARGIN, math.inf)
AS_QUOTED = (0.9, 1.1)
"""For our figure divided by the paper's."""

Row = Callable[[Runs], Sequence[object]]
Measure = Callable[[Runs], Sequence[Figure]]


def finding(figures: Sequence[Figure], claimed: Interval) -> str:
    """Return what the intervals say of the claim that each figure lies in the range `claimed`."""
    intervals = [one.interval or (-math.inf, math.inf) for one in figures]
    inside = [claimed[0] < low and high < claimed[1] for low, high in intervals]
    if any(inside):
        return "holds" if all(inside) else "holds in part"
    is_outside = any(high <= claimed[0] or low >= claimed[1] for low, high in intervals)
    return "fails at our sizes" if is_outside else "not shown"


def _commands(runs: Runs) -> str:
    """Return the commands of the jobs that a row has read, and their machines."""
    machines = dict.fromkeys(runs.machine(job) for job in runs.used)
    commands = [f"`{jobs.COMMANDS[job]}`" for job in runs.used]
    return ", ".join([*commands, *machines])


def claim(text: str, claimed: Interval, measure: Measure) -> Row:
    """Return the row of a claim. `text` has a {} for each figure that `measure` returns."""

    def cells(runs: Runs) -> list[str]:
        figures = measure(runs)
        return [_commands(runs), text.format(*figures), finding(figures, claimed)]

    return cells


def untestable(reason: str) -> Row:
    """Return the row of a claim that cannot be tested here."""
    return lambda _: ["", reason, "not testable"]


def gaps(*pairs: tuple[str, str, str]) -> Measure:
    """Measure paired differences. Each is given as the place of a run, a method, and the method to subtract."""
    return lambda runs: [shown(runs.minus(*pair)) for pair in pairs]


def _table_1(job: str, icl: str, fl: str, claimed: Interval, fl_job: str = "") -> Row:
    """Return the row of a pair of methods of the task `job`. `fl_job` is another run on it, if that has `fl`."""

    def cells(runs: Runs) -> list[object]:
        local, federated = runs.paired((job, icl), (fl_job or job, fl))
        gain, source = shown(federated.minus(local)), _commands(runs)
        verdict = DECISIONS[runs.decision(job)["decision"]]
        scores = f"`{icl}` {percent(local.value)}, `{fl}` {percent(federated.value)}"
        return [source, scores, gain, finding([gain], claimed), verdict]

    return cells


QUALITY = {
    "Prompting is competitive on Reddit (13.6, 13.4)": _table_1("reddit", "zero-shot", "fedavg", BELOW_MARGIN),
    "On MRQA (F1 64.1, 27.1)": _table_1("mrqa", "few-shot", "fedavg", BELOW_MARGIN),
    "On Sent140 (80.4, 69.5)": _table_1("sent140", "zero-shot", "fedavg", BELOW_MARGIN),
    "Similarity is behind on Sent140 (61.5, 69.5)": _table_1("sent140", "similarity", "fedavg", ABOVE_MARGIN),
    "It is competitive on 20News (63.4, 51.4)": _table_1("20news", "similarity", "fedavg-frozen", BELOW_MARGIN),
    "Prompting is behind there (31.3, 51.4)": _table_1("20news", "zero-shot", "fedavg-frozen", ABOVE_MARGIN),
    "CLIP is competitive on CelebA (86.7, 86.6)": lambda _: ["", "we lack the data", "", "not testable", ""],
    "On CIFAR-10, against FL from scratch (88.2, 86.9)": _table_1(
        "cifar10", "similarity", "from-scratch", BELOW_MARGIN, "cifar10-from-scratch"
    ),
    "Pretrained ViT-S beats it there (88.2, 98.5)": _table_1("paper-cifar10", "similarity", "fedavg", ABOVE_MARGIN),
    "The same, with a head on ResNet-18": _table_1("cifar10", "similarity", "fedavg-frozen", ABOVE_MARGIN),
    "CLIP fails on FEMNIST (22.3, 81.0)": _table_1("femnist", "similarity", "fedavg", ABOVE_MARGIN),
}

_QUOTED_EXAMPLES = {"sent140": 2.4, "reddit": 34.1, "20news": 113.1, "femnist": 226.8, "mrqa": 501.5}


def _examples_a_user(runs: Runs) -> list[Figure]:
    """Return how many training examples a user has, as a share of the paper's number."""
    figures = []
    for task, quoted in _QUOTED_EXAMPLES.items():
        data = runs.comparison(task).results.data
        ours = data.train_examples / data.users
        figures.append(exact(ours / quoted, f"{ours:.1f} ({quoted})"))
    return figures


def _granularity(runs: Runs) -> list[Figure]:
    """Return by how much more prompting loses than FL, from coarse classes to fine ones."""
    coarse, fine = (runs.minus(task, "fedavg-frozen", "zero-shot") for task in ("20news-coarse", "20news-fine"))
    return [shown(unpaired(fine, coarse))]


def _weak_classes(runs: Runs) -> list[Figure]:
    """Return the accuracy of `similarity` on the paper's two worst classes, minus that on the others."""
    comparison = runs.comparison("map/whole")
    rows = comparison.entries["similarity"].trials[0].rows
    is_weak = rows["label"].isin(["talk.politics.misc", "talk.religion.misc"])
    return [shown(unpaired(*(Estimate.of(rows[part], comparison.metric).score for part in (is_weak, ~is_weak))))]


def _with_skew(measure: Callable[[Runs, str], Measured], runs: Runs) -> list[Figure]:
    """Return a figure with one class a user, minus the same with IID data."""
    return [shown(unpaired(measure(runs, "non-iid/classes-1"), measure(runs, "non-iid/classes-20")))]


def _gain_of_finalists(runs: Runs, place: str) -> Measured:
    finalists = runs.decision(place)["finalists"]
    return runs.minus(place, finalists["federated"], finalists["local"])


_LARGEST, _SMALLEST, _MINILM = "smollm2-1_7b-instruct", "smollm2-135m-instruct", "all-minilm-l6-v2"
MODELS = {
    "Users have few training examples (Table 4)": claim(
        "In that order: {}, {}, {}, {}, {}", (-math.inf, AS_QUOTED[1]), _examples_a_user
    ),
    "Larger models are better (Figure 2)": claim(
        "1.7B minus 135M: {} on Sent140, {} on 20News",
        POSITIVE,
        gaps(("scale/sent140", _LARGEST, _SMALLEST), ("scale/20news", _LARGEST, _SMALLEST)),
    ),
    "A tuned model can beat far larger ones (Figure 2)": claim(
        "MiniLM (23M) minus 1.7B on 20News: {}", POSITIVE, gaps(("scale/20news", _MINILM, _LARGEST))
    ),
    "Tuning for another task harms (§4.2)": claim(
        "The same on Sent140: {}", NEGATIVE, gaps(("scale/sent140", _MINILM, _LARGEST))
    ),
    "T0 answers with another task's labels (§4.2)": untestable("T0 has 3B parameters"),
    "Prompting suffers more from close classes (Figure 2)": claim("FL's lead changes by {}", POSITIVE, _granularity),
    "Zero-shot fails on politics and religion (Figures 2, 6)": claim(
        "`similarity` there, minus elsewhere: {}", NEGATIVE, _weak_classes
    ),
    "Non-IID users' scores are uneven (Figure 7)": claim(
        "Standard deviation under `similarity`, skewed minus IID: {}",
        POSITIVE,
        partial(_with_skew, lambda runs, place: deviation(runs.by_user(place)["similarity"])),
    ),
    "Decomposition helps (Table 2: +16.8)": claim(
        "{}", POSITIVE, gaps(("prompting/20news", "decomposed", "zero-shot"))
    ),
    "Calibration helps more (Table 2: +9.9)": claim(
        "{} over decomposition", POSITIVE, gaps(("prompting/20news", "calibrated", "decomposed"))
    ),
    "Calibrated prompting passes FL (Table 2: +6.6)": claim(
        "{}", POSITIVE, gaps(("20news", "calibrated", "fedavg-frozen"))
    ),
    "Two demonstrations beat regular expressions on real ads (§4.4)": lambda runs: [
        *claim(
            "On synthetic ads: phones {}, prices {}",
            POSITIVE,
            gaps(*((f"case-study/ads-{value}", "few-shot", "regex") for value in ("phone", "price"))),
        )(runs)[:2],
        "not testable",
    ],
}


def _demonstrations_help(runs: Runs) -> list[Figure]:
    # Each user draws their own demonstrations, so the interval over users allows for the draws.
    sizes = [runs.by_user(f"demonstrations/size-{size}") for size in ("135M", "360M", "1.7B")]
    return [shown(mean(scores["paper-3"] - scores["paper-0"])) for scores in sizes]


def _small_with_demonstrations(runs: Runs) -> list[Figure]:
    large = runs.by_user("demonstrations/size-1.7B")["paper-0"]
    return [shown(mean(runs.by_user(f"demonstrations/size-{size}")["paper-3"] - large)) for size in ("360M", "135M")]


def _lead_by_entropy(runs: Runs) -> list[Figure]:
    users = runs.by_user("label-entropy/sent140").dropna()
    return [shown(slope(users["label_entropy"], users["own-3"] - users["pooled-3"]))]


def _lead_at_high_entropy(runs: Runs) -> list[Figure]:
    users = runs.by_user("label-entropy/sent140").query("label_entropy > 0.95")
    return [shown(mean(users["own-3"] - users["pooled-3"]))]


DEMONSTRATIONS = {
    "Demonstrations help a prompt without a task description (Figure 3)": claim(
        "135M {}, 360M {}, 1.7B {}", POSITIVE, _demonstrations_help
    ),
    "With them, a small model is competitive with a larger without (Figure 3)": claim(
        "Minus 1.7B: 360M {}, 135M {}", (-MARGIN, math.inf), _small_with_demonstrations
    ),
    "Own demonstrations beat pooled ones (Figure 3)": claim(
        "{}", POSITIVE, gaps(("label-entropy/sent140", "own-3", "pooled-3"))
    ),
    "Public ones beat none (Figure 3)": claim(
        "Five: Sent140 {}, Reddit {}",
        POSITIVE,
        gaps(*((f"personalisation/{task}", "public-5", "zero-shot") for task in ("sent140", "reddit"))),
    ),
    "The lead of own ones falls as labels vary (Figure 5)": claim(
        "{} for each bit of entropy", NEGATIVE, _lead_by_entropy
    ),
    "Some lead remains where they vary most (Figure 5)": claim("{} above 0.95 bits", POSITIVE, _lead_at_high_entropy),
}


def _local_uploads(runs: Runs) -> list[Figure]:
    local = [method for method in runs.comparison("sent140").results.methods if method.privacy == "local"]
    sent = sum(method.costs["upload_bytes"] for method in local)
    return [exact(sent, f"{sent:,.0f}")]


def _update_leak(runs: Runs) -> list[Figure]:
    """Return how often one update identifies its tweet, less the control's rate, which is taken as exact."""
    point = audit_of(runs, "leaks").updates["head"].curves["text"][0]
    low, high = (end - point.control.value for end in point.found.ci95 or (-math.inf, math.inf))
    return [Figure(point.found.value - point.control.value, (low, high), "")]


def _membership(runs: Runs) -> list[Figure]:
    attack = {one.name: one for one in audit_of(runs, "blog-audited").victims}["fedavg-frozen"].attacks()["user"]
    return [figure(attack.auc, attack.auc_ci95, "", Units(1, 2))]


def _many_label_sets(runs: Runs) -> list[Figure]:
    """Return what FL loses if the users need 10 federations and not one, as the mean over the study's label sets."""
    steps = sorted(file.parent.name for file in runs.path("task-privacy").glob("*/results.json"))
    scores = sum(runs.by_user(f"task-privacy/{step}") for step in steps) / len(steps)
    return [shown(mean(scores["fed-ridge-10"] - scores["fed-ridge-1"]))]


PRIVACY = {
    "ICL gives perfect secrecy (§3.2)": claim("Local methods upload {} bytes", (-1, 1e-9), _local_uploads),
    "FL's updates reveal data (§1, §2)": claim(
        "[The audit](results.md#what-the-server-learns) of tweets found, minus its control", POSITIVE, _update_leak
    ),
    "So does its model (§1, §2)": claim(
        "[The audit](results.md#audits) of bloggers' membership: AUC minus 0.5", (0.5, 2), _membership
    ),
    "ICL hides the task; FL needs users who share one (§3.2, §5)": claim(
        "`fed-ridge` with 10 label sets, minus one: {}", NEGATIVE, _many_label_sets
    ),
}


def _worse_off(runs: Runs) -> list[Figure]:
    scores = runs.by_user("deployed")[["personalised", "fedavg-frozen"]].dropna().round(10)
    return [shown(mean(scores["personalised"] < scores["fedavg-frozen"]), "")]


def _gain_with_one_example(runs: Runs) -> list[Figure]:
    cells = map_cells(runs, math.inf).query("examples_a_user == 1").set_index("users")
    return [figure(one.gain, (one.gain_ci95_low, one.gain_ci95_high)) for one in cells.loc[[100, 707]].itertuples()]


def _leavers_differ(runs: Runs) -> list[Figure]:
    scores = runs.by_user("opt-out/sent140")
    return [shown(mean(scores["those-who-stay"] - scores.filter(like="random-").mean(axis=1)))]


def _costs(runs: Runs) -> list[Figure]:
    costs = json.loads(runs.path("costs.log").read_text(encoding="utf-8"))
    icl, fl = costs["icl"], costs["fl"]
    pairs = [(icl["transfer_hours"], 1.5), (fl["transfer_hours"], 13)]
    pairs.append((icl["inference_flops"] / fl["inference_flops"], 200))
    return [exact(ours / quoted, f"{ours:.3g}") for ours, quoted in pairs]


HARMS = {
    "Training alone is worse than FL (§1)": claim("{}", NEGATIVE, gaps(("deployed", "local-only", "fedavg-frozen"))),
    "Personalised FL harms some users (§1: up to 40%)": claim("{} percent, partly by luck", POSITIVE, _worse_off),
    "Non-IID data favours local methods (§3.2)": claim(
        "The finalists' gain, skewed minus IID: {}", NEGATIVE, partial(_with_skew, _gain_of_finalists)
    ),
    "It harms FL itself (§3.2)": claim(
        "`fedavg-frozen`, skewed minus IID: {}",
        NEGATIVE,
        partial(_with_skew, lambda runs, place: runs.own_score(place, "fedavg-frozen")),
    ),
    "Local methods are competitive with little data (§3.2)": claim(
        "FL's gain with one example each: 100 users {}, 707 {}", BELOW_MARGIN, _gain_with_one_example
    ),
    "DP lowers FL's quality (§7.6)": claim(
        "At ε = 4: 707 users {}, Sent140 {}",
        NEGATIVE,
        gaps(
            ("map/examples-16", "fed-ridge-dp-707", "fed-ridge-personal-707"),
            ("sent140", "fed-ridge-dp", "fed-ridge-personal"),
        ),
    ),
    "So do attackers (§1, §7.6)": claim(
        "20% send random updates: {}", NEGATIVE, gaps(("attackers/sent140", "mean-random-20", "mean-random-0"))
    ),
    "So do decentralising and compression (§7.6)": claim(
        "{} and {}", NEGATIVE, gaps(*(("deployed", name, "fedavg-frozen") for name in ("decentralised", "compressed")))
    ),
    "Users who do better alone differ from the rest (§5)": claim(
        "FL without them, minus without random users: {}", NEGATIVE, _leavers_differ
    ),
    "ICL transfers for 1.5 hours, FL for 13; ICL's predictions cost 200-fold (Table 3)": claim(
        "{} hours, {} hours, {}-fold", AS_QUOTED, _costs
    ),
}

_HEADER = ["claim", "command", "our result", "finding"]
TABLES = {
    "quality": Table(["claim (ICL, FL)", "command", "ours", "FL's gain", "finding", "verdict"], QUALITY),
    "models": Table(_HEADER, MODELS),
    "demonstrations": Table(_HEADER, DEMONSTRATIONS),
    "privacy": Table(_HEADER, PRIVACY),
    "harms": Table(_HEADER, HARMS),
}
