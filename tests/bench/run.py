#!/usr/bin/env python3
"""Measures Headroom beside other servers, on loopback. docs/performance.md gives the method."""

import argparse
import contextlib
import datetime
import itertools
import os
import platform
import re
import resource
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from http.client import HTTPException
from pathlib import Path

import report
import servers
from report import Result
from servers import RECIPES, BenchError, Server, Setup
from works import WORKS, Stage, Work

PROJECT = Path(__file__).resolve().parents[2]
PEERS = [name for name in RECIPES if name != "headroom"]
VERSION_FLAGS = {"nginx": "-v", "h2o": "--version", "lighttpd": "-v", "haproxy": "-v", "caddy": "version"}


def parse_arguments() -> argparse.Namespace:
    listing = "\n".join(f"  {work.name:15}{work.title}" for work in WORKS)
    parser = argparse.ArgumentParser(
        prog="./dev bench",
        description=__doc__,
        epilog=f"workloads:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("works", nargs="*", metavar="WORK", help="all by default; 'restart' also chooses 'restart-100'")
    parser.add_argument("--peers", default=",".join(PEERS), help="default: %(default)s; '' for none")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each server (default: %(default)s)")
    parser.add_argument("--seconds", type=int, default=1, help="length of a run (default: %(default)s)")
    parser.add_argument("--quick", action="store_true", help="one round, and only nginx, h2o and lighttpd as peers")
    parser.add_argument("--details", action="store_true", help="print every figure, not only each work's main one")
    parser.add_argument("--write", action="store_true", help="put the tables and a chart in docs/performance.md")
    parser.add_argument("--programs", type=Path, default=PROJECT / "build/release/bin", help="where the binaries are")
    options = parser.parse_args()

    peers = [name for name in options.peers.split(",") if name]
    if options.quick:
        options.rounds, peers = 1, [name for name in peers if name not in ("haproxy", "caddy")]
    for name in peers:
        if name not in PEERS:
            parser.error(f"there is no peer called {name}; choose from {', '.join(PEERS)}")
    for tool in ("wrk", "h2load", *(name for name in peers if name != "floor")):
        if not shutil.which(tool):
            parser.error(f"{tool} is not installed")
    for name in options.works:
        if not any(is_called(work, name) for work in WORKS):
            parser.error(f"there is no workload called {name}; --help lists them")
    if min(options.rounds, options.seconds) < 1:
        parser.error("--rounds and --seconds must be at least 1")
    options.servers = ["headroom", *peers]
    options.works = [work for work in WORKS if any(is_called(work, name) for name in options.works)] or WORKS
    return options


def is_called(work: Work, name: str) -> bool:
    """A name that is no workload's own chooses all that begin with it."""
    return work.name == name or (work.name.startswith(f"{name}-") and all(other.name != name for other in WORKS))


class Bench:
    def __init__(self, options: argparse.Namespace, stage: Stage, server_cpu: int) -> None:
        self.options, self.stage, self.server_cpu = options, stage, server_cpu
        self.serials = itertools.count()

    @contextlib.contextmanager
    def start(self, name: str, setup: Setup) -> Iterator[Server]:
        folder = self.stage.folder / f"{name}-{next(self.serials)}"
        with servers.running(RECIPES[name], setup, folder, self.server_cpu) as server:
            yield server
        shutil.rmtree(folder, ignore_errors=True)

    def run(self, work: Work) -> Result:
        setup, measure = work.prepare(self.stage)
        names = [name for name in work.servers if name in self.options.servers]
        result = Result(work)
        started: dict[str, Server] = {}
        with contextlib.ExitStack() as stack:
            for turn in range(self.options.rounds):
                # Each round begins with another server, so that none always follows the same one.
                for name in names[turn % len(names):] + names[: turn % len(names)]:
                    if name in result.failures:
                        continue
                    try:
                        if name not in started:
                            started[name] = stack.enter_context(self.start(name, setup))
                            measure.check(started[name])
                        sample = measure.sample(started[name], self.options.seconds)
                        result.samples.setdefault(name, []).append(sample)
                    except (BenchError, OSError, HTTPException, subprocess.SubprocessError) as error:
                        result.failures[name] = str(error)
                        result.samples.pop(name, None)
                    if work.needs_fresh_server:
                        stack.close()
                        started.clear()
        return result


def conditions(options: argparse.Namespace) -> str:
    def version(peer: str) -> str:
        text = subprocess.run([peer, VERSION_FLAGS[peer]], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        return f"{report.NAMES.get(peer, peer)} {re.search(r'[0-9]+[.][0-9.]*[0-9]', text.stdout)[0]}"

    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"Measured on {datetime.date.today()} on {model[1] if model else platform.machine()} ({os.cpu_count()} CPUs, "
        f"Linux {platform.release().split('-')[0]}): {options.rounds} × {options.seconds} s for each server, "
        f"beside {', '.join(version(peer) for peer in options.servers if peer in VERSION_FLAGS) or 'no peer'}."
    )


def main() -> int:
    os.environ["PATH"] += ":/usr/sbin"
    options = parse_arguments()
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(resource.getrlimit(resource.RLIMIT_NOFILE)[1], 65536),) * 2)
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        print("There is one CPU, so the clients will disturb the servers.", file=sys.stderr)
    os.sched_setaffinity(0, {cpus[0]})  # The clients inherit this.
    os.umask(0o022)

    results = []
    with tempfile.TemporaryDirectory(prefix="headroom-bench-") as name:
        folder = Path(name)
        folder.chmod(0o755)
        stage = Stage(folder, options.programs.resolve())
        upstream_cpu = cpus[(len(cpus) - 1) // 2]
        with servers.running(servers.upstream, stage.plain, folder / "upstream", upstream_cpu) as upstream:
            stage.upstream_port = upstream.place.port
            bench = Bench(options, stage, cpus[-1])
            for index, work in enumerate(options.works, 1):
                print(f"[{index}/{len(options.works)}] {work.title}", file=sys.stderr)
                results.append(bench.run(work))
                for server, reason in results[-1].failures.items():
                    print(f"  {server} failed: {reason}", file=sys.stderr)

    print(f"\n{conditions(options)}")
    print("µs is the server's CPU time a request. Ratio is the best peer (bold) ÷ Headroom.\n")
    print(report.summary(results, options.servers))
    if options.details:
        print(report.details(results))
    if options.write:
        report.write_page(PROJECT / "docs/performance.md", results, options.servers, conditions(options))
    return 1 if any(result.failures for result in results) else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BenchError as failure:
        sys.exit(f"./dev bench: {failure}")
