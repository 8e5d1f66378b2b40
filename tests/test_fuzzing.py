"""What `tests.fuzz` has found, and a short seeded run of it."""

import json

import pytest

from benchmarks import InputError
from tests import fuzz
from tests.support.data import write


def test_a_short_run_finds_nothing():
    assert list(fuzz.findings(1, lambda tried: tried < 340)) == []


@pytest.mark.parametrize("name", [" ", "\ud83d"])
def test_a_run_with_other_classes_than_its_labels_is_called_damaged(tmp_path, capsys, name):
    results = json.loads((fuzz.STORED / "run/results.json").read_text()) | {"classes": [name, "positive"]}
    fuzz.checked(write(tmp_path / "results.json", json.dumps(results)))
    assert "is damaged" in capsys.readouterr().err


def test_a_number_of_thousands_of_digits_is_refused(tmp_path):
    with pytest.raises(InputError, match="line 1: expected a class's number"):
        fuzz.corpus(fuzz.AG_NEWS)(write(tmp_path / "a.txt", "9" * 5000 + "\ttext\t0\n"))
