from argparse import ArgumentParser, Namespace

from extsmith.cli.options import accept_shared_options, add_group, add_index_options, pip_options

USAGE = "[OPTIONS] NAME..."
EXAMPLES = """
  extsmith wheels flash-attn mamba-ssm
  extsmith wheels pytorch3d --publishers all    # third parties too
"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("names", nargs="+", metavar="NAME", help="a package, with a version if you like")
    add_index_options(parser, "publishers", "notes", "offline")
    add_group(parser, "what to look for", "python")
    add_group(parser, "output", "json", "quiet")
    accept_shared_options(parser)


def run(arguments: Namespace) -> int:
    from extsmith.commands.wheels import find_wheels
    from extsmith.report.wheels import show_wheels
    from extsmith.system.settings import load_settings

    settings = load_settings(vars(arguments))
    show_wheels(find_wheels(arguments.names, pip_options(arguments), settings), as_json=settings.json)
    return 0
