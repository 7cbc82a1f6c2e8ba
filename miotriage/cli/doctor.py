import platform
from argparse import Namespace

from tabulate import tabulate

from miotriage.cli.options import Parser, read_settings
from miotriage.cli.output import Console
from miotriage.commands.doctor.diagnosis import diagnose_device
from miotriage.results.verdict import ExitStatus
from miotriage.version import __version__


def add_arguments(parser: Parser) -> None:
    parser.add_shared_options("--device", "--json")


def handle_command(arguments: Namespace, console: Console) -> int:
    diagnosis = diagnose_device(read_settings(arguments).device)
    item_rows = [
        ("ok", item.name, item.found)
        if item.found
        else ("MISSING" if item.required else "absent", item.name, f"for {item.purpose}: {item.remedy}")
        for item in diagnosis.items
    ]
    test_rows = [("ok" if test.passed else "FAILED", test.name, test.message) for test in diagnosis.self_tests]
    status = "ready" if diagnosis.is_ready else "NOT ready: do not trust its verdicts"
    sections = [
        f"miotriage {__version__}, Python {platform.python_version()}",
        tabulate(item_rows, tablefmt="plain", disable_numparse=True),
        tabulate(test_rows, tablefmt="plain"),
        f"The {diagnosis.device} device is {status}.",
    ]
    if diagnosis.device == "hip" and not diagnosis.is_ready:
        sections.append("--target driver:MIOpenDriver needs none of this.")
    console.write_result("\n\n".join(sections), diagnosis.to_json)
    return ExitStatus.PASSED if diagnosis.is_ready else ExitStatus.FAILED
