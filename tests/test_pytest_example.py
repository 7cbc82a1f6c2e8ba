import runpy
from pathlib import Path

import pytest
from factories import write_problems, write_target

from miotriage import Target

EXAMPLE = Path(__file__).parents[1] / "examples/test_kernels.py"


def test_an_unsupported_problem_fails_unless_the_rule_excludes_it(tmp_path, monkeypatch):
    write_target(tmp_path / "mine", {2: {}})
    write_problems(tmp_path / "list.txt", 1, 2, 3)
    monkeypatch.setenv("MIOTRIAGE_PROBLEMS", str(tmp_path / "list.txt"))
    monkeypatch.setenv("MIOTRIAGE_WHERE", "k < 3")
    run_test = runpy.run_path(EXAMPLE)["test_problem"]
    supported, unsupported = run_test.pytestmark[0].args[1]
    with Target(tmp_path / "mine", device="cpu") as target:
        run_test(target, supported)
        # A skip must be caught too, or it would skip this test.
        with pytest.raises((pytest.fail.Exception, pytest.skip.Exception)) as raised:
            run_test(target, unsupported)
    assert raised.type is pytest.fail.Exception and "unsupported" in str(raised.value)
