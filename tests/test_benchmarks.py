"""The benchmarks reach into the package, so they must be kept in step with it. Nothing here asserts a time."""

import time

import essential
import everything
import pytest
from features import FEATURES, tiny

CASES = [(make, tiny(sizes[0])) for cases in FEATURES.values() for make, sizes in cases.items()]


@pytest.mark.parametrize(("make", "size"), CASES, ids=[name for name, cases in FEATURES.items() for _ in cases])
def test_every_feature_runs_both_ways_and_is_scored(make, size, cli, tmp_path):
    case = make(tmp_path, size, "cpu")
    if case.words:
        done = cli(*case.words)
        assert done.code == 0, done.err
    assert "nan" not in case.quality(case.job())


def test_overhead_is_the_time_outside_the_outermost_essential_calls(monkeypatch):
    now = [0.0]
    for clock in ("thread_time", "process_time"):
        monkeypatch.setattr(time, clock, lambda: now[0])

    def spend(seconds):
        now[0] += seconds

    def stream():
        for item in range(2):
            spend(1)
            essential.kernel()
            yield item

    def job():
        for _ in essential.stream():
            spend(0.5)
        essential.kernel()
        return "done"

    monkeypatch.setattr(essential, "kernel", lambda: spend(3), raising=False)
    monkeypatch.setattr(essential, "stream", stream, raising=False)
    names = essential.ESSENTIAL | {"test": ["essential:kernel", "essential:stream"]}  # each of the others must exist
    assert essential.outside_share(job, names) == (pytest.approx(1 / 12), "done")


def test_the_command_prints_whole_tables(capsys, monkeypatch):
    monkeypatch.setattr(everything, "command", lambda *words: (1, 1))  # a new process would take seconds to start
    everything.main(["evaluate", "--quick"])
    rows = [line for line in capsys.readouterr().out.splitlines() if line.startswith("|")]
    assert [row.count("|") for row in rows] == [7] * 3 + [5] * 4
