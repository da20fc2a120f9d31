"""Scores `extsmith explain` on labelled folders: python tools/score_logs.py FOLDER...

Each folder has a labels.tsv with the columns `file` and `codes`. Any of a row's comma-separated codes counts
as right for the first cause, and `none` marks a build that succeeded.
"""

from __future__ import annotations

import argparse
import csv
from collections import Counter
from pathlib import Path

from extsmith.diagnose.logs import diagnose
from extsmith.logs.reader import read_file


def score(folder: Path, by_code: bool) -> float:
    with (folder / "labels.tsv").open(encoding="utf-8-sig", newline="") as labels:
        rows = list(csv.DictReader(labels, delimiter="\t", quoting=csv.QUOTE_NONE))
    right: Counter[str] = Counter()
    total: Counter[str] = Counter()
    confidently_wrong = 0
    for row in rows:
        codes = row["codes"].split(",")
        first = next(iter(diagnose(read_file(folder / row["file"])).causes), None)
        total[codes[0]] += 1
        if (first.code if first else "none") in codes:
            right[codes[0]] += 1
        else:
            confidently_wrong += first is None or first.confidence == "high"
            said = f"{first.code} ({first.confidence}): {first.summary}" if first else "none"
            print(f"  {row['file']}: labelled {row['codes']}, got {said}")
    if by_code:
        for code in sorted(total):
            print(f"  {code:30} {right[code]:3} of {total[code]}")
    share = right.total() / max(1, len(rows))
    tally = f"{right.total()} of {len(rows)} ({share:.1%})"
    print(f"{folder}: {tally}, {confidently_wrong} wrong at high confidence")
    return share


def main() -> int:
    parser = argparse.ArgumentParser(description="Scores `extsmith explain` on labelled folders.")
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--brief", action="store_true", help="leave out the table by code")
    parser.add_argument(
        "--at-least", type=float, default=0, metavar="SHARE", help="exit with 1 below this share"
    )
    arguments = parser.parse_args()
    return int(min(score(folder, not arguments.brief) for folder in arguments.folders) < arguments.at_least)


if __name__ == "__main__":
    raise SystemExit(main())
