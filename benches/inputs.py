"""Records and generates the benchmark's inputs. Each is made once, and kept in the benchmark's folder."""

import os
import random
import shutil
import struct
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SHARED = Path(os.environ["CPUPERF_SHARED"]) if "CPUPERF_SHARED" in os.environ else None
SAMPLE, FINISHED_ROUND, FINISHED_INIT = 9, 68, 82

# A compiler and an interpreter, side by side until perf has enough: many processes, symbols and stacks.
COMPILERS = f"""
while :; do rustc -O --edition 2024 --crate-type lib --emit obj -o /dev/null {ROOT}/benches/workload.rs; done &
trap 'kill $!; exit' TERM
while :; do {sys.executable} -c 'import ast, inspect, argparse; [ast.dump(ast.parse(inspect.getsource(argparse))) for _ in range(9)]'; done
"""
# The interpreter alone, with hundreds of hot functions.
PYTHON = f"""exec {sys.executable} -c '
import argparse, ast, difflib, inspect, json, re
source = inspect.getsource(argparse)
while True:
    words = re.findall("[a-z]+", ast.dump(ast.parse(source)))
    json.loads(json.dumps(sorted(words))), compile(source, "", "exec"), difflib.SequenceMatcher(None, words[:1500], words[500:2000]).ratio()'"""
# One run of a small program, which is then stretched. Its folder is $0.
SMALL_PROGRAM = 'exec "$0/phases"'
# Forty processes that wake each other all the time.
MESSAGES = "while :; do perf bench sched messaging -g 1; done"
# What `perf sched record` records.
SCHEDULER_EVENTS = ",".join("sched:sched_" + name for name in ("switch", "waking", "wakeup_new", "stat_runtime", "process_fork", "migrate_task"))


class Missing(Exception):
    """An input cannot be made here."""


def shared(path: str) -> Path:
    if not SHARED:
        raise Missing("needs CPUPERF_SHARED")
    return SHARED / path


def recorded(*flags: str, up_to: float = 10, workload: str = COMPILERS):
    """A recording of the workload, which past `up_to` megabytes is stretched."""

    def make(path: Path, megabytes: float, _) -> None:
        subprocess.run(["cc", "-g", "-o", path.parent / "phases", ROOT / "docs/phases.c"], check=True)
        command = ["perf", "record", "-q", "--no-bpf-event", *([] if "-c" in flags else ["-F", "25000"]), f"--max-size={int(megabytes * 1e6)}B"]
        command += ["-m", "8"] if megabytes < 1 else []  # perf checks the size only when it empties a buffer.
        subprocess.run([*command, *flags, "-o", path, "--", "sh", "-c", workload, path.parent], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        if not path.exists():
            raise Missing("perf cannot record")

    def make_or_stretch(path: Path, megabytes: float, folder: "Folder") -> None:
        if megabytes <= up_to:
            return make(path, megabytes, folder)
        stretch(folder.get(path.name.rsplit("-", 1)[0], up_to), path, megabytes)

    return make_or_stretch


def stretch(seed: Path, path: Path, megabytes: float) -> None:
    subprocess.run([shared("tools/stretch"), seed, path, str(megabytes)], check=True, stdout=subprocess.DEVNULL)


def rewritten(change):
    """The plain recording, with `change(record, kind)` applied in place before it is stretched."""

    def make(path: Path, megabytes: float, folder: "Folder") -> None:
        data = bytearray(folder.get("plain", min(megabytes, 10)).read_bytes())
        at, size = struct.unpack_from("<2Q", data, 40)
        end, view = at + size, memoryview(data)
        random.seed(1)
        while at < end:
            kind, _, length = struct.unpack_from("<IHH", data, at)
            change(view[at : at + length], kind)
            at += length
        seed = path.with_suffix(".seed")
        seed.write_bytes(data)
        stretch(seed, path, megabytes)
        seed.unlink()

    return make


def on_256_cpus(record: memoryview, kind: int) -> None:
    if kind == SAMPLE:
        struct.pack_into("<I", record, 32, random.randrange(256))


def in_10000_threads(record: memoryview, kind: int) -> None:
    if kind == SAMPLE:
        struct.pack_into("<I", record, 20, 1_000_000 + random.randrange(10_000))
        struct.pack_into("<i", record, 32, -1)  # No CPU, so that the threads are the split.


def without_rounds(record: memoryview, kind: int) -> None:
    if kind == FINISHED_ROUND:
        struct.pack_into("<I", record, 0, FINISHED_INIT)


def compressed(path: Path, megabytes: float, folder: "Folder") -> None:
    subprocess.run(["zstd", "-q", folder.get("plain", megabytes), "-o", path], check=True)


def reference(name: str):
    """Another machine's recording of hardware counters."""
    return lambda path, megabytes, _: stretch(shared(f"corpus/perf/{name}.data"), path, megabytes)


def branch_stacks(path: Path, megabytes: float, _) -> None:
    stretch(shared("corpus/perf/" + ("x86-4.15-lbr-cycles.data" if megabytes > 3 else "simpleperf-x86-lbr.data")), path, megabytes)


def fuchsia(path: Path, megabytes: float, _) -> None:
    """Four buffers of TIME and PC records, each with its stop group."""
    random.seed(1)
    samples = int(megabytes * 1e6 / 4 / 32)
    addresses = [0x400000 + 4 * random.randrange(5000) for _ in range(4099)]
    with open(path, "wb") as out:
        for cpu in range(4):
            out.write(struct.pack("<HHIQQ", 0, 1, 0, 2_304_000_000, 24 + 32 * samples + 24))
            pack = struct.Struct("<IQHHQQ").pack
            out.writelines(pack(1, 10**12 + 9000 * n + n * n % 997, 5, 0x1001, 4096, addresses[n % 4099]) for n in range(samples))
            out.write(struct.pack("<IQHHQ", 1, 10**12 + 9000 * (samples + 1), 3, 0x1001, 77))
    Path(f"{path}.cpspec").write_text('{"events": [{"group_name": "fixed", "event_name": "instructions_retired", "rate": 10000}]}')


def stat_text(path: Path, megabytes: float, _) -> None:
    """What `perf stat -I 100 -A` prints on 64 CPUs."""
    random.seed(1)
    with open(path, "w") as out:
        interval = 0
        while out.tell() < megabytes * 1e6:
            interval += 1
            for event in "cycles", "instructions", "branches", "branch-misses":
                low = 10**5 if event == "branch-misses" else 10**8
                row = lambda cpu: f"{interval / 10:16.9f} CPU{cpu:<4} {random.randrange(low, 2 * low):18,}      {event:32}\n"
                out.writelines(map(row, range(64)))


def stat_with_metrics(path: Path, megabytes: float, _) -> None:
    """What `perf stat -I 100 -A -M TopdownL1,TopdownL2` prints on 64 CPUs, made from a report of one simulated task."""
    rows = [line.split(",")[1:] for line in (ROOT / "testdata/topdown/three-phases.csv").read_text().splitlines()]
    reports = [rows[at : at + len(rows) // 30] for at in range(0, len(rows), len(rows) // 30)]
    random.seed(1)
    with open(path, "w") as out:
        interval = 0
        while out.tell() < megabytes * 1e6:
            interval += 1
            events = []  # Each event's row, with those of its further metrics.
            for row in reports[interval % 30]:
                if row[0]:
                    events.append([])
                events[-1].append(row)
            for event in events:
                for cpu in range(64):
                    for count, _, name, *_, value, title in event:
                        count = f"{int(count) + random.randrange(10**5):,}" if count else ""
                        metric = f" # {value:>8} {title}" if title else ""
                        out.write(f"{interval / 10:16.9f} CPU{cpu:<4} {count:>18}      {name:32}{metric}\n")


def small_reports(path: Path, _, __) -> None:
    path.mkdir()
    report = subprocess.run(["perf", "stat", "-e", "task-clock,page-faults", "true"], capture_output=True).stderr
    for number in range(1000):
        (path / f"{number}.txt").write_bytes(report)


MAKERS = {
    "plain": recorded("-e", "cpu-clock", "--sample-cpu", up_to=100),
    "group": recorded("-a", "-e", "{cpu-clock,page-faults,context-switches}:S", up_to=100),
    "stacks": recorded("-e", "cpu-clock", "-g", up_to=100),
    "dumps": recorded("-e", "cpu-clock", "-c", "500000", "--call-graph", "dwarf", up_to=100),
    "python-plain": recorded("-e", "cpu-clock", workload=PYTHON),
    "python-group": recorded("-e", "{cpu-clock,page-faults,context-switches}:S", workload=PYTHON),
    "python-stacks": recorded("-e", "cpu-clock", "-g", workload=PYTHON),
    "python-dumps": recorded("-e", "cpu-clock", "-c", "250000", "--call-graph", "dwarf", up_to=100, workload=PYTHON),
    "small-plain": recorded("-e", "cpu-clock", "--sample-cpu", workload=SMALL_PROGRAM),
    "small-group": recorded("-e", "{cpu-clock,page-faults,context-switches}:S", workload=SMALL_PROGRAM),
    "small-stacks": recorded("-e", "cpu-clock", "-g", workload=SMALL_PROGRAM),
    "pmu-plain": reference("i686-3.4-six-events"),
    "pmu-group": reference("qemu-arm64-group-read-multiplexed"),
    "pmu-stacks": reference("simpleperf-arm64-callchain"),
    "addresses": recorded("-e", "page-faults", "-c", "1", "-d", workload=SMALL_PROGRAM),
    "switches": recorded("-a", "-c", "1", "-g", "-e", "sched:sched_switch,sched:sched_waking", up_to=100, workload=MESSAGES),
    "sched-record": recorded("-a", "-R", "-c", "1", "-e", SCHEDULER_EVENTS, up_to=100, workload=MESSAGES),
    "branches": branch_stacks,
    "cpus": rewritten(on_256_cpus),
    "threads": rewritten(in_10000_threads),
    "unordered": rewritten(without_rounds),
    "zstd": compressed,
    "fuchsia": fuchsia,
    "stat": stat_text,
    "stat-metrics": stat_with_metrics,
    "reports": small_reports,
}


class Folder:
    def __init__(self, path: Path):
        self.path = path
        path.mkdir(parents=True, exist_ok=True)

    def get(self, name: str, megabytes: float) -> Path:
        path = self.path / f"{name}-{megabytes:g}"
        if not path.exists():
            try:
                MAKERS[name](path, megabytes, self)
            except BaseException:
                shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
                raise
        return path
