import re
from pathlib import Path
from types import SimpleNamespace

from petbayes.cli import terminal
from petbayes.core.progress import notice, shown_on, task
from tests.report import samples


def test_summary_is_short_plain_text_in_which_names_stay_text(capsys):
    names = [*samples.HOSTILE, *(f"region {index}" for index in range(104))]
    result = samples.regional_fit(names)
    terminal.print_summary(result, Path("out"))
    printed = capsys.readouterr().out
    assert len(printed.splitlines()) < 22
    assert re.search(rf"^=1\+1 +{result['VT'][1]:.2f} .* ok$", printed, re.MULTILINE)
    assert r"_[red]:smile:\x1b[31m" in printed
    assert "\x1b" not in printed
    assert "and 98 more" in printed
    assert printed.endswith("is poor.\nWrote out\n")


def test_a_log_gets_the_time_left_now_and_then_and_each_notice_once(capsys, monkeypatch):
    clock = iter([0, 10, 25, 30, 50])
    monkeypatch.setattr(terminal, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    with shown_on(terminal.ProgressDisplay()), task("Sampling", 8) as advance:
        for _ in range(4):
            notice("Compiling")
            advance(1)
    assert capsys.readouterr().err.splitlines() == [
        "Compiling",
        "Sampling: 25%, about 0:01:15 left",
        "Sampling: 50%, about 0:00:50 left",
    ]


def test_a_terminal_gets_a_bar_and_its_cursor_back(capsys, monkeypatch):
    for name, value in {"TTY_COMPATIBLE": "1", "TTY_INTERACTIVE": "1", "TERM": "xterm"}.items():
        monkeypatch.setenv(name, value)
    with shown_on(terminal.ProgressDisplay()), task("Fitting [bold]", 4) as advance:
        advance(1)
        with task("Inner"):
            pass
    advance(1)  # as a thread does that outlives an interrupted task
    printed = capsys.readouterr().err
    assert re.search(r"Fitting \[bold\].*25%.*left", printed)
    assert printed.rfind("\x1b[?25h") > printed.rfind("\x1b[?25l") >= 0
