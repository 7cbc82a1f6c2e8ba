from program import run_miotriage, run_miotriage_json

from miotriage.commands.doctor.inventory import list_dependencies


def test_doctor_tests_the_device_on_both_sides(tmp_path, device_name):
    status, document = run_miotriage_json("doctor", "--device", device_name, cwd=tmp_path)
    proven = [proof["claim"] for proof in document["proofs"] if proof["holds"]]
    assert status == 0
    assert "one wrong element is found" in proven
    assert proven[-2:] == ["a guard page stops a read past the end", "a guard page stops a read in front"]


def test_doctor_names_what_is_missing_and_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", "absent-compiler")
    completed = run_miotriage("doctor", "--device", "cpu", cwd=tmp_path)
    assert completed.returncode == 1
    assert any(line.startswith("MISSING") and "apt-get install g++" in line for line in completed.stdout.splitlines())
    assert "NOT ready" in completed.stdout


def test_a_pytorch_for_another_gpu_does_not_count(tmp_path, monkeypatch):
    files = {
        "torch-2.9.dist-info/METADATA": "Name: torch\nVersion: 2.9",
        "torch/version.py": "cuda, hip = '13.0', None",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    cuda, hip = (
        next(item for item in list_dependencies(device) if item.name == "PyTorch") for device in ("cuda", "hip")
    )
    assert (cuda.found, hip.found) == ("torch 2.9", None)
    assert "2.9 is not built for hip" in hip.remedy
