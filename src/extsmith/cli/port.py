from argparse import ArgumentParser, Namespace

from extsmith.cli.options import accept_shared_options, add_group

USAGE = "[OPTIONS] DIR"
EXAMPLES = """
  extsmith port . > port.patch
  extsmith port . --torch 2.8 --write
"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="the project's source")
    parser.add_argument("--write", action="store_true", help="edit the files instead of printing a patch")
    parser.add_argument(
        "--deprecated", action="store_true", help="also patch calls that this torch has only deprecated"
    )
    add_group(parser, "what to port to", "python", "torch", "cuda", "arch")
    add_group(
        parser,
        "output",
        "dry-run",
        "json",
        "quiet",
        dry_run="print the patch, even with --write",
        quiet="do not list the mends",
    )
    accept_shared_options(parser)


def run(arguments: Namespace) -> int:
    from extsmith.commands.port import port
    from extsmith.probe.target_machine import target_machine
    from extsmith.report.port import show_port
    from extsmith.system.settings import load_settings

    settings = load_settings(vars(arguments))
    machine = target_machine(settings, torch=arguments.torch, cuda=arguments.cuda, rocm=False, system=None)
    write = arguments.write and not settings.dry_run
    result = port(arguments.folder, machine, settings, write=write, deprecated=arguments.deprecated)
    show_port(result, as_json=settings.json, quiet=settings.quiet)
    return 1 if any(problem.blocking for problem in result.remaining) else 0
