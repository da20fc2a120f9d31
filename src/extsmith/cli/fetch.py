from argparse import ArgumentParser, Namespace

from extsmith.cli.options import add_source_options, add_target_options, add_toolchain_options

USAGE = "[OPTIONS] [SPEC...]"
EXAMPLES = """
  extsmith fetch --arch 8.0 torch-scatter    # then: install --offline
  extsmith fetch                             # the tools for run and the JIT
"""


def add_arguments(parser: ArgumentParser) -> None:
    add_source_options(parser)
    add_target_options(parser)
    add_toolchain_options(parser)


def run(arguments: Namespace) -> int:
    from extsmith.cli.request import make_request
    from extsmith.commands.fetch import fetch
    from extsmith.report.fetched import show_fetched
    from extsmith.system.settings import load_settings

    settings = load_settings(vars(arguments))
    show_fetched(fetch(make_request(arguments), settings), as_json=settings.json)
    return 0
