"""How PyTorch's threads should wait: scoring and training with each setting, on a quiet machine and on a busy one."""

import os
import subprocess
import sys

from perf.ratios import planned, timed

_SETTINGS = {"ours": {}, "spinning": {"GOMP_SPINCOUNT": "300000"}, "passive": {"OMP_WAIT_POLICY": "passive"}}
"""`spinning` is the default of GNU's OpenMP."""


def _measure() -> None:
    from foundation_models.hub import obtain
    from foundation_models.language.local import LocalModel
    from foundation_models.loading import loaded
    from perf import rounds
    from perf.prompt_sets import MODEL, prompt_set

    model = loaded(MODEL, lambda: LocalModel(obtain(MODEL, offline=False), "cpu"))
    requests = prompt_set(model, "sent140", "zero-shot", {}, True, users=10).requests[:32]
    trainer = rounds.trainer_of(planned("sent140", "fedavg", {"rounds": 15}))
    works = {"scoring": lambda: model.score(requests), "LSTM": lambda: rounds.ours(trainer)}
    for name, work in works.items():
        quiet = min(timed(work)[0] for _ in range(3))
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
            busy = timed(work)[0]
            other.kill()
        print(f"  {name}: {quiet:.1f} s, and {busy:.1f} s beside one busy process", flush=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        _measure()
    else:
        others = {name: value for name, value in os.environ.items() if not name.startswith(("GOMP_", "KMP_", "OMP_W"))}
        for title, variables in _SETTINGS.items():
            print(title, flush=True)
            subprocess.run([sys.executable, "-m", "perf.waiting", "measure"], env=others | variables, check=True)
