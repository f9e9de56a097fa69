import pytest

from mcdm_bc.io import ReadOptions, read_table


@pytest.fixture
def read_content(tmp_path):
    """A function that reads text or bytes from a file whose name does not reveal the format."""

    def save_and_read(content, **options):
        path = tmp_path / "table"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, ReadOptions(**options))

    return save_and_read
