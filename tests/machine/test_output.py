"""An output appears whole or not at all."""

import os

import pytest

from ffn_tutorial._machine.output import write_output


def test_a_failed_write_keeps_the_old_file_and_leaves_no_other(tmp_path, monkeypatch):
    def interrupt(descriptor):
        raise KeyboardInterrupt

    (tmp_path / "old").write_text("old")
    monkeypatch.setattr(os, "fsync", interrupt)
    for name in ("old", "new"):
        with pytest.raises(KeyboardInterrupt):
            write_output(tmp_path / name, "new", overwrite=True)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old": "old"}


def test_links_and_permissions_survive(tmp_path):
    private, link = tmp_path / "private", tmp_path / "link"
    private.touch(0o600)
    link.symlink_to(private)
    write_output(link, "né", overwrite=True)
    assert link.is_symlink() and private.read_bytes() == "né".encode()
    assert private.stat().st_mode & 0o777 == 0o600


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    write_output(tmp_path / "pipe", "text", overwrite=True)
    assert os.read(reader, 99) == b"text" and (tmp_path / "pipe").is_fifo()
    os.close(reader)


@pytest.mark.parametrize("name", ["", "file/x", "file/deeper/x"])
def test_an_impossible_output_is_named(tmp_path, name):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match=f"cannot write {tmp_path / name}: .*(folder|directory)"):
        write_output(tmp_path / name, "", overwrite=False)
