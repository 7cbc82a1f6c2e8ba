from factories import write_problems
from program import run_miotriage_json

TARGET = """
from pathlib import Path
from miotriage import kit

direct = kit.borrow("direct")


def instances(problem):
    yield "plain", run


def run(problem, t, device):
    arrays = t.x, t.y, device.scratch(512), device.scratch(512)
    with Path(__file__).with_name("addresses").open("a") as log:
        print(*(array.ctypes.data if device.name == "cpu" else array.data.ptr for array in arrays), file=log)
    direct.run(problem, t, device)
"""


def test_both_sides_are_timed_on_the_same_tensors_and_scratch(tmp_path, device_name):
    for side in ("old", "new"):
        (tmp_path / side).mkdir()
        (tmp_path / side / "target.py").write_text(TARGET)
    write_problems(tmp_path / "list.txt", 1)
    options = "--old", "old", "--new", "new", "--budget", 0.1, "--device", device_name
    _, document = run_miotriage_json("compare", "list.txt", *options, cwd=tmp_path)
    rounds = document["changes"][0]["speed"]["rounds"]
    old, new = ((tmp_path / side / "addresses").read_text().splitlines()[-rounds:] for side in ("old", "new"))
    (addresses,) = set(old + new)
    assert len(set(addresses.split())) == 4
