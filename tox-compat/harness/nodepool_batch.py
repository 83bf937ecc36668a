"""Run many `nodepool` commands for the price of one start. It needs Nodepool's own Python.

Standard input is a JSON list of [arguments, input]; standard output a list of [status, output].
"""

import importlib
import io
import json
import multiprocessing
import sys
import traceback
from contextlib import redirect_stdout

# These exist only in Nodepool's installation.
cli = importlib.import_module("nodepool.cmd.nodepoolcmd")
importlib.import_module("nodepool.driver").Drivers.load()


def run(arguments: list[str], answer: str) -> tuple[int, str]:
    sys.argv, sys.stdin = ["nodepool", *arguments], io.StringIO(answer)
    with redirect_stdout(io.StringIO()) as printed:
        try:
            status = cli.main() or 0
        except SystemExit as leaving:
            status = int(leaving.code or 0)
        except Exception:
            traceback.print_exc()
            status = 1
    return status, printed.getvalue()


if __name__ == "__main__":
    results = []
    for command in json.load(sys.stdin):
        with multiprocessing.get_context("fork").Pool(1) as fresh_process:
            results.append(fresh_process.apply(run, command))
    json.dump(results, sys.stdout)
