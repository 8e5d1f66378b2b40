"""The commands that prevent and measure leaks: `guard` with its six actions, and `audit`."""

import json
import re
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchmarks.cli.parsing import OFFLINE, Argument, Flags, command, given, one_of, show, switch, value
from inference_guard import options as declared
from inference_guard.options import BANDS, ProxyOptions, RewriteOptions, TrainOptions
from leaf_data.options import DataOptions
from privacy_audit.options import AuditOptions
from silo_core.errors import InputError
from silo_core.runtime.progress import notice, printable

if TYPE_CHECKING:
    from inference_guard.rewriting import Rewriter
    from inference_guard.scan.guard import Guard
    from inference_guard.scan.results import Scan


_BATCH_SIZE = 32
_FOLDER_HELP = "The risk model's folder. Default: $SILOBENCH_GUARD, else `guard` in the cache folder."
_IDENTIFIER_HELP = (
    "The model that finds names, street addresses and keys: a hub name, a folder, or none. "
    f"Default: $SILOBENCH_IDENTIFIER_MODEL, else {declared.IDENTIFIER_MODEL}."
)
_DATA_HELP = "SynthPAI's file, or demo for synthetic data. By default it is found or downloaded as a task's data is."
_FAIL_ON_HELP = "Exit with status 1 from this risk band (LOW, MEDIUM or HIGH), or if a part is not in English."
_WHERE = value("--device", "D", "Where models run: auto, cpu, cuda, cuda:N or mps.", default="auto"), OFFLINE
_MODELS = value("--model", "DIR", _FOLDER_HELP), *_WHERE, value("--identifier-model", "MODEL", _IDENTIFIER_HELP)
_JSON = switch("--json", "Print the result as JSON, one object for each input.")
_DATA, _REWRITING = value("--data", "PATH", _DATA_HELP), Flags("options", RewriteOptions)
_TEXTS = (
    value("text", "TEXT|FILE", "The text, or a file with it. Default: standard input.", nargs="?"),
    value("--file", "FILE", "Read this file. Unlike TEXT|FILE, it fails if the file is missing."),
    switch("--lines", "Treat each line as a separate input."),
    value("--fail-on", "BAND", _FAIL_ON_HELP, type=str.upper, choices=BANDS),
)


def _port(usual: int) -> Argument:
    return value("--port", None, f"Port on 127.0.0.1; 0 takes any free one. Default: {usual}.", type=int, default=usual)


@command(
    value("--out --model", "DIR", _FOLDER_HELP, dest="model"), *_WHERE, _JSON, _DATA, Flags("options", TrainOptions)
)
def _train(arguments: Namespace) -> None:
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
    print(facts.model_dump_json() if arguments.json else printable("\n".join([*lines, f"Model: {folder}"])))


@command(
    *_MODELS,
    _JSON,
    _DATA,
    _REWRITING,
    value("--out", "DIR", "Folder for the page and plots. Default: eval in the model's folder."),
    switch("--spans", "Also test whether marked phrases cause the risk. Takes minutes."),
    switch("--rewrites", "Also rewrite HIGH-risk comments and test prompts. Takes minutes."),
    value("--judge", "DIR", "A second risk model, which scores the rewrites. Implies --rewrites."),
)
def _eval(arguments: Namespace) -> None:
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


@command(
    *_MODELS,
    _JSON,
    *_TEXTS,
    switch("--conversation", "Add up risk over chat messages in JSON, or over lines."),
    switch("--no-spans", "Mark only direct identifiers. Quicker."),
)
def _scan(arguments: Namespace) -> int:
    """Estimate what a text reveals about its writer, and mark the phrases that reveal it."""
    texts, guard, spans = _texts(arguments), _guard(arguments.model, arguments), not arguments.no_spans

    from inference_guard import terminal

    if arguments.conversation:
        talk = guard.scan_conversation(texts, spans=spans)
        print(json.dumps(talk.as_json()) if arguments.json else terminal.of_conversation(texts, talk))
        return int(_fails(talk.so_far[-1], arguments))
    failures = []
    for prefix, text, scan in _results(texts, partial(guard.scan_each, spans=spans), arguments):
        print(json.dumps(scan.as_json()) if arguments.json else prefix + terminal.of_scan(text, scan))
        failures.append(_fails(scan, arguments))
    return _status(failures, len(texts))


@command(*_MODELS, _JSON, *_TEXTS, _REWRITING)
def _rewrite(arguments: Namespace) -> int:
    """Remove a text's asides, put placeholders for its other details, and score it again."""
    texts, guard = _texts(arguments), _guard(arguments.model, arguments)

    from inference_guard import terminal
    from inference_guard.rewriting import rewrite_each

    rewriter, failures = _rewriter(guard, arguments), []
    for prefix, _, rewrite in _results(texts, lambda batch: rewrite_each(batch, guard, rewriter), arguments):
        if arguments.json:
            print(json.dumps(rewrite.as_json()))
        else:
            terminal.show(rewrite.text)
            notice(prefix + terminal.of_rewrite(rewrite))
        failures.append(_fails(rewrite.after, arguments, rewrite.before.is_partial))
    return _status(failures, len(texts))


@command(*_MODELS, _port(8765), _REWRITING)
def _serve(arguments: Namespace) -> None:
    """Start the dashboard and its JSON API on this machine."""
    guard = _guard(arguments.model, arguments)

    from inference_guard.dashboard.server import application
    from inference_guard.serving import serve

    announcement = "The dashboard is at {}/ until Ctrl-C."
    serve(partial(application, guard, _rewriter(guard, arguments)), arguments.port, announcement)


@command(
    *_MODELS,
    value("--upstream", "URL", "Base address of the API, which usually ends in /v1.", required=True),
    _port(8766),
    Flags("options", ProxyOptions),
)
def _proxy(arguments: Namespace) -> None:
    """Guard an app's requests to any server with OpenAI's chat API, and put the real values back into the answers."""
    options = ProxyOptions.parse(given(arguments, ProxyOptions), "the proxy")

    from multiprocessing.pool import ThreadPool

    from inference_guard.proxy.server import application, base_address
    from inference_guard.serving import serve

    # The models load and run on one thread. PyTorch keeps workers for each thread, and idle ones slow it by a third.
    upstream, models = base_address(arguments.upstream), ThreadPool(1)
    guard = models.apply(_guard, (arguments.model, arguments))
    if guard.identifier_folder is None and declared.identifier_model_of(arguments.identifier_model) != "none":
        raise InputError("The proxy does not start without that model, unless you give --identifier-model none.")
    for warning in models.apply(guard.scan, ("A first text reads the models' weights from the disk.",)).warnings:
        notice(warning)

    from inference_guard.proxy.requests import guarded

    settings = guard, _rewriter(guard, arguments), options
    proxy = partial(application, lambda request: models.apply(guarded, (request, *settings)), upstream, options.timeout)
    serve(proxy, arguments.port, "Give your app the base address {}/v1. The proxy runs until Ctrl-C.")


def _guard(named: str | None, arguments: Namespace) -> "Guard":
    from inference_guard.model import model_folder

    # Report a missing model at once, before PyTorch loads.
    if not model_folder.is_untrained(named):
        model_folder.read_facts(model_folder.folder_of(named))

    from inference_guard.scan.guard import Guard

    return Guard(named, arguments.device, identifier_model=arguments.identifier_model, offline=arguments.offline)


def _rewriter(guard: "Guard", arguments: Namespace) -> "Rewriter":
    from inference_guard.rewriting import Rewriter

    options = RewriteOptions.parse(given(arguments, RewriteOptions), "rewriting")
    return Rewriter(options, guard.folder, guard.device, arguments.offline)


def _texts(arguments: Namespace) -> list[str]:
    from inference_guard import terminal

    file = terminal.source(arguments.text, arguments.file)
    if arguments.lines:
        return terminal.each_line(file)
    return terminal.turns(file) if getattr(arguments, "conversation", False) else [terminal.whole(file)]


def _results(texts: list[str], run: Callable[..., list[Any]], arguments: Namespace) -> Iterator[tuple[str, str, Any]]:
    """Yield each text with a prefix and its result. With --lines, a refused one is reported and the rest go on."""
    for start in range(0, len(texts), _BATCH_SIZE):
        for number, result in enumerate(run(texts[start : start + _BATCH_SIZE]), start):
            prefix = f"Line {number + 1}: " if arguments.lines else ""
            if not isinstance(result, InputError):
                yield prefix, texts[number], result
            elif not arguments.lines:
                raise result
            else:
                notice(f"{prefix}{result}")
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


_ACTIONS = one_of("action", train=_train, eval=_eval, scan=_scan, rewrite=_rewrite, serve=_serve, proxy=_proxy)
guard = "Score, explain and rewrite a prompt before it leaves the device.", (_ACTIONS,)


_AUDIT_DATA = ["data", "split_seed", "attributes", "user_column", "text_column", "label_column", "encoding"]


@command(
    value("subject", "DATASET|RUN", "What to audit: ag-news, blog, trustpilot, your table, or a run folder."),
    value("--out", "DIR", "Output folder: new, or an old audit's. Default: RUN/audit or runs/audit-NAME."),
    value("--methods", "A,B", "For a run: the methods to audit. Default: all that saved a model."),
    switch("--updates", "For a run: train again, and measure what the server learns."),
    switch("--canaries", "For a run with DP: train again, and measure a lower bound on ε."),
    switch("--examples", "With --updates: show and store some users' recovered texts."),
    switch("--trust-code", "For a run: import the user-defined code that it names."),
    OFFLINE,
    Flags("audit options", AuditOptions),
    Flags("data options", DataOptions, _AUDIT_DATA),
)
def audit(arguments: Namespace) -> None:
    """Measure what leaks: from a model trained on a data set, from the models of a run, or from its updates."""
    options, data_flags = AuditOptions.with_preset(given(arguments, AuditOptions)), given(arguments, DataOptions)
    data, folder = DataOptions.parse(data_flags, "the data"), Path(arguments.subject).expanduser()

    from benchmarks.audit import DATASETS, AuditRequest, is_in_run, of_dataset, of_run
    from privacy_audit.report import page
    from reports.analysis.comparison import Comparison
    from reports.render.page import write_page_of
    from reports.store.run import RESULTS, StoredRun, results_of

    is_run = arguments.subject not in DATASETS and (folder / RESULTS).is_file()
    if is_run and (unused := data_flags.keys() - {"data", "attributes"}):
        raise InputError(f"--{min(unused).replace('_', '-')} has no use in the audit of a run. Leave it out.")
    if not is_run and (for_runs := [flag for flag in ("methods", "updates", "canaries") if getattr(arguments, flag)]):
        raise InputError(f"--{for_runs[0]} has no use in the audit of a data set. Name a run folder, or leave it out.")
    if arguments.examples and not arguments.updates:
        raise InputError("--examples shows what --updates recovers. Give both, or neither.")
    default = folder / "audit" if is_run else Path("runs") / f"audit-{re.sub(r'[^A-Za-z0-9]+', '-', folder.name)[:40]}"
    page.check_folder(out := default if arguments.out is None else Path(arguments.out).expanduser())
    if not is_run:
        page.write(found := of_dataset(arguments.subject, data, options, offline=arguments.offline), out)
        return print(f"{page.text(found)}\n\nReport: {out / page.PAGE}")
    methods = [name.strip() for name in arguments.methods.split(",")] if arguments.methods else None
    flags = {name: getattr(arguments, name) for name in ("updates", "canaries", "examples", "offline", "trust_code")}
    found = of_run(run := StoredRun(folder), data, options, AuditRequest(methods, out, **flags))
    page.write(found, out, results_of(run))
    print(f"{page.text(found, results_of(run))}\n")
    if is_in_run(run, out):
        show(f"The run's report has the figures of its current results: {write_page_of(Comparison([run]), folder)}")
    show(f"Report: {out / page.PAGE}" + (" (it and audit.json contain users' texts)" if found.has_texts else ""))
