"""Score, explain and rewrite a prompt before it leaves the device."""

import json
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchmarks.cli.parsing import Parser, add_flags, given
from inference_guard.options import (
    BANDS,
    IDENTIFIER_MODEL,
    ProxyOptions,
    RewriteOptions,
    TrainOptions,
    identifier_model_of,
)
from silo_core.errors import InputError
from silo_core.options import Options
from silo_core.runtime.progress import notice, printable

if TYPE_CHECKING:
    from inference_guard.rewrite.models import Rewriter
    from inference_guard.scan.guard import Guard
    from inference_guard.scan.results import Scan

_BATCH_SIZE = 32
_DATA_HELP = "SynthPAI's file, or demo for synthetic data. By default it is found or downloaded as a task's data is."
_FOLDER_HELP = "The risk model's folder. Default: $SILOBENCH_GUARD, else `guard` in the cache folder."
_IDENTIFIER_HELP = (
    "The model that finds names, street addresses and keys: a hub name, a folder, or none. "
    f"Default: $SILOBENCH_IDENTIFIER_MODEL, else {IDENTIFIER_MODEL}."
)
_PORTS = {"serve": 8765, "proxy": 8766}
_OPTIONS: dict[str, type[Options]] = {"train": TrainOptions, "proxy": ProxyOptions}
_FAIL_ON_HELP = "Exit with status 1 from this risk band (LOW, MEDIUM or HIGH), or if a part is not in English."


def declare(parser: Parser) -> None:
    """Add a sub-command for each action, with its arguments."""
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    for name, action in _ACTIONS.items():
        command = actions.add_parser(name, help=action.__doc__, description=action.__doc__)
        add = command.add_argument
        folder_flags = ["--out", "--model"] if name == "train" else ["--model"]
        add(*folder_flags, dest="model", metavar="DIR", help=_FOLDER_HELP)
        add("--device", default="auto", metavar="D", help="Where models run: auto, cpu, cuda, cuda:N or mps.")
        add("--offline", action="store_true", help="Download no data and no models.")
        if name != "train":
            add("--identifier-model", metavar="MODEL", help=_IDENTIFIER_HELP)
        if name == "proxy":
            add("--upstream", metavar="URL", required=True, help="Base address of the API, which usually ends in /v1.")
        if port := _PORTS.get(name):
            add("--port", type=int, default=port, help=f"Port on 127.0.0.1; 0 takes any free one. Default: {port}.")
        else:
            add("--json", action="store_true", help="Print the result as JSON, one object for each input.")
        if name in {"train", "eval"}:
            add("--data", metavar="PATH", help=_DATA_HELP)
        if name in {"scan", "rewrite"}:
            add("text", nargs="?", metavar="TEXT|FILE", help="The text, or a file with it. Default: standard input.")
            add("--file", metavar="FILE", help="Read this file. Unlike TEXT|FILE, it fails if the file is missing.")
            add("--lines", action="store_true", help="Treat each line as a separate input.")
            add("--fail-on", type=str.upper, choices=BANDS, metavar="BAND", help=_FAIL_ON_HELP)
        if name == "scan":
            add("--conversation", action="store_true", help="Add up risk over chat messages in JSON, or over lines.")
            add("--no-spans", action="store_true", help="Mark only direct identifiers. Quicker.")
        else:
            add_flags(command, "options", _OPTIONS.get(name, RewriteOptions))
        if name == "eval":
            add("--out", metavar="DIR", help="Folder for the page and plots. Default: eval in the model's folder.")
            add("--spans", action="store_true", help="Also test whether marked phrases cause the risk. Takes minutes.")
            add(
                "--rewrites",
                action="store_true",
                help="Also rewrite HIGH-risk comments and test prompts. Takes minutes.",
            )
            add("--judge", metavar="DIR", help="A second risk model, which scores the rewrites. Implies --rewrites.")


def main(arguments: Namespace) -> int:
    """Run the chosen action, and return the exit status."""
    return _ACTIONS[arguments.action](arguments)


def _train(arguments: Namespace) -> int:
    """Train a risk model on SynthPAI and generated prompts, and its rewriter adapter."""
    options = TrainOptions.with_preset(given(arguments, TrainOptions))

    from inference_guard import training
    from inference_guard.model import card, model_folder
    from reports.tables import aligned

    folder = model_folder.folder_of(arguments.model)
    facts = training.train(folder, arguments.data, options, arguments.device, offline=arguments.offline)
    lines = [f"Trained on {facts.trained_on}.", ""]
    for table in (card.band_table(facts.metrics), card.table(facts.metrics)) if facts.metrics else ():
        lines += [*aligned(table.header, table.rows, 1), ""]
    lines.append(f"Model: {folder}")
    print(facts.model_dump_json() if arguments.json else printable("\n".join(lines)))
    return 0


def _eval(arguments: Namespace) -> int:
    """Measure a risk model on authors that it was not trained on."""
    guard = _guard(arguments.model, arguments)

    from inference_guard.evaluate import evaluation, findings, prompts
    from inference_guard.model import synthpai
    from reports.store import run_folder

    out = Path(arguments.out).expanduser() if arguments.out else guard.folder / "eval"
    run_folder.check_parent(out, lambda name: name == findings.EVALUATION)
    rewriter = _rewriter(guard, arguments)
    judge = _guard(arguments.judge, arguments) if arguments.judge else None
    if judge and judge.facts.has_same_metrics(guard.facts):
        raise InputError("--judge is the same model. Train another, with another --seed or --preset.")
    data = arguments.data or ("demo" if guard.facts.labels == "synthetic" else None)
    comments = synthpai.load(data, offline=arguments.offline, demo_allowed=False)
    unseen = evaluation.unseen(comments, [guard, judge or guard])
    result = evaluation.evaluate(guard, comments)
    if arguments.spans:
        result["spans"] = evaluation.of_spans(guard, evaluation.unseen(comments, [guard]))
    if arguments.rewrites or judge:
        result["rewriting"] = evaluation.of_rewriting(guard, rewriter, judge, unseen)
        result["prompt_rewrites"] = prompts.rewrites(guard, rewriter, prompts.labelled_prompts())
    print(json.dumps(result) if arguments.json else findings.text(result))
    findings.write(result, out)
    notice(f"Report: {out / findings.PAGE}")
    return 0


def _scan(arguments: Namespace) -> int:
    """Estimate what a text reveals about its writer, and mark the phrases that reveal it."""
    texts, spans = _texts(arguments), not arguments.no_spans
    guard = _guard(arguments.model, arguments)

    from inference_guard import terminal

    if arguments.conversation:
        talk = guard.scan_conversation(texts, spans=spans)
        print(json.dumps(talk.as_json()) if arguments.json else terminal.of_conversation(texts, talk))
        return int(_fails(talk.so_far[-1], arguments))
    failures = []
    for number, scan in _results(texts, lambda batch: guard.scan_each(batch, spans=spans), arguments):
        prefix = f"Line {number + 1}: " if arguments.lines else ""
        print(json.dumps(scan.as_json()) if arguments.json else prefix + terminal.of_scan(texts[number], scan))
        failures.append(_fails(scan, arguments))
    return _status(failures, len(texts))


def _rewrite(arguments: Namespace) -> int:
    """Remove a text's asides, put placeholders for its other details, and score it again."""
    texts, guard = _texts(arguments), _guard(arguments.model, arguments)

    from inference_guard import terminal
    from inference_guard.rewrite.rewriting import rewrite_each

    rewriter = _rewriter(guard, arguments)
    failures = []
    for number, rewrite in _results(texts, lambda batch: rewrite_each(batch, guard, rewriter), arguments):
        if arguments.json:
            print(json.dumps(rewrite.as_json()))
        else:
            terminal.show(rewrite.text)
            prefix = f"Line {number + 1}: " if arguments.lines else ""
            notice(prefix + terminal.of_rewrite(rewrite))
        failures.append(_fails(rewrite.after, arguments, rewrite.before.is_partial))
    return _status(failures, len(texts))


def _serve(arguments: Namespace) -> int:
    """Start the dashboard and its JSON API on this machine."""
    guard = _guard(arguments.model, arguments)

    from inference_guard.dashboard.server import application
    from inference_guard.serving import serve

    announcement = "The dashboard is at {}/ until Ctrl-C."
    serve(partial(application, guard, _rewriter(guard, arguments)), arguments.port, announcement)
    return 0


def _proxy(arguments: Namespace) -> int:
    """Guard an app's requests to any server with OpenAI's chat API, and put the real values back into the answers."""
    options = ProxyOptions.parse(given(arguments, ProxyOptions), "the proxy")

    from multiprocessing.pool import ThreadPool

    from inference_guard.proxy.server import application, base_address
    from inference_guard.serving import serve

    # The models load and run on one thread. PyTorch keeps workers for each thread, and idle ones slow it by a third.
    upstream, models = base_address(arguments.upstream), ThreadPool(1)
    guard = models.apply(_guard, (arguments.model, arguments))
    if guard.identifier_folder is None and identifier_model_of(arguments.identifier_model) != "none":
        raise InputError("The proxy does not start without that model, unless you give --identifier-model none.")
    for warning in models.apply(guard.scan, ("A first text reads the models' weights from the disk.",)).warnings:
        notice(warning)

    from inference_guard.proxy.requests import guarded

    settings = guard, _rewriter(guard, arguments), options
    proxy = partial(application, lambda request: models.apply(guarded, (request, *settings)), upstream, options.timeout)
    serve(proxy, arguments.port, "Give your app the base address {}/v1. The proxy runs until Ctrl-C.")
    return 0


def _guard(named: str | None, arguments: Namespace) -> "Guard":
    from inference_guard.model import model_folder

    # Report a missing model at once, before PyTorch loads.
    if not model_folder.is_untrained(named):
        model_folder.read_facts(model_folder.folder_of(named))

    from inference_guard.scan.guard import Guard

    return Guard(named, arguments.device, identifier_model=arguments.identifier_model, offline=arguments.offline)


def _rewriter(guard: "Guard", arguments: Namespace) -> "Rewriter":
    from inference_guard.rewrite.models import Rewriter

    options = RewriteOptions.parse(given(arguments, RewriteOptions), "rewriting")
    return Rewriter(options, guard.folder, guard.device, arguments.offline)


def _texts(arguments: Namespace) -> list[str]:
    from inference_guard import terminal

    file = terminal.source(arguments.text, arguments.file)
    if arguments.lines:
        return terminal.each_line(file)
    return terminal.turns(file) if getattr(arguments, "conversation", False) else [terminal.whole(file)]


def _results(texts: list[str], run: Callable[..., list[Any]], arguments: Namespace) -> Iterator[tuple[int, Any]]:
    """Yield each text's index and result.

    With `--lines`, a refused line is reported in its place and the rest continue.
    """
    for start in range(0, len(texts), _BATCH_SIZE):
        for number, result in enumerate(run(texts[start : start + _BATCH_SIZE]), start):
            if not isinstance(result, InputError):
                yield number, result
            elif not arguments.lines:
                raise result
            else:
                notice(f"Line {number + 1}: {result}")
                print(json.dumps({"error": str(result)}) if arguments.json else "")


def _fails(scan: "Scan", arguments: Namespace, was_partial: bool = False) -> bool:
    """Return whether a text fails `--fail-on`. `was_partial` is for a rewrite whose original was partly unjudged."""
    if arguments.fail_on and (scan.is_partial or was_partial):
        notice("A text fails --fail-on, since a part of it is not in English and cannot be judged.")
        return True
    return bool(arguments.fail_on) and scan.risk >= BANDS[arguments.fail_on]


def _status(failures: list[bool], inputs: int) -> int:
    """Return 2 if an input was refused, 1 if one fails `--fail-on`, and else 0."""
    return 2 if len(failures) < inputs else int(any(failures))


_ACTIONS = {"train": _train, "eval": _eval, "scan": _scan, "rewrite": _rewrite, "serve": _serve, "proxy": _proxy}
