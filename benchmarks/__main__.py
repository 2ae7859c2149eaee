"""`python -m benchmarks [pytest arguments]` runs the benchmarks and rewrites docs/performance.md.

A row is written only if its answers agreed with its peers'. Rows that the run did not measure are
kept, so a part can be measured again on its own.
"""

import json
import os
import platform
import re
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path
from statistics import geometric_mean

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "performance.md"
MARK = "<!-- Everything below is written by `python -m benchmarks`. -->"
PACKAGES = (
    "numpy scipy numba scikit-learn scikit-learn-intelex cvmatrix mlxtend lightgbm xgboost-cpu "
    "rapidstats dask"
)
RACES = "| job | case | biasvar | speed-up | target |\n|---|---|---|---|---|"
FIGURES = "| what | case | measured | limit |\n|---|---|---|---|"
MISSED = "**missed**"
MEAN_TARGET = 10


def measure(arguments):
    # These pin OpenBLAS to slower kernels, which would flatter us.
    slowing = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    environment = {name: value for name, value in os.environ.items() if name not in slowing}
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results.json")
        options = ["-s", "-q", "--benchmark-quiet", f"--benchmark-json={results}"]
        command = [sys.executable, "-m", "pytest", *options, *(arguments or ["benchmarks"])]
        status = subprocess.run(command, cwd=ROOT, env=environment).returncode
        return json.loads(results.read_text()), status


def duration(seconds):
    for unit, size in [("s", 1), ("ms", 1e-3), ("µs", 1e-6)]:
        if seconds >= 0.9995 * size or unit == "µs":
            return f"{seconds / size:.3g} {unit}"


def row(info, seconds):
    if "peers" in info:
        ratios = {name: theirs / seconds for name, theirs in info["peers"].items()}
        found = ", ".join(
            f"{ratio:,.{0 if ratio >= 100 else 1 + (ratio < 3)}f}x {name}"
            for name, ratio in ratios.items()
        )
        wanted = ", ".join(f"{target:.3g}x {name}" for name, target in info["targets"].items())
        missed = any(ratios[name] < target for name, target in info["targets"].items())
        cells = [duration(seconds), found, wanted + f" {MISSED}" * missed]
    else:
        limit = info["limit"]
        missed = limit is not None and info["value"] > limit
        wanted = "" if limit is None else f"{limit:.3g}"
        cells = [f"{info['value']:.3g} {info['unit']}", wanted + f" {MISSED}" * missed]
    return [info["job"], info["case"], *cells]


def read_rows(text):
    """Return each section's rows, by job and case."""
    sections = {}
    for section in text.split("\n## Results: ")[1:]:
        title, *lines = section.splitlines()
        lines = [line for line in lines if line.startswith("| ") and line not in RACES + FIGURES]
        rows = [[cell.strip() for cell in line[1:-1].split("|")] for line in lines]
        sections[title] = {tuple(cells[:2]): cells for cells in rows}
    return sections


def tables(rows):
    parts = []
    for header in (RACES, FIGURES):
        own = [cells for cells in rows if len(cells) == header.count("---")]
        parts += ["\n".join([header, *(f"| {' | '.join(cells)} |" for cells in own)])] * bool(own)
    return "\n\n".join(parts)


def speed_ups(cells, peer=""):
    found = re.findall(rf"([\d,.]+)x {peer}", f"{cells[3]},") if len(cells) == 5 else []
    return [float(ratio.replace(",", "")) for ratio in found]


def against_scikit_learn(rows):
    return [ratio for cells in rows for ratio in speed_ups(cells, "scikit-learn,")]


def fresh_summary(sections):
    """Return the geometric means of the fresh cases, in words."""
    rows = [cells for name, own in sections.items() if "fresh" in name for cells in own.values()]
    ratios = against_scikit_learn(rows)
    resampled = against_scikit_learn(c for c in rows if c[-1].startswith("2x scikit-learn"))
    if not resampled:
        return "None were measured."
    mean = geometric_mean(ratios)
    return (
        f"Over {len(ratios)} cases, the geometric mean is {mean:.1f}x "
        f"scikit-learn. The target is {MEAN_TARGET}x{f', and is {MISSED}' * (mean < MEAN_TARGET)}. "
        "That counts single fits, predictions, metrics and the `refit` route too. Over the "
        f"{len(resampled)} resampling jobs on biasvar's own models it is "
        f"{geometric_mean(resampled):.1f}x."
    )


def summary(sections, machine):
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in PACKAGES.split())
    rows = [cells for own in sections.values() for cells in own.values()]
    lost = [cells for cells in rows if MISSED in cells[-1] or min(speed_ups(cells), default=1) < 1]
    cpu = machine["cpu"]
    vectors = " with AVX-512" * ("avx512f" in cpu.get("flags", ()))
    return [
        "## Machine",
        f"{cpu['brand_raw']}{vectors}, {cpu['count']} cores, {platform.system()}, "
        f"Python {platform.python_version()}. {versions}.",
        "## Fresh cases, in sum",
        fresh_summary(sections),
        "## Cases that we lose, and targets missed",
        tables(lost) or "None.",
    ]


def section_of(path):
    return Path(path).stem.removeprefix("test_").replace("_", " ")


def main(arguments):
    results, status = measure(arguments)
    introduction, _, generated = PAGE.read_text().partition(MARK)
    sections = read_rows(generated) if arguments else {}
    if all(argument.endswith(".py") for argument in arguments):
        for path in arguments:  # A whole file may have drawn other cases than last time.
            sections.pop(section_of(path), None)
    for entry in results["benchmarks"]:
        if info := entry["extra_info"]:
            cells, title = row(info, entry["stats"]["min"]), entry["fullname"].split("::")[0]
            sections.setdefault(section_of(title), {})[tuple(cells[:2])] = cells
    parts = [introduction + MARK, *summary(sections, results["machine_info"])]
    for title, rows in sorted(sections.items()):
        parts += [f"## Results: {title}", tables(rows.values())]
    PAGE.write_text("\n\n".join(parts) + "\n")
    return status or int(MISSED in fresh_summary(sections))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
