import io
import logging
import threading
import time

import pytest

from ns_splat import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_quick_stage_shows_nothing(caplog, capsys, monkeypatch):
    monkeypatch.setattr(progress, "_QUIET", 60)
    caplog.set_level(logging.DEBUG, progress.logger.name)
    assert list(progress.track("abc", "Reading")) == list("abc")
    assert not caplog.records and capsys.readouterr() == ("", "")


def test_nested_stages_are_logged_where_there_is_no_terminal(caplog, monkeypatch):
    monkeypatch.setattr(progress, "_QUIET", 0)
    monkeypatch.setattr(progress, "_BETWEEN_LINES", 0.01)
    caplog.set_level(logging.DEBUG, progress.logger.name)
    with progress.working("Placing"):
        for done in progress.track(range(2), "Reading"):
            until(lambda done=done: f"s; Reading: {done} of 2" in caplog.text)
    assert "Placing: " in caplog.text


def test_a_terminal_gets_a_bar_with_its_name_as_text_which_goes_on_an_error(monkeypatch):
    monkeypatch.setattr(progress, "_QUIET", 0)
    monkeypatch.setattr("sys.stderr", terminal := Terminal())
    monkeypatch.setenv("TERM", "xterm")
    threads = set(threading.enumerate())
    with pytest.raises(KeyError):
        for _ in progress.track(range(7), "Reading [bold]a[/x]"):
            until(lambda: "Reading [bold]a[/x]" in terminal.getvalue() and "0 of 7" in terminal.getvalue())
            raise KeyError
    until(lambda: set(threading.enumerate()) <= threads)
    assert "\x1b[?25h" in terminal.getvalue()  # The cursor is back.
