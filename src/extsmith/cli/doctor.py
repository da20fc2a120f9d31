from argparse import ArgumentParser, Namespace

from extsmith.cli.options import add_target_options, add_toolchain_options

USAGE = "[OPTIONS]"
EXAMPLES = """
  extsmith doctor
  extsmith doctor --python .venv --arch 9.0 --test
"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--test", action="store_true", help="compile, load and call a real extension")
    add_target_options(parser)
    add_toolchain_options(parser)


def run(arguments: Namespace) -> int:
    from extsmith.commands.doctor import check_machine
    from extsmith.report.doctor import show_doctor_report
    from extsmith.system.settings import load_settings

    settings = load_settings(vars(arguments))
    doctor_report = check_machine(settings, test=arguments.test)
    show_doctor_report(doctor_report, as_json=settings.json)
    return 1 if doctor_report.causes else 0
