"""The sizes of a run's looks. They follow from the data and the options alone, and never from a score.

Each look doubles the limits on users and test examples. Once no test example is left, the last look lifts the limit
for slow methods as far as the budget goes, and cross-validates the data if it is small.
"""

from benchmarks.data.task_data import TaskData
from leaf_data.federation.federation import Cap
from leaf_data.federation.sample import scaled
from reports.store.results import Look

FURTHER_EXAMPLES = 6000
"""By default, `decide` adds about so many test examples."""
_MOST_DOUBLINGS = 24


def planned(data: TaskData) -> list[tuple[int, int]]:
    """Return the scale and the number of folds of each look that `run` may take. Demo data decides nothing."""
    largest = 1 if data.demo and not data.is_generated else 2 ** (data.options.looks - 1)
    sizes, total = [(1, 1)], data.sampler.examples
    while (scale := sizes[-1][0]) < largest:
        own = data.sampler.sample(scale).examples < total, _limits_slow_methods(data, scale, total)
        has_more, limits_slow = data.others.total("whether a limit leaves test examples out", own)
        if has_more:
            sizes.append((2 * scale, 1))
        elif data.folds > 1 or limits_slow:
            sizes.append((largest, data.folds))
        else:
            break
    return sizes


def after(look: Look, data: TaskData, more: Cap) -> Look | None:
    """Return the next look, or None if the data has no more. One that was not planned adds about `more` examples."""
    if look.number < min(look.planned, len(sizes := planned(data))):
        scale, folds = sizes[look.number]
        return Look(number=look.number + 1, planned=look.planned, scale=scale, folds=folds)

    now = sum(sample.examples for sample in data.samples(look))
    folds, scale = look.folds if now < data.sampler.examples else data.folds, 2 * look.scale
    if folds == look.folds and now >= data.sampler.examples and not _limits_slow_methods(data, look.scale, now):
        return None
    total = data.sampler.examples if folds == 1 else data.testable_examples
    for _ in range(_MOST_DOUBLINGS):
        is_whole = data.sampler.sample(scale).examples == data.sampler.examples
        if is_whole and not _limits_slow_methods(data, scale, total):
            break
        # Once the others have all examples, it is the slow methods' that grow.
        limit = data.options.slow_test_budget
        larger = 2 * scale * limit if is_whole and isinstance(limit, int) else data.sampler.sample(2 * scale).examples
        if more != "all" and larger > now + more:
            break
        scale *= 2
    return Look(number=max(look.number, look.planned) + 1, planned=look.planned, scale=scale, folds=folds)


def _limits_slow_methods(data: TaskData, scale: int, examples: int) -> bool:
    budget = scaled(data.options.slow_test_budget, scale)
    return budget != "all" and budget < examples
