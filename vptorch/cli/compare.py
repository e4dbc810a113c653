"""`vptorch compare`: train several taggers on the same data, and report on them."""

import json
import sys
from argparse import ArgumentParser
from pathlib import Path

from vptorch.cli.common import config_path, table


def main(arguments: list[str]) -> None:
    parser = ArgumentParser(
        "vptorch compare",
        description="Train the systems that a config lists, over several seeds. It picks up where it stopped.",
        epilog="example: vptorch compare --config configs/compare-quick.yaml --output comparison "
        "--data.train train.txt --data.test test.txt",
        allow_abbrev=False,
    )
    parser.add_argument("--config", required=True, help="lists the systems, the seeds and the data")
    parser.add_argument("--output", required=True, help="the folder for report.html, results.json and the runs")
    parser.add_argument("--seeds", type=int, nargs="+", help="in place of the config's")
    options, overrides = parser.parse_known_args(arguments)  # --data and --trainer options go to every system

    from vptorch.comparison.report import html_report, summary_rows
    from vptorch.comparison.runs import read_comparison, run_all
    from vptorch.comparison.summary import summarise
    from vptorch.data.writing import replace_file

    comparison = read_comparison(config_path(options.config), options.seeds, config_path)
    folder = Path(options.output)
    results = summarise(run_all(comparison, overrides, folder, lambda note: print(note, file=sys.stderr, flush=True)))
    replace_file(folder / "results.json", json.dumps(results, ensure_ascii=False, indent=1).encode())
    replace_file(folder / "report.html", html_report(results).encode())
    print(table(summary_rows(results)), f"\nreport: {folder / 'report.html'}", sep="\n")
