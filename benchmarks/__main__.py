"""Print our time and memory beside the baseline's and the bare matrix product's, as Markdown."""

import argparse
import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from threadpoolctl import threadpool_info

import chainer_reid
from benchmarks.cases import CASES, run_case

COLUMNS = [
    "case",
    "mAP",
    "implementation",
    "baseline",
    "times faster",
    "product",
    "our MiB",
    "baseline's MiB",
    "agree",
]


def format_cells(name, row):
    def format_seconds(value):
        return f"{value:.3g} s" if value >= 1 else f"{1000 * value:.3g} ms"

    row = row | ({"ratio": row["baseline"] / row["implementation"]} if "baseline" in row else {})
    formats = {
        "value": "{:.3f}".format,
        "implementation": format_seconds,
        "baseline": format_seconds,
        "ratio": "{:.3g}".format,
        "product": format_seconds,
        "implementation_mib": "{:,.0f}".format,
        "baseline_mib": "{:,.0f}".format,
        "agree": {True: "yes", False: "NO"}.get,
    }
    return [
        name,
        *("" if row.get(key) is None else show(row[key]) for key, show in formats.items()),
    ]


def plot(rows, path):
    from matplotlib.figure import Figure

    rows = {
        name: row
        for name, row in rows.items()
        if re.match("Market|MSMT", name) and "product" in row
    }
    figure = Figure((7.5, 4), layout="constrained")
    ax, positions = figure.subplots(), np.arange(len(rows))
    bars = (
        ("baseline", "BLAS + FastReID", "#d55e00"),
        ("implementation", "chainer_reid", "#0072b2"),
        ("product", "the product alone", "#aaa"),
    )
    for shift, (key, label, color) in enumerate(bars, -1):
        ax.barh(
            positions + 0.28 * shift,
            [row[key] for row in rows.values()],
            0.28,
            label=label,
            color=color,
        )
    ax.set(
        xscale="log",
        xlabel="seconds",
        yticks=positions,
        yticklabels=list(rows),
        ylim=(len(rows) - 0.4, -0.6),
    )
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False, loc="upper right")
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "pattern", nargs="?", default="", help="run the cases whose 'group: name' matches"
    )
    parser.add_argument("--plot", help="draw the Market-1501 and MSMT17 cases in this file")
    args = parser.parse_args()
    blas = next(pool for pool in threadpool_info() if pool["user_api"] == "blas")
    library = f"{blas['internal_api']} for {blas.get('architecture')}"
    print(f"NumPy {np.__version__}, {library}, {chainer_reid.get_num_threads()} threads")
    rows = {}
    for group, cases in CASES.items():
        names = [name for name in cases if re.search(args.pattern, f"{group}: {name}")]
        if names:
            print(f"\n### {group}\n\n| {' | '.join(COLUMNS)} |\n|{'---|' * len(COLUMNS)}")
        for name in names:
            # A process a case, so that no case inherits another's heap or thread pools.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                rows[name] = pool.submit(run_case, group, name).result()
            print(f"| {' | '.join(format_cells(name, rows[name]))} |", flush=True)
    if args.plot:
        plot(rows, args.plot)


if __name__ == "__main__":
    main()
