import pytest

from miotriage.formats.reading import NoProblemsError, read_inputs


@pytest.fixture
def read_text(tmp_path):
    """Reads text or bytes as a file. Without a valid problem, the result still lists what was skipped."""

    def read_text(content, name="input.txt", **variables):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        try:
            return read_inputs([name], variables, base=tmp_path)
        except NoProblemsError as error:
            return error.reading

    return read_text


@pytest.fixture
def read_problems(read_text):
    """The problems of a text in which nothing is invalid."""

    def read_problems(content, name="input.txt", **variables):
        reading = read_text(content, name, **variables)
        assert [entry for entry in reading.skipped if entry.invalid] == []
        return [case.problem for case in reading.cases]

    return read_problems
