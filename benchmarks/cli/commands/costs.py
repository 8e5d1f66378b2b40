"""Calculate what in-context and federated learning cost a user, without running them. Default: the paper's Table 3."""

import json
from argparse import Namespace

from benchmarks.cli.parsing import Parser, add_device, add_flags, given
from reports.costs.scenario import Scenario
from silo_core.errors import InputError, MethodError, first_line
from silo_core.runtime.progress import printable


def declare(parser: Parser) -> None:
    """Add the arguments of `costs`."""
    parser.add_argument("--json", action="store_true", help="Print the costs as JSON in place of a table.")
    parser.add_argument("--offline", action="store_true", help="Read models' configurations only from the cache.")
    add_device(parser)
    add_flags(parser, "the scenario", Scenario)


def main(arguments: Namespace) -> int:
    """Print the costs of the scenario that the flags describe, and return the exit status."""
    from foundation_models.flops import shape_of
    from foundation_models.hub import obtain_config
    from reports.costs import formulas
    from reports.costs.bill import BreakEven, device_named
    from reports.tables import aligned
    from silo_core.costs import Shape

    def shape(side: str) -> Shape | None:
        if (model := named.get(f"{side}_model")) is None:
            return None
        if f"{side}_parameters" in named:
            raise InputError(f"Give --{side}-model or --{side}-parameters, not both.")
        try:
            return shape_of(obtain_config(model, offline=arguments.offline), generates=None)
        except Exception as error:  # transformers has many ways to refuse a configuration
            reason = error if isinstance(error, MethodError) else f"{model} is no transformer ({first_line(error)})"
            raise InputError(f"Cannot size the model: {reason}. Give --{side}-parameters.") from error

    named = given(arguments, Scenario)
    scenario, device = Scenario.parse(named, "costs"), device_named(arguments.device)
    icl, fl = formulas.bills(scenario, shape("icl"), shape("fl"))
    if arguments.json:
        settings = scenario.model_dump(exclude={"icl_parameters", "fl_parameters"})
        print(json.dumps(formulas.as_json(icl, fl, device) | {"scenario": settings}, indent=1))
        return 0
    table = formulas.as_table(icl, fl, device)
    notes = [
        f"On the {device.describe()}. Times are lower bounds: peak speeds, and no latency.",
        f"FL: {scenario.rounds:,} rounds, and {scenario.steps:,} steps in all of {scenario.batch_size:,} examples with "
        f"{scenario.fl_tokens:,} tokens. ICL: {scenario.icl_tokens:,} tokens. Weights have {scenario.bits} bits.",
        *BreakEven.between(icl, fl, device).sentences("ICL", "FL"),
    ]
    if not named:
        notes.append("These are the settings of the paper's Table 3. Its 40 GB for FL are the traffic each way.")
    print(printable("\n".join([*aligned(table.header, table.rows, 1), "", *notes])))
    return 0
