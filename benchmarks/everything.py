"""Time every feature, through Python and the command line, and print the tables of docs/benchmarks.md.

    python benchmarks/everything.py [FEATURE...]

It makes its own inputs. Peak memory is read from /proc, so it needs Linux.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import torch
from essential import outside_share
from features import FEATURES, tiny
from peers import CONTESTS, deblurrers
from timing import command, fastest, fresh_process, script

from unsmear.models.devices import has_bfloat16

ROUNDS = 3


def table(heads, rows):
    print("", f"| {' | '.join(heads)} |", "|---" * len(heads) + "|", sep="\n")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def duration(ms):
    return f"{ms:.3g} ms" if ms < 999 else f"{ms / 1000:.1f} s"


def ratio(value):
    return f"{value:.3g}×" if value < 999 else f"{value:,.0f}×"


def start_up_rows():
    for name, run in {
        "Python itself": partial(fresh_process, ""),
        "`unsmear --help`": partial(command, "--help"),
        "Importing torch, which every job below does": partial(
            fresh_process, "import gc; gc.disable(); import torch; gc.freeze()"
        ),
    }.items():
        ms, gigabytes = run()
        yield name, duration(ms), f"{gigabytes:.2f} GB"


def size_rows(feature, given, scratch):
    for make, sizes in FEATURES[feature].items():
        make(scratch(), tiny(sizes[0]), given.device).job()  # imports, and loads the models
        for size in [tiny(sizes[1])] if given.quick else sizes:
            case = make(scratch(), size, given.device)
            whole, gigabytes = command(*case.words) if case.words else script(case.job)
            [warm] = fastest([case.job], ROUNDS)
            outside, result = outside_share(case.job)
            share = f"{outside:.0%}" if given.device == "cpu" else ""
            yield case.input, duration(warm), duration(whole), f"{gigabytes:.2f} GB", share, case.quality(result)


def contest_rows(entries):
    """Each is scored straight after its first turn, since the next may write to the same files."""
    first, scores = [], []
    for entry in entries:
        results = []
        first += fastest([lambda entry=entry, results=results: results.append(entry.job())], 1)
        scores.append(entry.quality(*results))
    times = fastest([entry.job for entry in entries], ROUNDS, best=first)
    for entry, ms, score in zip(entries, times, scores, strict=True):
        yield entry.name, duration(ms * entry.times), ratio(ms * entry.times / times[0]), score


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("features", nargs="*", metavar="FEATURE", help=f"{', '.join(FEATURES)}; by default, all")
    parser.add_argument("--quick", action="store_true", help="one tiny input each, to check that it all runs")
    parser.add_argument("--published", nargs="+", default=(), metavar="FILE", help="deblurrers' weights, to score")
    parser.add_argument("--device", default="cpu")
    given = parser.parse_args(arguments)
    if unknown := set(given.features) - set(FEATURES):
        parser.error(f"{', '.join(unknown)}: choose from {', '.join(FEATURES)}")
    bfloat16 = "with" if has_bfloat16(torch.device(given.device)) else "without"
    print(f"{given.device} {bfloat16} bfloat16, {torch.get_num_threads()} threads, PyTorch {torch.__version__}")
    if not given.features:
        print("\n## Start-up")
        table(("", "Time", "Peak memory"), start_up_rows())
    for feature in given.features or FEATURES:
        print(f"\n## {feature.capitalize()}")
        with tempfile.TemporaryDirectory() as root:
            scratch = partial(new_folder, root)
            heads = "Input", "Python", "New process", "Peak memory", "Overhead", "Quality"
            table(heads, size_rows(feature, given, scratch))
            for contest, (usual, things) in CONTESTS[feature].items():
                size, extra = tiny(usual) if given.quick else usual, [given.published] * (contest is deblurrers)
                entries = list(contest(scratch(), size, given.device, *extra))
                table((size.of(things), "Time", "Over ours", "Quality"), contest_rows(entries))


def new_folder(root):
    return Path(tempfile.mkdtemp(dir=root))


if __name__ == "__main__":
    main()
