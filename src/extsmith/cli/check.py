import gc
from argparse import ArgumentParser, Namespace

from extsmith.cli.options import accept_shared_options, add_group, add_index_options, pip_options

USAGE = "[OPTIONS] SPEC..."
EXAMPLES = """
  extsmith check .
  extsmith check torch-scatter==2.0.9 --torch 2.8 --cuda 12.8
"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "specs", nargs="+", metavar="SPEC", help="a name, folder, archive or git+URL, as for pip"
    )
    target = add_group(parser, "what to check for", "python", "torch", "cuda", "arch", "cpu-only")
    target.add_argument("--rocm", action="store_true", help="a ROCm build of torch")
    target.add_argument(
        "--system", choices=("linux", "windows", "macos"), help="(default: this one, or linux with --torch)"
    )
    add_group(
        parser,
        "how it would be built",
        *("config-settings", "no-deps", "no-mend"),
        no_deps="ignore the torch version that the project requires",
        no_mend="treat problems that `install` would patch as blocking",
    )
    add_index_options(parser, "offline")
    add_group(parser, "output", "json", "verbose", "quiet", verbose="show every problem and location")
    accept_shared_options(parser)


def run(arguments: Namespace) -> int:
    from extsmith.commands.check import check_source, projects_of
    from extsmith.fetch.requirements import config_setting
    from extsmith.fetch.specs import parse_spec
    from extsmith.probe.target_machine import target_machine
    from extsmith.report.check import show_check_results
    from extsmith.system.settings import load_settings

    gc.set_threshold(1_000_000)  # reading makes many small objects, and few of them garbage
    settings = load_settings(vars(arguments))
    specs = list(map(parse_spec, arguments.specs))
    machine = target_machine(
        settings, torch=arguments.torch, cuda=arguments.cuda, rocm=arguments.rocm, system=arguments.system
    )
    config_settings = tuple(map(config_setting, arguments.config_settings))
    with projects_of(specs, settings) as projects:
        results = [
            check_source(
                spec,
                machine,
                settings,
                config_settings=config_settings,
                pip_options=pip_options(arguments),
                no_deps=bool(arguments.no_deps),
            )
            for spec in projects
        ]
    show_check_results(results, as_json=settings.json, in_full=settings.verbose)
    return 1 if any(result.causes("blocking") for result in results) else 0
