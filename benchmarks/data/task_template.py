"""The classes and the prompt template of a task."""

from pathlib import Path

from benchmarks.config.settings import Settings
from benchmarks.declarations import Task
from benchmarks.kind_defaults import KINDS
from leaf_data.federation.building import groups_in
from leaf_data.options import DataOptions
from leaf_data.readers.corpus import Corpus
from leaf_data.readers.rating_levels import in_order_of_numbers, is_credible
from leaf_data.readers.spelling import label_key
from prompts import custom
from prompts.template import Template, shipped
from silo_core.errors import InputError, listed
from silo_core.metrics import Scale
from silo_core.storage.files import read_toml


def template_of(settings: Settings, corpus: Corpus, options: DataOptions) -> Template:
    """Return the prompt template: the kind's, changed by the task, then by the data, and last by `--classes`."""
    task = settings.task
    template = _of_task(task, corpus)
    if task.classes:
        template = template.subset(task.classes)
    elif corpus.descriptions:
        template = template.model_copy(update={"classes": corpus.descriptions})
    elif corpus.template and ((task.is_own_data and not task.template) or not template.classes):
        template = Template.parse(corpus.template, f"the export {task.name}")
    elif not template.classes and task.kind.has_classes:
        template = custom.for_labels(template, _classes(settings, corpus, options))
    if options.merge_classes is not None:
        if task.kind.target not in ("class", "ordinal"):
            raise InputError(f"--merge-classes needs one class for each example, and this is a {task.kind} task.")
        template = custom.for_labels(shipped(KINDS[task.kind].template), list(groups_in(options.merge_classes)))
    if options.classes:
        template = custom.overlaid(template, Path(options.classes))
    if template.classes and "context" in corpus.read_columns and "{context}" in template.example:
        raise InputError("For classes, the context is a part of {text}. Remove {context} from the template's example.")
    return template


def _of_task(task: Task, corpus: Corpus) -> Template:
    """Return the template of the task's kind, as the task changes it."""
    has_passages = task.is_own_data and "context" in corpus.table.column_names
    template = shipped("mrqa" if has_passages else KINDS[task.kind].template)
    if not isinstance(task.template, str):
        wording = read_toml(task.template) if isinstance(task.template, Path) else dict(task.template)
        return Template.parse(template.model_dump() | wording, f"the template of {task.name}")
    return shipped(task.template) if task.template else template


def _classes(settings: Settings, corpus: Corpus, options: DataOptions) -> list[str]:
    """Return the classes of a user's own data, in order."""
    kind, name = settings.task.kind, settings.task.name
    labels, stored = custom.in_natural_order(corpus.labels()), list(settings.class_order)
    if stored and (set(labels) <= set(stored) if kind.target == "ordinal" else set(labels) == set(stored)):
        return stored
    if not labels:
        raise InputError(f"No example of {name} has a label. Check --label-column.")
    if len(labels) < 2 and kind.target != "multi-label":
        raise InputError(f"Every example of {name} has the label {labels[0]!r}. Check --label-column.")
    return _scale(labels, corpus, options) if kind.target == "ordinal" else labels


def _scale(labels: list[str], corpus: Corpus, options: DataOptions) -> list[str]:
    """Return the ratings from the lowest to the highest."""
    given = custom.listed_classes(Path(options.classes), labels) if options.classes else []
    if Scale(tuple(labels)).is_numeric:
        strays = {rating: level for rating, level in corpus.stray_ratings.items() if level not in given}
        if strays:
            lines = " and ".join(f'"{level}" = "{level}"' for level in list(dict.fromkeys(strays.values()))[:20])
            raise InputError(
                f"Some ratings are {listed(list(strays), 'or')}, apart from the scale of the others. If that is a "
                f"mistake or a code for no answer, empty those cells. If not, give --classes a file with {lines}."
            )
        return labels
    own = corpus.label_order if is_credible(corpus.label_order, corpus.is_order_declared) else []
    spellings = {label_key(label): label for label in labels}
    for order in (given, own, in_order_of_numbers(labels)):
        # A class that no example has stays in the scale, since the distances between the others depend on it.
        classes = [spellings.get(label_key(label), label) for label in order]
        if set(labels) <= set(classes):
            return classes
    unused = " The data lists them by the alphabet, or in an unusual order." if corpus.label_order and not own else ""
    raise InputError(
        f"The ratings {listed(labels, 'and')} are not numbers, so their order is not known.{unused} List them all from "
        "the lowest to the highest in a file for --classes, with a line such as "
        f'"{labels[0]}" = "{labels[0]}" for each.'
    )


def declared_classes(settings: Settings, corpus: Corpus, options: DataOptions, classes: list[str]) -> list[str] | None:
    """Return the classes that --classes names, if the class list was read from users' rows. Else return None."""
    task = settings.task
    if not task.is_own_data or not classes or task.classes or options.merge_classes or corpus.synthetic:
        return None
    if task.template and _of_task(task, corpus).classes:
        return None
    return custom.listed_classes(Path(options.classes), classes) if options.classes else []


def wording_notes(template: Template, corpus: Corpus) -> list[str]:
    """Return a note if no class is described in words, as when the labels are numbers."""
    has_words = any(character.isalpha() for character in "".join(template.classes.values()))
    if corpus.kind.inputs == "table" or not template.classes or has_words:
        return []
    if corpus.kind.target == "ordinal":
        if template.instruction != shipped(KINDS[corpus.kind].template).instruction:
            return []
        return ["A frozen model is not told what the ratings mean. Give an instruction with --classes FILE.toml."]
    return ["The labels are not words, so they tell a frozen model nothing. Describe them with --classes FILE.toml."]
