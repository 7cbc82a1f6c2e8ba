"""A report's settings reach a driver target, or leave the problem not judged."""

import sys
from unittest.mock import MagicMock

import pytest
from targets.drivers import conv
from targets.fake_programs import FakeCkProfiler, FakeMIOpenDriver

from miotriage.formats.reading import read_inputs
from miotriage.results.result import Job, create_outcome
from miotriage.results.settings import Settings
from miotriage.results.verdict import Verdict
from miotriage.targets.driver.external_driver import ExternalDriver
from miotriage.targets.driver.program import Program
from miotriage.targets.driver.variables import describe_unapplied_torch_settings
from miotriage.targets.loaded import LoadContext, TrialSkippedError
from miotriage.targets.spec import resolve_target
from miotriage.trial.worker import Worker
from miotriage.workers.protocol import OpenRequest, TrialRequest

COMMAND = conv(1)
PIN = "MIOPEN_DEBUG_FIND_ONLY_SOLVER"
CK_SIZES = "2 1 2 8 8 3 3 8 8 1 1 1 1 1 1 1 1"
CK_BWD_WEIGHT = f"grouped_conv_bwd_weight 1 2 1 1 0 0 {CK_SIZES}"


@pytest.fixture
def create_target(tmp_path, monkeypatch):
    def create_target(fake_driver, argv=("driver",)):
        monkeypatch.setattr(Program, "run_process", staticmethod(fake_driver))
        return ExternalDriver(argv, None, LoadContext(None, tmp_path, lambda seconds: None))

    return create_target


@pytest.fixture
def run_report(create_target):
    def run_report(report, fake_driver, instance=None, **keywords):
        (case,) = read_inputs([report]).cases
        target = create_target(fake_driver, **keywords)
        return {name: target.run_trial(Job(case), name) for name in target.list_instances(case, instance)}

    return run_report


def get_verdicts(outcomes):
    return {name: outcome.verdict for name, outcome in outcomes.items()}


@pytest.mark.parametrize(
    ("report", "name", "value"),
    [
        (f"MIOPEN_FIND_ENFORCE=search {COMMAND}", "MIOPEN_FIND_ENFORCE", "search"),
        (f"{COMMAND} -s 1", "--search", "1"),
        (f"{COMMAND} --tuning_policy 4", "--tuning_policy", "4"),
    ],
)
def test_tuning_is_forwarded_and_pins_use_find(run_report, report, name, value):
    driver = FakeMIOpenDriver(lambda _, flags, variables: (flags | variables).get(name) == value and "-S" not in flags)
    assert get_verdicts(run_report(report, driver)) == {"default": "mismatch", "ConvListed": "mismatch"}


@pytest.mark.parametrize(
    "name",
    ["MIOPEN_DRIVER_SUBNORM_PERCENTAGE", "MIOPEN_DRIVER_CONV_WORKSPACE_SIZE_ADJUST", "MIOPEN_GEMM_ENFORCE_BACKEND"],
)
def test_other_kernel_variables_are_forwarded(run_report, name):
    driver = FakeMIOpenDriver(lambda _, flags, variables: variables.get(name) == "5")
    assert get_verdicts(run_report(f"{name}=5 {COMMAND}", driver, "default")) == {"default": "mismatch"}


def test_tf32_override_sets_the_math_type(run_report):
    driver = FakeMIOpenDriver()
    run_report(f"MIOPEN_TF32_OVERRIDE=1 {COMMAND.replace('convfp16', 'conv')}", driver, "default")
    ((_, flags, variables),) = driver.launches
    assert (flags["-M"], variables) == ("0", {"MIOPEN_TF32_OVERRIDE": "1"})


@pytest.mark.parametrize(
    ("report", "setting"),
    [
        (f"MIOPEN_USER_DB_PATH=/db {COMMAND}", "MIOPEN_USER_DB_PATH"),
        (f"MIOPEN_DEBUG_EXTRA_COMPILER_OPTIONS=-O0 {COMMAND}", "MIOPEN_DEBUG_EXTRA_COMPILER_OPTIONS"),
        (f"{COMMAND} -d input.bin", "--in_data"),
        (f"{COMMAND} --future_flag 1", "--future_flag"),
        (f"{COMMAND} --tuning_policy 3", "--tuning_policy"),
    ],
)
def test_unapplied_setting_is_not_judged_unless_the_run_fails(run_report, report, setting):
    driver = FakeMIOpenDriver(help_text="MIOpenDriver")
    outcome = run_report(report, driver, "default")["default"]
    assert (outcome.verdict, setting in outcome.detail.message) == ("unsupported", True)
    assert setting not in repr(driver.launches)
    driver.is_wrong = lambda *_: True
    assert run_report(report, driver, "default")["default"].verdict == "mismatch"


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("docker exec box MIOpenDriver", "unsupported"),
        ("docker exec -e MIOPEN_FIND_MODE box MIOpenDriver", "pass"),
        ("sudo MIOpenDriver", "unsupported"),
        ("sudo -E MIOpenDriver", "pass"),
    ],
)
def test_prefix_that_drops_a_variable_is_not_judged(run_report, command, expected):
    outcomes = run_report(f"MIOPEN_FIND_MODE=1 {COMMAND}", FakeMIOpenDriver(), "default", argv=tuple(command.split()))
    assert get_verdicts(outcomes) == {"default": expected}


def test_case_with_its_own_data_is_not_judged(run_report):
    with pytest.raises(TrialSkippedError, match="`data`"):
        run_report("{n: 1, c: 1, k: 1, input: [4, 4], filter: 1, data: {x: {seed: 3}}}", FakeMIOpenDriver())


def test_each_variant_runs_with_its_own_solver(run_report):
    lines = [
        f"MIOPEN_DEBUG_A=1 {COMMAND} -S ConvListed",
        f"MIOPEN_DEBUG_A=2 {PIN}=ConvUnlisted {COMMAND}",
        f"./{COMMAND}",
    ]
    driver = FakeMIOpenDriver(lambda _, flags, variables: variables.get("MIOPEN_DEBUG_A") == "1")
    outcomes = run_report("\n".join(lines), driver)
    assert get_verdicts(outcomes) == {"ConvListed": "mismatch", "ConvUnlisted": "pass", "default": "pass"}
    assert outcomes["ConvListed"].detail.message.endswith("(with MIOPEN_DEBUG_A=1)")
    launches = [(solver, variables.get("MIOPEN_DEBUG_A")) for solver, _, variables in driver.launches]
    assert launches == [("ConvListed", "1"), ("ConvListed", None), ("ConvUnlisted", "2"), ("ConvListed", None)]


@pytest.mark.parametrize(
    ("solver", "expected", "is_immediate"),
    [
        ("ConvListed", "mismatch", True),
        ("11", "mismatch", True),
        ("ConvUnlisted", "mismatch", False),
        ("ConvInapplicable", "unsupported", False),
    ],
)
def test_only_a_listed_solver_is_pinned_in_immediate_mode(run_report, solver, expected, is_immediate):
    driver = FakeMIOpenDriver(lambda *_: True)
    assert get_verdicts(run_report(COMMAND, driver, solver)) == {solver: expected}
    assert len(driver.launches) == (expected == "mismatch")
    for _, flags, variables in driver.launches:
        assert ("-S" in flags, variables) == (
            is_immediate,
            {} if is_immediate else {PIN: solver, "MIOPEN_FIND_MODE": "NORMAL"},
        )


@pytest.mark.parametrize("instance", ["default", "ConvDirectNaiveConvFwd", "85"])
@pytest.mark.parametrize(("has_cpu_reference", "expected"), [(True, "mismatch"), (False, "error")])
def test_naive_solver_is_verified_on_the_cpu(run_report, instance, has_cpu_reference, expected):
    driver = FakeMIOpenDriver(lambda *_: True, ("ConvDirectNaiveConvFwd",), has_cpu_reference=has_cpu_reference)
    assert get_verdicts(run_report(COMMAND, driver, instance)) == {instance: expected}


@pytest.mark.parametrize(("has_cpu_reference", "expected"), [(True, "pass"), (False, "error")])
def test_failed_gpu_reference_is_not_a_mismatch(run_report, has_cpu_reference, expected):
    driver = FakeMIOpenDriver(reference_fails=True, has_cpu_reference=has_cpu_reference)
    assert get_verdicts(run_report(COMMAND, driver, "default")) == {"default": expected}


def test_performance_log_confirms_the_pin_and_gives_the_time(create_target):
    (case,) = read_inputs([COMMAND]).cases
    target = create_target(FakeMIOpenDriver(prints_json=True))
    assert target.run_trial(Job(case), "ConvListed").verdict == "pass"
    assert target.create_sampler(case, "ConvListed", 0)(2) == [0.25, 0.25]


@pytest.mark.parametrize("source", ["default", "variable", "prefix"])
def test_driver_gets_a_copy_of_the_perf_db_and_keeps_only_tuning_results(tmp_path, monkeypatch, source):
    directory = tmp_path / (".config/miopen" if source == "default" else "custom")
    directory.mkdir(parents=True)
    files = {"a.udb.txt": "text", "a.udb": "sqlite", "a.ufdb.txt": "find"}
    for name, text in files.items():
        (directory / name).write_text(text)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("MIOPEN_USER_DB_PATH", str(directory) if source == "variable" else "")
    script = """import os
os.chdir(os.environ["MIOPEN_USER_DB_PATH"])
print(*(open(name).read() for name in sorted(os.listdir())))
open("a.udb.txt", "w").write("tuned"), open("b.ufdb.txt", "w").write("found")"""
    prefix = ("env", f"MIOPEN_USER_DB_PATH={directory}") if source == "prefix" else ()
    program = Program((*prefix, sys.executable, "-S", "-c", script), None, tmp_path)
    (tuning_directory := tmp_path / "tuning").mkdir()
    outputs = [
        program.run_process([], 60, tuning_directory=kept).text for kept in (tuning_directory, tuning_directory, None)
    ]
    assert outputs == ["sqlite text", "sqlite tuned", "sqlite text"]
    assert {path.name: path.read_text() for path in directory.iterdir()} == files


@pytest.mark.parametrize(
    "arguments",
    [
        f"{CK_BWD_WEIGHT} all",
        f"{CK_BWD_WEIGHT} -1",
        f"grouped_conv_bwd_data 1 1 1 1 0 0 {CK_SIZES} 0",
        "gemm_universal 1 0 1 1 0 0 64 64 256 256 64 64 -1",
        "gemm_universal 1 0 1 1 0 0 64 64 256 256 64 64 1",
        "batched_gemm 1 0 1 1 0 0 64 64 256 256 64 64 16384 16384 4096 1",
        f"conv_fwd 1 1 1 1 0 0 {CK_SIZES}",
        f"conv_bwd_data 1 1 1 1 0 0 {CK_SIZES}",
    ],
)
def test_ckprofiler_gets_the_reported_operation_and_split(run_report, arguments):
    driver = FakeCkProfiler()
    assert set(get_verdicts(run_report(f"ckProfiler {arguments}", driver)).values()) == {"pass"}
    assert set(driver.launches) == {arguments}


@pytest.mark.parametrize(("dtype", "init", "expected"), [(1, 2, ["1", "2"]), (1, 0, ["1"]), (3, 2, ["1"])])
def test_ckprofiler_runs_integer_data_and_the_reported_init_method(run_report, dtype, init, expected):
    driver = FakeCkProfiler()
    run_report(f"ckProfiler grouped_conv_fwd {dtype} 1 0 1 {init} 0 0 {CK_SIZES}", driver, "default")
    assert [launch.split()[5] for launch in driver.launches] == expected


def test_unknown_ckprofiler_flag_is_not_judged(run_report):
    outcome = run_report(f"ckProfiler {CK_BWD_WEIGHT} 1 --future", FakeCkProfiler(), "default")["default"]
    assert (outcome.verdict, "--future" in outcome.detail.message) == ("unsupported", True)


def test_gemm_that_ckprofiler_would_swap_runs_only_as_reported(run_report):
    outcomes = run_report("ckProfiler gemm_universal 1 0 1 1 0 0 8 7 64 -1 -1 -1 2", FakeCkProfiler())
    assert get_verdicts(outcomes) == {"default": "pass"}
    with pytest.raises(TrialSkippedError, match="swaps M and N"):
        run_report("{m: 8, n: 7, k: 64, split_k: 2}", FakeCkProfiler())


@pytest.mark.parametrize(("device_name", "expected"), [("hip", "unsupported"), ("cuda", "pass"), ("cpu", "pass")])
def test_pytorch_without_the_settings_is_not_judged_only_on_rocm(monkeypatch, device_name, expected):
    monkeypatch.setattr("miotriage.trial.worker.get_monitor", MagicMock())
    (case,) = read_inputs([f"MIOPEN_DEBUG_CONV_DIRECT=0 {COMMAND}"]).cases
    target = MagicMock(**{"run_trial.return_value": create_outcome(Verdict.PASS, "")})
    monkeypatch.setattr(Worker, "_load_target", lambda *_: target)
    monkeypatch.setattr(
        Worker, "_get_session", MagicMock(return_value=MagicMock(**{"device.query_identity.return_value": {}}))
    )
    spec, worker = resolve_target("torch"), Worker(None)
    worker.handle_request(OpenRequest(spec, Settings(device_name), 0, None))
    assert worker.handle_request(TrialRequest(spec, Job(case), "default")).verdict == expected


def test_older_ckprofiler_sweeps_with_a_negative_split(run_report):
    driver = FakeCkProfiler(rejects_all=True)
    assert get_verdicts(run_report(f"ckProfiler {CK_BWD_WEIGHT} all", driver)) == {"default": "pass"}
    assert driver.launches == [f"{CK_BWD_WEIGHT} -1"]


def test_automatic_split_confirms_its_pin(run_report):
    driver = FakeCkProfiler(names=("A<1>, SplitK 4 (best occupancy)", "A<1>, SplitK 4"))
    outcomes = run_report(f"ckProfiler {CK_BWD_WEIGHT} all", driver)
    assert get_verdicts(outcomes) == {"A<1> (SplitK=4 (best occupancy))": "pass", "A<1> (SplitK=4)": "pass"}
    assert len(driver.launches) == 2


def test_rejected_index_falls_back_to_one_run_of_all_instances(run_report):
    driver = FakeCkProfiler(lambda name, _: name == "B<2>", rejects_index=True)
    assert list(get_verdicts(run_report(f"ckProfiler {CK_BWD_WEIGHT} 1", driver)).values()) == [
        "pass",
        "mismatch",
        "pass",
    ]
    assert len(driver.launches) == 2


@pytest.mark.parametrize("pin_defect", ["rejects_index", "ignores_index"])
def test_fault_in_a_run_of_all_instances_is_attributed_only_to_those_running(run_report, pin_defect):
    driver = FakeCkProfiler(names=tuple("ABCDEF"), faulting="D", **{pin_defect: True})
    outcomes = run_report(f"ckProfiler {CK_BWD_WEIGHT} 1", driver)
    assert list(get_verdicts(outcomes).values()) == ["pass", "pass", "fault", "fault", "error", "error"]
    assert "C or D" in outcomes["C"].detail.message


def test_settings_that_pytorch_lacks_are_named_until_exported(monkeypatch):
    cases = read_inputs([f"MIOPEN_FIND_MODE=1 {PIN}=ConvBad MIOPEN_LOG_LEVEL=5 {COMMAND} -s 1"]).cases
    torch, igemm = map(resolve_target, ("torch", "igemm"))
    assert f"input's MIOPEN_FIND_MODE=1 --search 1 {PIN}=ConvBad. " in describe_unapplied_torch_settings(cases, torch)
    assert describe_unapplied_torch_settings(cases, igemm) is None
    for name, value in {"MIOPEN_FIND_MODE": "1", PIN: "ConvBad", "MIOPEN_FIND_ENFORCE": "3"}.items():
        monkeypatch.setenv(name, value)
    assert describe_unapplied_torch_settings(cases, torch) is None
