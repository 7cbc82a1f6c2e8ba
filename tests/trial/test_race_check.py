import pytest
from small_targets import write_target

from miotriage.execution.executor import JobExecutor
from miotriage.problems import Case, Conv
from miotriage.results.result import Job
from miotriage.results.settings import Settings
from miotriage.targets.spec import resolve_target

# The problem's size selects the defect.
CORRECT, RACE, RACE_AND_EXCEPTION, RACE_AND_OVERRUN = 64, 65, 66, 67
KERNEL = f"""
extern "C" __global__ void fwd(const float* x, const float* w, float* y, int n) {{
    __shared__ float tile[128];
    const int i = threadIdx.x;
    tile[i] = x[i];
    if (n == {CORRECT}) __syncthreads();
    y[n - 1 - i + (n == {RACE_AND_OVERRUN})] = tile[n - 1 - i] * w[0];
}}
"""
BODY = f"""
device.kernel("conv.cu", "fwd")((1,), (problem.n,), (t.x, t.w, t.y, np.int32(problem.n)))
if problem.n == {RACE_AND_EXCEPTION}:
    raise RuntimeError("the result is not finite")
"""


@pytest.fixture
def run_sizes(tmp_path, device_name):
    (write_target(tmp_path, BODY) / "conv.cu").write_text(KERNEL)

    def run_sizes(*sizes, **job_fields):
        jobs = [Job(Case(Conv(n=n, c=1, k=1, input=(1, 1), filter=(1, 1))), **job_fields) for n in sizes]
        with JobExecutor(resolve_target(str(tmp_path)), Settings(device_name)) as executor:
            return [result for (result,) in executor.run_sequence(jobs)]

    return run_sizes


@pytest.mark.parametrize("traced_only", [False, True])
def test_race_has_priority_over_its_mismatch_and_does_not_reach_the_next_trial(run_sizes, traced_only):
    race, first_pass, overrun, second_pass = run_sizes(
        RACE, CORRECT, RACE_AND_OVERRUN, CORRECT, traced_only=traced_only
    )
    assert (race.verdict, race.detail.kind, race.detail.data) == ("fault", "race", "integer")
    assert {race.detail.where, race.detail.other_where} == {"conv.cu:5", "conv.cu:7"}
    assert overrun.detail.kind == "out_of_bounds"
    for passed in (first_pass, second_pass):
        assert (passed.verdict, passed.detail.races_checked, passed.detail.races_unchecked) == ("pass", True, None)
        assert passed.detail.accuracy.max_ulp <= 1


def test_race_has_priority_over_a_later_exception(run_sizes):
    (result,) = run_sizes(RACE_AND_EXCEPTION)
    assert result.fault_detail.kind == "race"
