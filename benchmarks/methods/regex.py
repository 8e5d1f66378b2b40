"""The baseline of the case study."""

from baselines_icl.options import RegexOptions
from benchmarks.declarations import Assignment, Method
from leaf_data.kinds import Kind
from silo_core.outcome import Outcome


def _regex(given: Assignment) -> Outcome:
    from baselines_icl.patterns import predict

    return predict(given.access, given.options)


REGEX = Method("regex", "Regular expressions for a phone number or a price", {Kind.TEXT_ANSWER}, _regex, RegexOptions)
