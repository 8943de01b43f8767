#!/usr/bin/env python3
"""Measures the reducer: on the findings of every injected fault, and next to llvm-reduce on real functions."""

import argparse
import json
import re
import shlex
import statistics
import subprocess
import tempfile
from pathlib import Path

# Counts its runs in a file, and exits with 0 if llc's greedy allocator makes a spill slot.
STILL_SPILLS = """#!/bin/sh
echo >> {counter}
llc-22 -O2 -start-before=greedy -stop-after=virtregrewriter -x mir "$1" -o - 2> /dev/null | grep -q spill-slot
"""


def output_of(*command: object) -> str:
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    if done.returncode not in (0, 1, 3):
        raise SystemExit(f"{command[0]}: {done.stderr[:1000]}")
    return done.stdout


def injected(args: argparse.Namespace, scratch: Path) -> None:
    usage = output_of(args.binary, "fuzz", "--help")
    faults = re.findall(r"(?m)^ +- ([a-z-]+):", usage.split("--inject")[1].split("\n      --")[0])
    sizes: list[int] = []
    seconds: list[float] = []
    for fault in faults:
        options = f"--inject {fault} --cases {args.cases} --seed 1 --jobs 1 --json".split()
        findings = json.loads(output_of(args.binary, "fuzz", *options, "--out", scratch))["findings"]
        results = [finding["reduced"][0] for finding in findings]
        print(f"{fault:28}", *(f"{it['from']}>{it['to']} ({it['seconds']:.2f} s)" for it in results), flush=True)
        sizes += [result["to"] for result in results]
        seconds += [result["seconds"] for result in results]
    print(
        f"{len(sizes)} findings: median {statistics.median(sizes)} instructions, "
        f"{sum(size <= 25 for size in sizes) / len(sizes):.1%} at most 25; "
        f"median {statistics.median(seconds):.2f} s, {sum(each < 1 for each in seconds) / len(sizes):.1%} under 1 s, "
        f"longest {max(seconds):.2f} s"
    )


def instructions(mir: Path) -> int:
    body = mir.read_text().split("\nbody:")[1]
    return len(re.findall(r"(?m)^    (?!successors:|liveins:)\S", body))


def side_by_side(args: argparse.Namespace, scratch: Path) -> None:
    test, counter, module, original, result = (scratch / name for name in ("test", "runs", "f.ll", "in.mir", "out.mir"))
    test.write_text(STILL_SPILLS.format(counter=shlex.quote(str(counter))))
    test.chmod(0o755)
    reducers: dict[str, list[object]] = {
        "spillcheck": [args.binary, "reduce", original, "--test", shlex.quote(str(test)), "--jobs", 1, "-o", result],
        "llvm-reduce": ["llvm-reduce-22", "-x=mir", f"--test={test}", original, "-o", result],
    }
    for case in args.functions:
        source, function = case.rsplit(":", 1)
        output_of("llvm-extract-22", f"--func={function}", "-S", source, "-o", module)
        output_of("llc-22", "-O2", "-stop-before=greedy", module, "-o", original)
        print(f"{function}: {instructions(original)} instructions", flush=True)
        for name in args.reducers.split(","):
            counter.write_text("")
            result.unlink(missing_ok=True)
            output_of(*reducers[name])
            run = subprocess.run([args.binary, "run", result], capture_output=True, text=True)
            outcome = (run.stdout or run.stderr).strip().split("\n")[0]
            print(f"  {name:12}{len(counter.read_text()):6} runs{instructions(result):6} instructions  {outcome}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", default="target/release/spillcheck")
    commands = parser.add_subparsers(required=True)
    faults = commands.add_parser("injected")
    faults.add_argument("--cases", type=int, default=300)
    faults.set_defaults(action=injected)
    real = commands.add_parser("side-by-side")
    real.add_argument("functions", nargs="+", metavar="FILE.ll:FUNCTION")
    real.add_argument("--reducers", default="spillcheck,llvm-reduce")
    real.set_defaults(action=side_by_side)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        args.action(args, Path(scratch))


if __name__ == "__main__":
    main()
