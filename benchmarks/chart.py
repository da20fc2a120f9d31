"""Draws the first table of docs/reference/benchmarks.md.

python benchmarks/chart.py > docs/reference/speed.svg
"""

import re
from html import escape
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs/reference/benchmarks.md"
ROW = re.compile(r"(?m)^\| (.+?) \| ([\d.]+) s \| ([\d.]+) s \| ([\d.]+) \|$")
WIDTH, LEFT, LONGEST, STEP, BAR = 720, 20, 540, 62, 14
PEER, OURS = "#9aa3ad", "#1f6feb"


def text(x, y, words, style=""):
    return f'<text x="{x:.0f}" y="{y}"{style}>{escape(words)}</text>'


def bar(y, share, colour, label):
    shape = f'<rect x="{LEFT}" y="{y}" width="{share * LONGEST:.0f}" height="{BAR}" fill="{colour}"/>'
    return shape + text(LEFT + share * LONGEST + 8, y + BAR - 2, label)


def chart(rows):
    height = 50 + STEP * len(rows)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13">',
        f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
        text(
            LEFT,
            26,
            "Time compared with pip or torch, each pair on its own scale",
            ' font-size="16" font-weight="bold"',
        ),
    ]
    for number, (job, peer, ours, ratio) in enumerate(rows):
        top, peers_name = 56 + STEP * number, "pip" if job.startswith("`install") else "torch"
        parts += [
            text(LEFT, top, job.replace("`", "")),
            bar(top + 6, 1, PEER, f"{peers_name}: {peer} s"),
            bar(top + 8 + BAR, float(ours) / float(peer), OURS, f"extsmith: {ours} s, {ratio} times as fast"),
        ]
    return "\n".join([*parts, "</svg>"])


if __name__ == "__main__":
    print(chart(ROW.findall(PAGE.read_text(encoding="utf-8").partition("\n## ")[0])))
