"""An audit in words and tables, the same for the terminal and the page."""

from privacy_audit.defences import NONE
from privacy_audit.results import Audit, Copy, Estimate, Membership
from reports.statistics import RELIABLE_USERS
from reports.summary import percent, with_interval
from reports.tables import Table

CONTROL_NAMES = {
    "majority": "majority guess",
    "pretrained": "plain encoder, paper's recipe",
    "pretrained_tuned": "plain encoder, tuned",
}


def title(audit: Audit) -> str:
    return f"Audit of {audit.dataset}" + " on synthetic demo data" * audit.demo


def scope(audit: Audit) -> str:
    sizes = audit.examples
    return "{victim:,} of the victim's examples, {auxiliary:,} auxiliary ones and {test:,} to test on.".format(**sizes)


def headline(audit: Audit) -> str:
    if audit.privacy_metric is None:
        return f"A copy agrees with {audit.victims[0].name} on {audit.copies[0].agreement:.0%} of the test examples"
    if audit.leaking_copies:
        return f"{len(audit.leaking_copies)} of {len(audit.copies)} copies leak more than the public encoder does"
    return "No copy is shown to leak more than the public encoder does"


def sentences(audit: Audit) -> list[str]:
    first, said = audit.copies[0], []
    said.append(
        f"The victim, {first.victim}, scores {percent(audit.victim_accuracy)}%. A copy from {first.query_count:,} "
        f"{source(audit, first)} queries scores {percent(first.accuracy)}% and agrees with it "
        f"on {percent(first.agreement)}%."
    )
    if first.leak and first.privacy is not None:
        weak, strong = (audit.control_details[name].overall.value for name in ("pretrained", "pretrained_tuned"))
        said.append(
            f"Empirical privacy ({audit.privacy_metric}) is {percent(first.privacy)}% against that copy, and "
            f"{percent(strong)}% against the plain pretrained encoder, which never met the victim. So the leak "
            f"over that control is {_shown(first.leak, '+')} points."
        )
        if weak > max(strong, first.privacy):
            remains = first.leak.ci95 and first.leak.ci95[0] > 0
            said.append(
                f"Trained by the paper's recipe, the control stays at {percent(weak)}%, and beside that the copy would "
                f"seem to leak {percent(weak - first.privacy)} points. With the control tuned as the attack is, that "
                f"effect shrinks{'' if remains else ' until it cannot be told from none'}."
            )
    for victim in audit.victims:
        kinds = {"example": victim.membership_by_example, "user": victim.membership_by_user}
        found = [f"{one.auc:.2f} by {kind}" for kind, one in kinds.items() if one]
        said += [f"Membership in {victim.name} has an AUC of {' and '.join(found)}; 0.5 is chance."] * bool(
            found and victim.level
        )
    if audit.examples["victim_authors"] < RELIABLE_USERS:
        said.append(
            f"With {audit.examples['victim_authors']} authors in the victim's part, the intervals are unreliable."
        )
    return said


def source(audit: Audit, copy: Copy) -> str:
    """Our news queries are AG's own."""
    return "news (near-domain)" if (audit.dataset, copy.queries) == ("ag-news", "news") else copy.queries


def label(audit: Audit, copy: Copy) -> str:
    own = f"{copy.queries} x{copy.multiple:.2g}" if copy.defence == NONE else copy.defence
    return own if copy.victim == audit.victims[0].name else f"{copy.victim}: {own}"


def victims(audit: Audit) -> Table:
    rows = []
    for victim in audit.victims:
        copy = next(one for one in audit.copies if one.victim == victim.name)
        level = (victim.level or "") + ("" if victim.epsilon is None else f" (ε={victim.epsilon:.3g})")
        cells = [victim.name, level, with_interval(victim.accuracy, victim.accuracy_ci95), percent(copy.agreement)]
        rows.append(
            [
                *cells,
                _shown(copy.leak, "+"),
                *_membership(victim.membership_by_example),
                *_membership(victim.membership_by_user),
            ]
        )
    header = [
        "victim",
        "privacy level",
        "accuracy %",
        "copy agrees %",
        "attribute leak",
        "example AUC",
        "example TPR %",
        "user AUC",
        "user TPR %",
    ]
    caption = "TPR is the share of members found at 1% false positives. " * bool(audit.victims[0].level)
    caption += "Brackets are 95% intervals over authors."
    return _without_empty_columns(Table(header, rows, 2 if audit.victims[0].level else 1, caption))


def copies(audit: Audit) -> Table:
    rows = [
        [
            copy.victim * (len(audit.victims) > 1),
            source(audit, copy),
            f"{copy.multiple:.2g}",
            *_attack(copy),
            _paper(copy),
        ]
        for copy in audit.copies
        if copy.defence == NONE
    ]
    header = ["victim", "queries", "multiple", *_ATTACK, "privacy, paper's recipe %"]
    caption = "The multiple is the queries made over the victim's examples. Higher privacy is better for the owner."
    return _without_empty_columns(Table(header, rows, 1 + (len(audit.victims) > 1), caption))


def controls(audit: Audit) -> Table | None:
    found = {CONTROL_NAMES[name]: one for name, one in audit.control_details.items()}
    found |= {label(audit, copy): copy.inference for copy in audit.copies if copy.inference and copy.defence == NONE}
    rows = [[name, _shown(one.overall), *map(_shown, one.attributes.values())] for name, one in found.items()]
    caption = f"Empirical privacy in %, as {audit.privacy_metric} on the victim's training examples."
    return Table(["against", "overall", *audit.attribute_skew], rows, caption=caption) if rows else None


def defended(audit: Audit) -> list[Copy]:
    """The copies of the defence grid, each victim's after its undefended one."""
    asked = {(copy.victim, copy.queries, copy.query_count) for copy in audit.copies if copy.defence != NONE}
    return [copy for copy in audit.copies if (copy.victim, copy.queries, copy.query_count) in asked]


def defences(audit: Audit) -> Table | None:
    if not (grid := defended(audit)):
        return None
    several = len({copy.victim for copy in grid}) > 1
    rows = [[copy.victim * several, copy.defence, percent(copy.utility), *_attack(copy)] for copy in grid]
    caption = (
        f"With {grid[0].query_count:,} {source(audit, grid[0])} queries. Utility is the defended victim's accuracy."
    )
    return _without_empty_columns(Table(["victim", "defence", "utility %", *_ATTACK], rows, 1 + several, caption))


def overlaps(audit: Audit) -> Table:
    rows = [
        [
            label(audit, copy),
            *("" if share is None else percent(share) for share in (copy.unigram_overlap, copy.five_gram_overlap)),
        ]
        for copy in audit.copies
        if copy.defence == NONE and copy.victim == audit.victims[0].name
    ]
    caption = "The share of the test texts' distinct words, and runs of five words, that the queries have too."
    return Table(["queries", "words %", "5-grams %"], rows, caption=caption)


_ATTACK = ["copy's accuracy %", "agreement %", "privacy %", "leak over the tuned control"]


def _attack(copy: Copy) -> list[str]:
    return [
        percent(copy.accuracy),
        percent(copy.agreement),
        "" if copy.privacy is None else percent(copy.privacy),
        _shown(copy.leak, "+"),
    ]


def _paper(copy: Copy) -> str:
    return "" if copy.privacy_paper_recipe is None else percent(copy.privacy_paper_recipe)


def _shown(estimate: Estimate | None, sign: str = "") -> str:
    return with_interval(estimate.value, estimate.ci95, sign) if estimate else ""


def _membership(found: Membership | None) -> list[str]:
    if found is None:
        return ["", ""]
    ends = " [{:.2f}, {:.2f}]".format(*found.auc_ci95) if found.auc_ci95 else ""
    return [f"{found.auc:.2f}{ends}", percent(found.tpr_at_1_percent_fpr)]


def _without_empty_columns(table: Table) -> Table:
    kept = [place for place in range(len(table.header)) if any(row[place] for row in table.rows)]
    header, *rows = ([row[place] for place in kept] for row in [table.header, *table.rows])
    return Table(header, rows, table.text_columns, table.caption)
