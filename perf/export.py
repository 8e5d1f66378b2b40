"""Exports of a run's methods in Chromium, against Python: agreement, accuracy, size, time and memory.

python -m perf.export RUN METHOD... Users with labelled examples are compared, before and after they learn from those.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import psutil
from playwright.sync_api import Browser, sync_playwright

from benchmarks.data import task_data
from benchmarks.export.folder import export
from benchmarks.results.model import Model, answers
from leaf_data.examples import Examples
from perf.ratios import cpu, timed
from reports.costs.bill import DEVICES
from reports.store.run import StoredRun, results_of
from tests.support.exports import in_browser, opened

_INPUTS, _FOR_A_LANGUAGE_MODEL, _LEAST_EXAMPLES = 1500, 200, 3


def _page_megabytes() -> float:
    pages = [one for one in psutil.Process().children(recursive=True) if "--type=renderer" in " ".join(one.cmdline())]
    return max(one.memory_info().rss for one in pages) / 1e6


def _rows(examples: Examples) -> list[dict[str, str]]:
    return examples.table.select(["user", "text", "label"]).to_pylist()


def _compare(run: StoredRun, name: str, browser: Browser, out: Path) -> None:
    federation, saved = task_data.of_run(run, {}, offline=True)[1].federation, run.folder / "models" / name
    export(saved, out, offline=False, trust_code=False)
    own, runtime = (sum(file.stat().st_size for file in out.glob(files)) / 1e6 for files in ("*.*", "runtime/*"))
    users = np.flatnonzero(federation.train_sizes >= _LEAST_EXAMPLES)
    users = users[np.cumsum(federation.test_sizes[users]) <= (_INPUTS if own < 100 else _FOR_A_LANGUAGE_MODEL)]
    model, tests, empty = Model(saved), federation.test(users), browser.new_page()
    idle = _page_megabytes()
    empty.close()
    histories = [(federation.train([user]), federation.test([user]).texts) for user in users]
    with opened(browser, out) as page:
        loading = page.inner_text("#status")
        seconds, (before, _) = timed(lambda: in_browser(page, tests.texts))
        after = [one for known, texts in histories for one in in_browser(page, texts, known.texts, known.labels)[0]]
        memory = _page_megabytes() - idle
    print(
        f"{name}: {own:.1f} MB and {runtime:.1f} MB of runtime. {loading} {1e3 * seconds / len(tests):.0f} ms an "
        f"input, {memory:.0f} MB"
    )
    for when, made, history in [("before", before, []), ("after", after, _rows(federation.train(users)))]:
        expected = np.array(answers(model, history, _rows(tests))[0])
        right = [np.mean(np.array(one) == tests.labels) for one in (made, expected)]
        print(
            f"  {when}: repeats {np.mean(expected == made):.1%} of {len(made):,}, accuracy {right[0]:.1%} against "
            f"{right[1]:.1%}"
        )
    result = next(one for one in results_of(run).methods if one.name == name)
    rows = run.predictions.query("method == @name")
    flops = result.costs["inference_flops"] * rows["user"].nunique() / len(rows)
    milliseconds = {device: round(flops / DEVICES[device].tflops / 1e9, 2) for device in DEVICES}
    sizes = {cost: round(result.costs[cost] / 1e6, 1) for cost in ("download_bytes", "memory_bytes")}
    print(f"  the cost model, in ms and MB: {milliseconds} {sizes}", flush=True)


if __name__ == "__main__":
    print(cpu())
    with sync_playwright() as driver, tempfile.TemporaryDirectory() as folder:
        rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        for method in sys.argv[2:]:
            with driver.chromium.launch(executable_path=shutil.which("chromium"), args=[rules]) as chromium:
                _compare(StoredRun(Path(sys.argv[1])), method, chromium, Path(folder, method))
