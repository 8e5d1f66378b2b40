"""The commonest training label: everyone's, or the user's own."""

from collections import Counter
from collections.abc import Sequence

from leaf_data.access import Access
from silo_core.costs import user_costs
from silo_core.outcome import Outcome


def commonest(labels: Sequence[str], classes: Sequence[str]) -> str:
    """Ties go to the first class. So does a user without labels: others' data would be no secret fallback."""
    counts = Counter(labels)
    return max(classes or sorted(counts) or [""], key=counts.__getitem__)


def of_everyone(access: Access) -> Outcome:
    label = commonest(access.pool().labels, access.classes)
    sent = access.pooled_bytes(labels_only=True)
    costs = user_costs(len(sent), upload_bytes=sent, download_bytes=len(label.encode()))
    return Outcome([label] * len(access.test_inputs()), user_costs=costs)


def of_each_user(access: Access) -> Outcome:
    predictions = []
    for silo in access.silos():
        predictions += [commonest(silo.train.labels, access.classes)] * len(silo.test)
    return Outcome(predictions, user_costs=user_costs(len(access.scored)))
