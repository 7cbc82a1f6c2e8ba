import shutil
from importlib.util import find_spec

import pytest
from program import run_miotriage_json

from miotriage.locations import KERNELS

pytestmark = pytest.mark.skipif(not (find_spec("torch") and find_spec("triton")), reason="Triton is not installed")


@pytest.mark.slow
def test_bisect_finds_the_injected_over_read_within_a_few_faults(tmp_path, device_name, monkeypatch):
    target = "triton_example"
    if device_name == "cpu":  # each of its many faults starts a worker, which would import Triton again
        monkeypatch.setenv("TRITON_INTERPRET", "1")
        target = shutil.copytree(KERNELS / target, tmp_path / target)
        source = (target / "target.py").read_text()
        preloads = '("torch", "triton.runtime.interpreter", "triton.experimental.gluon")'
        (target / "target.py").write_text(source.replace('("torch",)', preloads))
    problems = KERNELS / "triton_example" / "problems.yaml"
    limits = "--max-faults 4 --no-rules".split()
    status, document = run_miotriage_json(
        "bisect", problems, "--target", target, "--device", device_name, *limits, cwd=tmp_path
    )
    assert status == 1
    (finding,) = document["findings"]
    assert (finding["verdict"], finding["detail"]["tensor"], finding["detail"]["side"]) == ("fault", "a", "after")
    assert [problem["m"] for problem in finding["problems"]] == [36]
    assert [finding["minimal"][size] for size in "mnk"] == [1, 1, 1]
