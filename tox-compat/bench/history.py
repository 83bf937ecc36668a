"""Reports from a history of a million nodes."""

import json
import sqlite3
import time
from contextlib import closing

from bench.figures import Measure
from bench.run import Run, since
from harness.lab import output, until
from harness.launchers import Program

NODES = 1_000_000
SECONDS_APART = 2.5
TABLE = f"A history of {NODES:,} nodes and as many requests"

# Over 29 days: 20 tenants, 500 projects, 5,000 jobs, 50 labels and 10 pools. One in 100 fails.
FILL = f"""
CREATE TEMP VIEW jobs AS
    WITH RECURSIVE counter (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM counter LIMIT {NODES})
    SELECT n, printf('%010d', n) AS id, printf('200-%010d', n) AS request,
        strftime('%s') - 3600 - ({NODES} - n) * {SECONDS_APART} AS t,
        'tenant-' || (n % 20) AS tenant, 'example.org/group/project-' || (n % 500) AS project,
        'tox-py312-suite-' || (n % 5000) AS job, 'ubuntu-noble-' || (n % 50) AS label,
        'pool-' || (n % 10) AS pool,
        printf('%08x%024x', (n / 15 * 2654435761) % 4294967296, n / 15) AS event
    FROM counter;
INSERT INTO requests (site, id, created, seen, labels, tenant, job, event, provider, pool,
        accepted, ended, outcome)
    SELECT 1, request, t + 0.1, t + 60.1, json_array(label), tenant, job, event, 'cloud', pool,
        t + 1.1, t + 60.1, iif(n % 100, 'fulfilled', 'failed') FROM jobs;
INSERT INTO nodes (site, id, created, seen, label, provider, pool, cores, ram, request, requested,
        served, tenant, job, event, was_spare, project, ready, started, finished, deleting, ended,
        cores_samples, cores_sum, cores_peak, ram_samples, ram_sum, ram_peak, external_id,
        delete_reason)
    SELECT 1, id, t + 1.1, t + 910.1, label, 'cloud', pool, 8, 8192, request, t + 0.1,
        t + n % 60 + 0.2, tenant, job, event, n % 3 = 0, project, t + 59.1, t + 61.1, t + 900.1,
        t + 901.1, t + 910.1, 56, 100.5, n % 80 / 10.0, 56, 123456.5, n % 8000 + 0.5,
        '00000000-0000-4000-8000-00' || id, 'it has been used' FROM jobs;
"""


def reports(run: Run) -> None:
    with run.site() as site:
        path = site.dir / "history"
        site.configure(history={"path": str(path)})
        with site.launcher(Program.SLIPWAY) as launcher:
            until("the file", lambda: "Recording the history" in launcher.log.read_text())
        with closing(sqlite3.connect(path)) as database:
            database.executescript(FILL)
        size = Measure("The file's size", "MiB", table=TABLE)
        run.record(size, Program.SLIPWAY, [path.stat().st_size / 2**20])
        groupings = [f"usage --by {by}" for by in ("tenant", "project", "job", "label", "pool")]
        for command in *groupings, "explain --node 424242", "explain --job tox-py312-suite-7":
            measure = Measure(f"`{command}`", "ms", table=TABLE, at_most=2000)
            for _ in range(run.repeats):
                start = time.perf_counter()
                answer = output(Program.SLIPWAY.cli, "-c", site.config, *command.split(), "--json")
                run.record(measure, Program.SLIPWAY, [since(start)])
            if (
                command in groupings
                and sum(it["nodes"] for it in json.loads(answer)["rows"]) != NODES
            ):
                raise RuntimeError(f"{command} has missed nodes")
        path.unlink()
