"""Factories of results, runs and targets for the tests of compare, gate and report."""

from miotriage.formats.printing import format_problem_command
from miotriage.problems import Case, Conv
from miotriage.results.details import decode_detail
from miotriage.results.result import Result
from miotriage.results.run import Run, RunHeader
from miotriage.results.verdict import Verdict
from miotriage.storage.journal import Journal
from miotriage.timing.rates import add_timing

_TARGET = """
from miotriage import kit

direct = kit.borrow("direct")
CALLS = {calls!r}


def instances(problem):
    for name, calls in CALLS.get(problem.k, {{"plain": 1}}).items():
        yield name, lambda problem, t, device, calls=calls: [direct.run(problem, t, device) for _ in range(calls)]
"""


def write_target(directory, calls):
    """`calls` maps k to each instance's number of kernel launches. No instance gives `unsupported`, 0 a mismatch."""
    directory.mkdir(parents=True)
    (directory / "target.py").write_text(_TARGET.format(calls=calls))


def create_case(k=8, **fields):
    return Case(Conv(dtype="fp16", direction="fwd", n=2, c=4, k=k, input=(6, 6), filter=(3, 3)), **fields)


def write_problems(path, *k_values):
    path.write_text("".join(f"{format_problem_command(create_case(k).problem)}\n" for k in k_values))


def create_result(verdict, instance="a", k=8, ms=None, **detail):
    problem = create_case(k).problem
    untimed = Result(
        problem,
        instance,
        Verdict(verdict),
        decode_detail(Verdict(verdict), {"message": f"message of {verdict}", **detail}),
        command=format_problem_command(problem),
    )
    return add_timing(untimed, create_case(k), ms, ms_interval=[ms * 0.99, ms * 1.01]) if ms else untimed


def create_run(results, device="cuda", model="H100", **header):
    run = Run(
        RunHeader.from_json(
            {
                "started": "2027-01-02T10:00:00+00:00",
                "target": "mine",
                "bundled": False,
                "source_hash": "0123456789abcdef",
                "device": {"name": device, "arch": "sm_90", "model": model, "driver": "580", "compiler": "nvrtc"},
                "seed": 0,
                "tolerance": 1.0,
                "instance": None,
                "planned": len({each.problem for each in results}),
                "skipped": [],
            }
            | header
        )
    )
    for each in results:
        run.add_result(Case(each.problem), each)
        run.finished.add(each.problem)
    return run


def store_run(run, directory):
    with Journal(directory) as journal:
        journal.write_header(run.header)
        for problem, results in run.by_problem.items():
            for each in results.values():
                journal.write_result(run.cases[problem], each)
            journal.write_finished(run.cases[problem])
    return directory
