"""Generate docs/options.md from the declarations in the code: `python -m tests.manual.options_page`."""

import json
from pathlib import Path

from benchmarks.cli.commands.listing import method_fields
from benchmarks.cli.parsing import choices_of
from benchmarks.config.config_file import RunOptions
from leaf_data.options import DataOptions
from tests.support.command_line import commands

PAGE = Path(__file__).parents[2] / "docs/options.md"
COMMAND = "python -m tests.manual.options_page"
SHARED_GROUPS = {RunOptions: "Run options", DataOptions: "Data options"}
INTRODUCTION = f"""\
# Commands and options

<!-- Generated from the code by `{COMMAND}`. To change a text, change its declaration. -->

Every command, flag and option, as `--help` and `list` describe them. [Deciding](deciding.md#terms) has the main terms.

The defaults are the declared ones. A task, a preset or the size of your data can replace them, and a run's `run.toml`
has the values that it really used. With an empty cell, the option is unset or its description has the default.

- [Commands](#commands)
- [Run options](#run-options) and [data options](#data-options), which several commands share. In a
  [settings file](running.md#settings) and in Python, `--split-seed` is written `split_seed`.
- [Methods](#methods), whose options are changed with `--set METHOD.OPTION=VALUE`.
"""


def render():
    """Return the whole page."""
    blocks = [INTRODUCTION.rstrip(), "## Commands"]
    for name, command in commands().items():
        blocks += _command_blocks(name, command)
    for group, title in SHARED_GROUPS.items():
        rows = [_option_row(_flag(name), field) for name, field in group.model_fields.items()]
        blocks += [f"## {title}", _table("flag", rows)]
    blocks.append("## Methods")
    for method, fields, base in method_fields():
        kinds = ", ".join(sorted(method.kinds))
        blocks += [f"### `{method.name}`", f"{method.summary.rstrip('.')}. Kinds of task: {kinds}."]
        if fields:
            blocks.append(_table("option", [_option_row(name, field) for name, field in fields.items()]))
        if base:
            blocks.append(f"It also takes the other options of [`{base.name}`](#{base.name}).")
    return "\n\n".join(blocks) + "\n"


def _command_blocks(name, command):
    rows, shared = [], {group: [] for group in SHARED_GROUPS}
    for action in command.arguments:
        group = command.declared_in.get(action.dest)
        if group in shared:
            shared[group].append(action.dest)
        elif group:
            rows.append(_option_row(_flag(action.dest), group.model_fields[action.dest]))
        else:
            value = "" if action.nargs == 0 else action.metavar or "|".join(action.choices or [action.dest.upper()])
            usage = f"{', '.join(action.option_strings)} {value}".strip()
            rows.append([f"`{usage}`", _default(action.default), (action.help or "").replace("%%", "%")])
    blocks = [f"### `{name}`", command.summary]
    if rows:
        blocks.append(_table("argument", rows))
    for group, names in shared.items():
        title = SHARED_GROUPS[group].lower()
        link = f"[{title}](#{title.replace(' ', '-')})"
        if len(names) == len(group.model_fields):
            blocks.append(f"It takes all {link}.")
        elif names:
            blocks.append(f"Of the {link}, it takes {', '.join(f'`{_flag(name)}`' for name in names)}.")
    return blocks


def _flag(name):
    return "--" + name.replace("_", "-")


def _option_row(name, field):
    description = field.description or ""
    if choices := choices_of(field):
        description += f" Values: {', '.join(f'`{choice}`' for choice in choices)}."
    return [f"`{name}`", _default(field.default), description]


def _default(value):
    if value in (None, [], (), {}):
        return ""
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _table(first_column, rows):
    lines = [" | ".join(cell.replace("|", "\\|") for cell in row) for row in rows]
    return "\n".join([f"| {first_column} | default | description |", "|---|---|---|", *(f"| {x} |" for x in lines)])


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
