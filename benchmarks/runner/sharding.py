"""Run a method on a Ray cluster: split the scored users into groups, called shards, and merge their outcomes.

This suits only a method that treats each user separately.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from baselines_icl import caveats
from baselines_icl.prompting.prediction import LISTED_ANSWERS
from benchmarks.runner.fitted import Fitted
from leaf_data.access import Access
from leaf_data.federation.federation import Federation
from leaf_data.federation.sample import Sample
from leaf_data.grouping import Indices
from silo_core.context import Context
from silo_core.errors import MethodError
from silo_core.outcome import Outcome
from silo_core.privacy import Privacy
from silo_core.runtime import ray_session
from silo_core.runtime.progress import progress
from silo_core.storage.cache import digest
from silo_core.storage.checkpoints import Checkpoint

_SHARDS_PER_WORKER = 2
SUMMED_DETAILS = ("truncated_inputs", "dropped_shots", "unparsed", "prompt_count", *caveats.COUNTS)


def predict(fitted: Fitted, sample: Sample, context: Context) -> Outcome:
    """Predict for each shard in a Ray task, and merge the outcomes. A finished shard is kept in a checkpoint."""
    scored, on_worker = sample.users, replace(context, checkpoints=None)
    with ray_session.joined(context) as workers:
        import ray

        shards = np.array_split(scored, min(len(scored), _SHARDS_PER_WORKER * workers))
        task = ray.remote(_run_shard).options(**ray_session.needs(context), scheduling_strategy="SPREAD")
        results = []
        with progress(context.name, len(scored), "users") as advance:
            checkpoints = [Checkpoint(context.checkpoints, digest(shard.tolist())) for shard in shards]
            # Each is the list that a finished shard saved, or a reference to a running Ray task.
            futures = [
                checkpoint.load() or task.remote(fitted, on_worker, sample.federation, shard)
                for shard, checkpoint in zip(shards, checkpoints, strict=True)
            ]
            for shard, checkpoint, future in zip(shards, checkpoints, futures, strict=True):
                try:
                    fields, level, node = future if isinstance(future, list) else ray.get(future)
                except ray.exceptions.RayTaskError as error:
                    if isinstance(error.cause, FileNotFoundError):
                        raise MethodError(ray_session.unreadable(error.cause)) from error
                    raise error.cause from error
                checkpoint.save([fields, level, node])
                results.append((Outcome(**fields), Privacy(level), node))
                advance(len(shard))
    outcomes, levels, nodes = zip(*results, strict=True)
    for level in levels:
        fitted.ledger.record(level)
    fitted.is_final = True
    whole = merged(outcomes)
    return replace(whole, details=whole.details | {"shards": len(shards), "nodes": len(set(nodes))})


def _run_shard(
    fitted: Fitted, context: Context, federation: Federation, users: Indices
) -> tuple[dict[str, Any], Privacy, str]:
    """Predict on a worker, and return the outcome's fields, the privacy level and the id of the worker's node."""
    import ray

    outcome = fitted.predict(Access(federation, users), context)
    return vars(outcome), fitted.ledger.level, ray.get_runtime_context().get_node_id()


def merged(parts: Sequence[Outcome]) -> Outcome:
    """Return the outcome that one run on the users of all these shards would have had."""
    details = dict(parts[0].details)
    if "mean_shots" in details:
        prompts = [part.details["prompt_count"] for part in parts]
        details["mean_shots"] = float(np.average([part.details["mean_shots"] for part in parts], weights=prompts))
    details |= {name: sum(part.details[name] for part in parts) for name in SUMMED_DETAILS if name in details}
    if "unmatched_answers" in details:
        unmatched = sum((Counter(part.details["unmatched_answers"]) for part in parts), Counter[str]())
        details["unmatched_answers"] = dict(unmatched.most_common(LISTED_ANSWERS))
    scores = [part.label_scores for part in parts if part.label_scores is not None]
    return Outcome(
        [prediction for part in parts for prediction in part.predictions],
        np.concatenate(scores) if len(scores) == len(parts) else None,
        prompts=[prompts for part in parts for prompts in part.prompts or ()] or None,
        warnings=_merged_warnings(parts, details),
        user_costs={cost: [value for part in parts for value in part.user_costs[cost]] for cost in parts[0].user_costs},
        details=details,
        cached=any(part.cached for part in parts),
    )


def _merged_warnings(parts: Sequence[Outcome], details: dict[str, Any]) -> list[str]:
    """Return each shard's warnings once. Those that depend on counts are written again from the summed `details`."""
    others = []
    for part in parts:
        counted = caveats.from_counts(part.details, len(part.predictions))
        others += [warning for warning in part.warnings if warning not in counted]
    return [*dict.fromkeys(others), *caveats.from_counts(details, sum(len(part.predictions) for part in parts))]
