"""An audit's sentences and tables, which the terminal and the page share."""

from typing import NamedTuple

from privacy_audit.defences import NONE
from privacy_audit.results import CHANCE, Audit, AuditEstimate, Copy, Membership
from reports.statistics.uncertainty import RELIABLE_USERS
from reports.store.audit import UpdateLeaks
from reports.tables import Table, one_line
from reports.units import percent, with_interval
from reports.wording import leaks
from reports.wording.leaks import auc

_NON_MEMBERS_FOR_1_PERCENT = 100
CONTROL_NAMES = {
    "majority": "majority guess",
    "pretrained": "plain encoder, paper's recipe",
    "pretrained_tuned": "plain encoder, tuned",
}
_LEAK = "attribute leak, points"
_COPY_COLUMNS = ["copy's accuracy %", "copy's agreement %", "privacy %", _LEAK]


class _Attack(NamedTuple):
    victim: str
    unit: str
    result: Membership


def membership_headline(audit: Audit) -> str | None:
    """Return the main finding on membership, or None for the audit of a data set, which has no membership attack."""
    if not audit.victims or audit.victims[0].level is None:
        return None
    attacks = _attacks(audit)
    if not attacks:
        return "There are too few members or non-members to test membership"
    leaks = [attack for attack in attacks if _is_above_chance(attack.result)]
    worst = max(leaks or attacks, key=lambda attack: attack.result.auc)
    highest = f"AUC up to {worst.result.auc:.2f}, by {worst.unit}"
    if not leaks:
        return f"No membership leak is shown ({highest})"
    leaking = {attack.victim for attack in leaks}
    who = worst.victim if len(leaking) == 1 else f"{len(leaking)} of {len(audit.victims)} models"
    return f"Membership leaks from {who} ({highest})"


def membership_sentences(audit: Audit) -> list[str]:
    """Return a sentence on each victim's AUCs, and the caveats that apply."""
    attacks = _attacks(audit)
    lines = []
    for name in dict.fromkeys(attack.victim for attack in attacks):
        aucs = [f"{auc(attack.result)} by {attack.unit}" for attack in attacks if attack.victim == name]
        lines.append(f"Membership in {name} has an AUC of {' and '.join(aucs)}; 0.5 is chance.")
    for victim, unit, result in attacks:
        if _own_interval_is_above_chance(result) and not _is_above_chance(result):
            lines.append(
                f"The headline does not count {victim} by {unit}: the wider interval that holds for all "
                f"{len(attacks)} attacks at once includes 0.5."
            )
    if any(attack.result.non_members < _NON_MEMBERS_FOR_1_PERCENT for attack in attacks):
        lines.append(
            f"With fewer than {_NON_MEMBERS_FOR_1_PERCENT} non-members, one false positive is more than 1%, so the "
            "true positive rate is that of the members who outrank every non-member."
        )
    return lines


def membership_table(audit: Audit) -> Table | None:
    """Return the table with a row for each membership attack, or None if there was none."""
    rows = []
    for victim, unit, result in _attacks(audit):
        rate = result.tpr_at_1_percent_fpr
        tpr = with_interval(rate, result.tpr_ci95) if result.tpr_ci95 else percent(rate)
        # An audit that had no reference model stored the uncalibrated attack as its only one.
        uncalibrated = result.auc if result.uncalibrated_auc is None else result.uncalibrated_auc
        counts = [f"{result.members:,}", f"{result.non_members:,}", str(result.reference_models or "")]
        rows.append([victim, unit, auc(result), tpr, f"{uncalibrated:.2f}", *counts])
    header = ["victim", "membership by", "AUC", "TPR at 1% FPR, %", "uncalibrated AUC", "members", "non-members"]
    header.append("reference models")
    if any(attack.result.uncalibrated_auc is None for attack in _attacks(audit)):
        caption = "This audit had no reference model. Run it again to get the calibrated attack. "
    else:
        caption = (
            "The attack compares the victim's loss with that of the reference models, of which it takes the half that "
            "never saw the user. With 8 or more it is LiRA, and with fewer a weaker attack; --references sets them. "
        )
    caption += (
        "The uncalibrated AUC is of the victim's loss alone, which is also low on easy examples. TPR is the "
        "share of members found where 1% of the non-members are taken for members (FPR); 1% is chance. Brackets are "
        "95% intervals over users."
    )
    return Table(header, rows, 2, caption) if rows else None


def _attacks(audit: Audit) -> list[_Attack]:
    return [_Attack(victim.name, unit, result) for victim in audit.victims for unit, result in victim.attacks().items()]


def _is_above_chance(result: Membership) -> bool:
    return _own_interval_is_above_chance(result) if result.above_chance is None else result.above_chance


def _own_interval_is_above_chance(result: Membership) -> bool:
    return result.auc_ci95 is not None and result.auc_ci95[0] > CHANCE


def title(audit: Audit) -> str:
    """Return the report's title, which names the audited data."""
    return f"Audit of {audit.dataset} on synthetic demo data" if audit.demo else f"Audit of {audit.dataset}"


def scope(audit: Audit) -> str:
    """Return a sentence on how many examples were used."""
    sizes = audit.examples
    if not audit.victims:
        return "This audit trains methods again, from their options and the run's seed."
    if not audit.copies:
        return (
            f"{audit.victims[0].name} trained on {sizes['victim']:,} examples of {sizes['victim_authors']:,} users. "
            f"Accuracy is measured on {sizes['test']:,} test examples."
        )
    return "{victim:,} of the victim's examples, {auxiliary:,} auxiliary ones and {test:,} to test on.".format(**sizes)


def headline(audit: Audit) -> str:
    """Return the main finding of each part of the audit, without a final full stop."""
    parts = [_updates_headline(audit), leaks.canaries_sentence(audit.canaries)]
    return ". ".join(filter(None, [*parts, membership_headline(audit), _copies_headline(audit)]))


def _updates_headline(audit: Audit) -> str | None:
    if not audit.updates:
        return None
    attacked = {name: found for name, found in audit.updates.items() if found.curves}
    if not attacked:
        return "No attack on updates applies, so nothing is known of what the server learns"
    leaking = [name for name, found in attacked.items() if _beats_its_control(found)]
    if not leaking:
        return "No leak to the server is shown"
    who = leaking[0] if len(leaking) == 1 else f"{len(leaking)} of {len(attacked)} attacked methods"
    return f"The server learns about users' data in {who}"


def _beats_its_control(found: UpdateLeaks) -> bool:
    """Return whether, for any group of users, a figure's whole interval is above its control's."""
    return any(leaks.beats_control(point) for points in found.curves.values() for point in points)


def _copies_headline(audit: Audit) -> str | None:
    if not audit.copies:
        return None
    if audit.privacy_metric is None:
        return f"A copy agrees with {audit.victims[0].name} on {audit.copies[0].agreement:.0%} of the test examples"
    if audit.leaking_copies:
        return f"{len(audit.leaking_copies)} of {len(audit.copies)} copies leak more than the public encoder does"
    return "No copy is shown to leak more than the public encoder does"


def sentences(audit: Audit) -> list[str]:
    """Return the sentences that support the headline."""
    on_updates = {name: leaks.sentence(found) for name, found in audit.updates.items()}
    lines = [f"In {name}, {finding}." for name, finding in on_updates.items() if finding]
    lines += membership_sentences(audit) + _copies_sentences(audit)
    authors = audit.examples.get("victim_authors", RELIABLE_USERS)
    if authors < RELIABLE_USERS:
        lines.append(f"With {authors} authors in the victim's part, the intervals are unreliable.")
    return lines


def prevention(audit: Audit) -> list[str]:
    """Return for each kind of leak that was found what would prevent it."""
    leaking = {name: found for name, found in audit.updates.items() if _beats_its_control(found)}
    members = {attack.victim for attack in _attacks(audit) if _is_above_chance(attack.result)}
    private = {victim.name for victim in audit.victims if victim.epsilon is not None}
    from_sums = {name for name, found in leaking.items() if found.secure}
    cures = [
        ("the server", leaking.keys() - from_sums, f"{leaks.SECURE_AGGREGATION} Its option is secure=true."),
        ("the server", from_sums, "A larger cohort, so that a sum hides more."),
        ("membership inference", members - private, f"{leaks.DIFFERENTIAL_PRIVACY} Its option is epsilon."),
        ("membership inference", members & private, "A lower epsilon."),
    ]
    lines = [f"Against {attack}, for {', '.join(sorted(names))}: {cure}" for attack, names, cure in cures if names]
    if audit.copies:
        lines.append(
            "Against copying: answers that tell less, which --defences compares. None stops a user who has the weights."
        )
    return lines + ["A local method has none of these leaks, since nothing leaves the device."] * bool(lines)


def _copies_sentences(audit: Audit) -> list[str]:
    if not audit.copies:
        return []
    first = audit.copies[0]
    lines = [
        f"The victim, {first.victim}, has an accuracy of {percent(audit.victims[0].accuracy)}%. A copy from "
        f"{first.query_count:,} {source(audit, first)} queries has {percent(first.accuracy)}%, and agrees with it "
        f"on {percent(first.agreement)}% of the test examples."
    ]
    if first.leak and first.privacy is not None:
        paper, tuned = (audit.control_details[name].overall.value for name in ("pretrained", "pretrained_tuned"))
        lines.append(
            f"Empirical privacy ({audit.privacy_metric}) is {percent(first.privacy)}% against that copy, and "
            f"{percent(tuned)}% against the plain pretrained encoder, which never met the victim. The attribute "
            f"leak, that control's privacy minus the copy's, is {_cell(first.leak, '+')} points."
        )
        if paper > max(tuned, first.privacy):
            remains = first.leak.ci95 and first.leak.ci95[0] > 0
            outcome = "that leak is smaller" if remains else "no leak is shown"
            lines.append(
                f"Trained by the paper's recipe, the control stays at {percent(paper)}%, and beside that the copy "
                f"would seem to leak {percent(paper - first.privacy)} points. With the control tuned as the attack is, "
                f"{outcome}."
            )
    return lines


def source(audit: Audit, copy: Copy) -> str:
    """Return the name of a copy's query source. The news queries come from AG News, so there they are near-domain."""
    return "news (near-domain)" if (audit.dataset, copy.queries) == ("ag-news", "news") else copy.queries


def label(audit: Audit, copy: Copy) -> str:
    """Return a copy's short name in tables and plots."""
    name = f"{copy.queries} x{copy.multiple:.2g}" if copy.defence == NONE else copy.defence
    return name if copy.victim == audit.victims[0].name else f"{copy.victim}: {name}"


def recovered(audit: Audit) -> Table | None:
    """Return the table of users' texts beside what the server got of them, or None without --examples."""
    rows = []
    for name, found in audit.updates.items():
        for example in found.examples:
            picked = "the whole text" if example.identified else "nothing"
            rows.append([name, one_line(example.text), " ".join(example.words or ()) or picked])
    caption = "Random users among those with the fewest examples. Words that the server guessed wrongly are not shown."
    return Table(["method", "the user's text", "the server got"], rows, 3, caption) if rows else None


def victims(audit: Audit) -> Table | None:
    """Return the table with a row for each victim: accuracy, extraction, attribute leak and membership."""
    if not audit.victims:
        return None
    rows = []
    for victim in audit.victims:
        copy = next((copy for copy in audit.copies if copy.victim == victim.name), None)
        level = (victim.level or "") + ("" if victim.epsilon is None else f" (ε={victim.epsilon:.3g})")
        copied = [percent(copy.agreement), _cell(copy.leak, "+")] if copy else ["", ""]
        areas = map(leaks.auc, (victim.membership_by_example, victim.membership_by_user))
        rows.append([victim.name, level, with_interval(victim.accuracy, victim.accuracy_ci95), *copied, *areas])
    header = ["victim", "privacy level", "accuracy %", "copy's agreement %", _LEAK, "example AUC", "user AUC"]
    caption = (
        f"Accuracy is over the audit's {audit.examples['test']:,} test examples. Brackets are 95% intervals over "
        f"authors.{_leak_meaning(audit)}"
    )
    if any(victim.membership_by_example or victim.membership_by_user for victim in audit.victims):
        caption += " The AUC is that of membership inference; 0.5 is chance."
    return _table(header, rows, 2, caption)


def copies(audit: Audit) -> Table | None:
    """Return the table of the copies extracted without a defence, or None if there are none."""
    rows = []
    for copy in undefended(audit):
        queries = [copy.victim if len(audit.victims) > 1 else "", source(audit, copy), f"{copy.multiple:.2g}"]
        rows.append([*queries, *_copy_cells(copy), _percent(copy.privacy_paper_recipe)])
    header = ["victim", "queries", "multiple", *_COPY_COLUMNS, "privacy, paper's recipe %"]
    caption = f"The multiple is the queries made over the victim's examples.{_leak_meaning(audit)}"
    return _table(header, rows, 2, caption) if rows else None


def controls(audit: Audit) -> Table | None:
    """Return the table of empirical privacy against each control and copy, or None without attributes."""
    attackers = {CONTROL_NAMES[name]: inference for name, inference in audit.control_details.items()}
    attackers |= {label(audit, copy): copy.inference for copy in undefended(audit) if copy.inference}
    rows = [[name, *map(_cell, [found.overall, *found.attributes.values()])] for name, found in attackers.items()]
    caption = f"Empirical privacy in %, as {audit.privacy_metric} on the victim's training examples."
    header = ["against", *(f"{name}: privacy %" for name in ("overall", *audit.attribute_skew))]
    return Table(header, rows, caption=caption) if rows else None


def undefended(audit: Audit) -> list[Copy]:
    """Return the copies that were extracted without a defence."""
    return [copy for copy in audit.copies if copy.defence == NONE]


def defended(audit: Audit) -> list[Copy]:
    """Return the copies extracted under a defence, and the undefended ones from the same victim and queries."""
    tried = {(copy.victim, copy.queries, copy.query_count) for copy in audit.copies if copy.defence != NONE}
    return [copy for copy in audit.copies if (copy.victim, copy.queries, copy.query_count) in tried]


def defences(audit: Audit) -> Table | None:
    """Return the table that compares the defences, or None if none was tried."""
    if not (grid := defended(audit)):
        return None
    several = len({copy.victim for copy in grid}) > 1
    rows = [[copy.victim if several else "", copy.defence, percent(copy.utility), *_copy_cells(copy)] for copy in grid]
    queries = f"{grid[0].query_count:,} {source(audit, grid[0])} queries"
    caption = f"With {queries}. Utility is the defended victim's accuracy.{_leak_meaning(audit)}"
    return _table(["victim", "defence", "utility %", *_COPY_COLUMNS], rows, 2, caption)


def overlaps(audit: Audit) -> Table | None:
    """Return the table of how much each query set overlaps the test texts, or None without copies."""
    own = [copy for copy in undefended(audit) if copy.victim == audit.victims[0].name]
    rows = [[label(audit, copy), _percent(copy.unigram_overlap), _percent(copy.five_gram_overlap)] for copy in own]
    caption = "The share of the test texts' distinct words, and runs of five words, that the queries have too."
    return Table(["queries", "word overlap %", "5-gram overlap %"], rows, caption=caption) if rows else None


def _leak_meaning(audit: Audit) -> str:
    """Return the sentence that defines the leak, to append to a caption."""
    if audit.privacy_metric is None:
        return ""
    return (
        " The attribute leak is the tuned control's privacy minus the copy's: above 0, the copy tells more than the "
        "public encoder."
    )


def _copy_cells(copy: Copy) -> list[str]:
    return [percent(copy.accuracy), percent(copy.agreement), _percent(copy.privacy), _cell(copy.leak, "+")]


def _percent(share: float | None) -> str:
    return "" if share is None else percent(share)


def _cell(estimate: AuditEstimate | None, sign: str = "") -> str:
    return with_interval(estimate.value, estimate.ci95, sign) if estimate else ""


def _table(header: list[str], rows: list[list[str]], text_columns: int, caption: str) -> Table:
    """Return a table without the columns that are empty in every row."""
    kept = [column for column in range(len(header)) if any(row[column] for row in rows)]
    header, *rows = ([row[column] for column in kept] for row in [header, *rows])
    return Table(header, rows, sum(column < text_columns for column in kept), caption)
