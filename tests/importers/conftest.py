import pytest


@pytest.fixture
def write_results(tmp_path):
    """A function that writes text or a DataFrame to a file, and returns its path."""

    def write_file(content, name="results.csv"):
        path = tmp_path / name
        path.write_text(content if isinstance(content, str) else content.to_csv(), "utf-8")
        return path

    return write_file


@pytest.fixture(params=["frame", "file"])
def make_source(request, write_results):
    """A function that returns a DataFrame either unchanged or as the path of a CSV file."""
    return write_results if request.param == "file" else lambda frame: frame
