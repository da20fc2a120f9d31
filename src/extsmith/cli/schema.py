from argparse import ArgumentParser, Namespace

from extsmith.cli.parser import COMMANDS

USAGE = "[COMMAND]"
EXAMPLES = """
  extsmith schema > extsmith.schema.json
  extsmith schema check
"""


def add_arguments(parser: ArgumentParser) -> None:
    with_json = [name for name in COMMANDS if name not in ("completion", "schema")]
    parser.add_argument(
        "command", nargs="?", choices=with_json, metavar="COMMAND", help="the one to describe (default: all)"
    )


def run(arguments: Namespace) -> int:
    from extsmith.report.console import show_json
    from extsmith.report.schema import schema_of

    schema = schema_of(arguments.command)
    show_json(schema, code=tuple(schema))
    return 0
