import pytest

from oocml.atomic import written_atomically


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_a_failed_write_leaves_the_old_file_and_nothing_else(error, tmp_path):
    (path := tmp_path / "a.txt").write_text("old")

    def write():
        with written_atomically(path) as temporary:
            temporary.write_text("half")
            raise error

    with pytest.raises(error):
        write()
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


def test_the_file_changes_only_at_the_end(tmp_path):
    (path := tmp_path / "a.txt").write_text("old")
    with written_atomically(path) as temporary:
        temporary.write_text("new")
        assert path.read_text() == "old"
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "new")


def test_a_link_leads_to_the_new_file(tmp_path):
    (target := tmp_path / "a.txt").write_text("old")
    (link := tmp_path / "latest.txt").symlink_to(target)
    with written_atomically(link) as temporary:
        temporary.write_text("new")
    assert (link.is_symlink(), target.read_text()) == (True, "new")
