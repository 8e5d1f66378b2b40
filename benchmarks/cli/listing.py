"""Show the tasks, and the methods with their options."""

from argparse import Namespace

from benchmarks import catalog
from benchmarks.cli.parsing import Parser
from silo_core.options import Options


def declare(parser: Parser) -> None:
    """It takes no arguments."""


def execute(arguments: Namespace) -> int:
    print("Tasks")
    for task in catalog.tasks().values():
        print(f"  {task.name:<15}{task.summary}\n  {'':<15}runs {', '.join(task.quick.methods)}")
    print("\nMethods, with the options of --set METHOD.OPTION=VALUE. A task's preset may have other defaults.")
    for method in catalog.methods().values():
        print(f"\n  {method.name:<15}{method.summary}")
        for line in _describe(method.options):
            print(f"    {line}")
    return 0


def _describe(options: type[Options]) -> list[str]:
    lines = []
    for name, field in options.model_fields.items():
        choices = [choice for choice in getattr(field.annotation, "__args__", ()) if isinstance(choice, str)]
        among = f"{' | '.join(choices)}; " if len(choices) > 1 else ""
        lines.append(f"{name:<17}{field.description} ({among}default: {field.default})")
    return lines
