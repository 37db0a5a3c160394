import json

import pytest

from dsvm.cli.main import main
from tests.cli.tables import shop


class Commands:
    """Runs the command line in this process. A call gives the status, stdout and stderr."""

    def __init__(self, capsys):
        self.capsys = capsys

    def __call__(self, *arguments):
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        return ended.value.code, *self.capsys.readouterr()

    def json(self, *arguments, status=0):
        found, out, err = self(*arguments, "--json")
        assert found == status, err
        return json.loads(out, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))

    def train(self, *arguments, status=0):
        return self.json("train", *arguments, "--workers", 0, status=status)

    def refusal(self, *arguments):
        status, out, err = self(*arguments)
        assert (status, out) == (1, "")
        assert err.splitlines()[-1].startswith("Error: ")
        return err


@pytest.fixture
def dsvm(capsys):
    return Commands(capsys)


@pytest.fixture
def here(tmp_path, monkeypatch):
    """The working folder, with shop.csv in it."""
    monkeypatch.chdir(tmp_path)
    shop().to_csv("shop.csv", index=False)
    return tmp_path
