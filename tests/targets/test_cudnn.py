import pytest
from program import run_miotriage_json

CONVOLUTION = "MIOpenDriver convfp16 -n 2 -c 8 -k 8 -H 9 -W 9 -y 3 -x 3 -p 1 -q 1"
FIRST_ENGINE_PROBLEMS = """
problems:
  - {op: conv, dtype: fp16, n: 2, c: 8, k: 8, input: [19], filter: [3], stride: [2], layout: NWC}
  - {op: conv, dtype: fp32, n: 2, c: 6, k: 4, groups: 2, input: [5, 6], filter: [3, 2], direction: bwd_weight}
  - {op: conv, dtype: bf16, n: 2, c: 8, k: 16, input: [5, 6], filter: [3, 3], stride: [2, 2], transposed: true}
  - {op: conv, dtype: tf32, n: 1, c: 4, k: 4, input: [4, 5, 6], filter: [2, 3, 3], direction: bwd_data}
  - {op: conv, dtype: fp16, n: 2, c: 8, k: 8, input: [8, 8], filter: [3, 3], layout: NHWC,
     epilogue: {alpha: 0.5, beta: 2.0, bias: channel, activation: leaky_relu, residual: true}}
  - {op: gemm, dtype: fp16, m: 24, n: 40, k: 56, batch: 3, trans_b: true}
"""


def test_another_device_is_not_judged(tmp_path):
    status, document = run_miotriage_json("run", CONVOLUTION, "--target", "cudnn", "--device", "cpu", cwd=tmp_path)
    assert status == 125
    assert {result["detail"]["message"] for result in document["results"]} == {"cuDNN needs the cuda device, not cpu"}


@pytest.mark.gpu
def test_each_engine_is_an_instance(tmp_path):
    command = f"{CONVOLUTION.replace('convfp16', 'conv')} -F 2"
    status, document = run_miotriage_json("run", command, "--target", "cudnn", cwd=tmp_path)
    instances = [result["instance"] for result in document["results"]]
    assert status == 0
    assert len(set(instances)) == len(instances) > 3
    assert {"engine0", "engine1"} <= set(instances)


@pytest.mark.gpu
def test_first_engine_passes_every_kind_of_graph(tmp_path):
    (tmp_path / "problems.yaml").write_text(FIRST_ENGINE_PROBLEMS)
    status, document = run_miotriage_json("run", "problems.yaml", "--target", "cudnn", "--instance", 0, cwd=tmp_path)
    assert [result["verdict"] for result in document["results"]] == ["pass"] * 6
    assert status == 0
