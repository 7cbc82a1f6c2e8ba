"""An executor whose bugs are Python functions, and random problems and triggers for it."""

from dataclasses import dataclass, field

from miotriage.problems import Case, Conv, Gemm, InvalidProblemError
from miotriage.problems.rules import Rule
from miotriage.results.details import Detail, decode_detail
from miotriage.results.result import Job, Result
from miotriage.results.verdict import Verdict
from miotriage.triage.bisect.bisection import Limits, bisect_failures

OVER_READ = {"tensor": "w", "access": "read", "side": "after", "where": "conv.cu:18"}


@dataclass
class Bug:
    trigger: object  # a rule's text, or a function of the problem
    verdict: str = "mismatch"
    detail: dict = field(default_factory=dict)
    instances: tuple = ()  # by default all
    site: tuple = ()  # the only guard that it hits
    late: bool = False  # the traced launch does not show it
    job_filter: object = None  # a predicate on the job, for bugs that need a seed or a setting

    def __post_init__(self):
        self.is_triggered = Rule(self.trigger).matches if isinstance(self.trigger, str) else self.trigger


class FakeExecutor:
    def __init__(self, *bugs, instances=lambda problem: ["only"]):
        self.bugs, self.instances = bugs, instances
        self.results = []
        self.history = []

    def run_jobs(self, jobs):
        # Results arrive in another order than the jobs, as they do from several workers.
        return reversed([(job, self._run_job(job)) for job in jobs])

    def run_sequence(self, jobs):
        self.history.clear()
        return [self._run_job(job) for job in jobs]

    def _run_job(self, job):
        problem = job.case.problem
        names = [name for name in self.instances(problem) if job.instance in (None, name)]
        results = [self._run_trial(job, name) for name in names] or [
            Result(problem, None, Verdict.UNSUPPORTED, Detail())
        ]
        self.results += results
        return results

    def _run_trial(self, job, instance):
        problem, verdict, detail = job.case.problem, "pass", {}
        for bug in self.bugs:
            guarded = job.guard_only in (None, bug.site) or not bug.site
            launched = not (bug.late and job.traced_only) and (not bug.job_filter or bug.job_filter(job))
            if guarded and launched and instance in (bug.instances or [instance]) and bug.is_triggered(problem):
                verdict, detail = bug.verdict, bug.detail
                break
        self.history.append(problem)
        return Result(
            problem,
            instance,
            Verdict(verdict),
            decode_detail(Verdict(verdict), {"message": verdict, **detail}),
            turn=len(self.history) - 1,
        )


def bisect_problems(executor, problems, *, on_gpu=False, **limits):
    results = [result for problem in problems for result in executor.run_sequence([Job(Case(problem))])[0]]
    executor.results.clear()
    return bisect_failures(results, executor, on_gpu=on_gpu, limits=Limits(**limits))


def create_conv(n=1, c=1, k=1, size=1, taps=1, stride=1, pad=0, **fields):
    axes = {"input": size, "filter": taps, "stride": stride, "pad": pad}
    pairs = {name: value if isinstance(value, tuple) else (value, value) for name, value in axes.items()}
    return Conv(**{"dtype": "fp16", "n": n, "c": c, "k": k, **pairs, **fields})


def draw_holdout_conv(rng):
    """Uses another distribution than rule inference does, so that a rule is scored on independent problems."""
    while True:
        groups = rng.choice([1, 1, 1, 2, 4])

        def draw_pair(*values):
            return (rng.choice(values),) * 2 if rng.random() < 0.6 else (rng.choice(values), rng.choice(values))

        try:
            return Conv(
                dtype=rng.choice(["fp16", "fp16", "fp32"]),
                layout=rng.choice(["NCHW", "NCHW", "NHWC"]),
                n=rng.randint(1, 40),
                c=groups * rng.choice([rng.randint(1, 48), 8 * rng.randint(1, 16)]),
                k=groups * rng.choice([rng.randint(1, 48), 8 * rng.randint(1, 16)]),
                groups=groups,
                input=draw_pair(*range(1, 41)),
                filter=draw_pair(1, 1, 2, 3, 3, 5, 7),
                stride=draw_pair(1, 1, 2, 3),
                pad=draw_pair(0, 0, 1, 2, 3),
                dilation=draw_pair(1, 1, 1, 2),
            )
        except InvalidProblemError:
            continue


def draw_holdout_gemm(rng):
    m, n, k = (rng.choice([rng.randint(1, 200), 16 * rng.randint(1, 12)]) for _ in range(3))
    trans_a, trans_b = rng.random() < 0.5, rng.random() < 0.5
    row_strides = ((m if trans_a else k) + rng.choice([0, 0, 3, 8]), -1, -1)
    return Gemm(m=m, n=n, k=k, batch=rng.randint(1, 4), trans_a=trans_a, trans_b=trans_b, row_strides=row_strides)


def draw_trigger(rng):
    def draw_condition():
        size = rng.choice(["n", "c", "k", "H", "W", "Ho", "Wo", "c*y*x", "n*Ho*Wo", "H*W"])
        bound = rng.choice([4, 7, 16, 20, 32]) * (rng.choice([4, 10]) if "*" in size else 1)
        return rng.choice(
            [
                f"{size} % {rng.choice([2, 3, 4, 8, 16, 32])} != 0",
                f"{size} % {rng.choice([2, 4, 8])} == 0",
                f"{size} {rng.choice(['>', '>=', '<'])} {bound}",
                rng.choice(["y < u", "u > 1", "p > 0", "g > 1", "x == 3", "l > 1", "H != W", "c > k", "q >= x"]),
                rng.choice(["dtype == 'fp16'", "layout == 'NHWC'", "(y < u or x < v)", "(H + 2*p - y) % u != 0"]),
            ]
        )

    return rng.choice(["{}", "{} and {}", "{} and {}", "{} and {} and {}", "{} or {}", "{} and ({} or {})"]).format(
        *(draw_condition() for _ in range(3))
    )


def compute_agreement(rule, is_triggered, problems):
    matches = Rule(rule).matches
    return sum(matches(problem) == bool(is_triggered(problem)) for problem in problems) / len(problems)
