import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from extsmith.cli.options import accept_shared_options, json_is_set
from extsmith.model.errors import UsageError

USAGE = "[OPTIONS] LOG"
EXAMPLES = """
  extsmith explain build.log
  pip install -v . 2>&1 | extsmith explain - --here
"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "log", metavar="LOG", help="a log, a pasted thread or a notebook; - reads standard input"
    )
    parser.add_argument("--here", action="store_true", help="also use this machine's versions and tools")
    parser.add_argument("--python", metavar="PATH", help="the environment that --here describes")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print one JSON object")
    form.add_argument("--markdown", action="store_true", help="print Markdown, with private details masked")
    accept_shared_options(parser)


def run(arguments: Namespace) -> int:
    from extsmith.diagnose.logs import diagnose
    from extsmith.logs.reader import read_file, read_stream
    from extsmith.report.console import show_json, show_result
    from extsmith.report.documents import explanation_document
    from extsmith.report.explanation import render
    from extsmith.report.markdown import render_markdown

    if arguments.log == "-":
        if sys.stdin is None:
            raise UsageError("standard input is closed", "name a log file")
        reading = read_stream(sys.stdin.buffer, allow_empty=False)
    else:
        reading = read_file(Path(arguments.log), allow_empty=False)
    if arguments.here:
        from extsmith.commands.explain import explain_here

        explanation = explain_here(reading, arguments.python)
    else:
        explanation = diagnose(reading)
    if arguments.markdown:
        show_result(render_markdown(explanation))
    elif arguments.json or json_is_set(in_project=False):
        show_json(explanation_document(explanation))
    else:
        show_result(render(explanation))
    return 0
