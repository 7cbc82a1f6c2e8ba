"""An executor that stays open tests the target as it is at each run."""

from contextlib import closing

from small_targets import write_target

from miotriage.execution.reusable_executor import ReusableExecutor
from miotriage.execution.run import run_cases
from miotriage.problems import Case, Conv
from miotriage.results.settings import Settings
from miotriage.targets.spec import resolve_target


def test_workers_are_replaced_only_after_a_relevant_change(tmp_path, monkeypatch):
    body = f"""
        open("{tmp_path}/launches.log", "a").write("launch")
        t.y[...] = t.x * t.w * helper.SCALE * int(os.getenv("FACTOR", "1"))
    """
    (tmp_path / "helper.py").write_text("SCALE = 1")
    target = write_target(tmp_path / "mine", body, top=f"import sys; sys.path.append('{tmp_path}'); import helper\n")
    with closing(ReusableExecutor(resolve_target(str(target)), Settings("cpu"))) as reusable:

        def run_problem():
            with reusable.acquire_executor() as executor:
                return executor, run_cases(
                    [Case(Conv(n=8, c=1, k=1, input=(1, 1), filter=(1, 1)))], executor
                ).exit_status

        first_executor, _ = run_problem()
        monkeypatch.setenv("UNREAD_VARIABLE", "1")
        assert run_problem() == (first_executor, 0)
        monkeypatch.setenv("FACTOR", "-1")
        assert run_problem()[1] == 1
        (tmp_path / "helper.py").write_text("SCALE = -1")
        assert run_problem()[1] == 0
        write_target(target, "t.y[...] = 7")
        assert run_problem()[1] == 1
