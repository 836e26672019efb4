"""kreplay held back: by a rate, by a guard, or by a slow service."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.request import urlopen

from ledger import SERVERS, Ledger, execute
from payments import Payments, shaped, the_incident
from timing import Contender, compare, expect
from world import WORK, Tables, job, run, serve, start


@contextmanager
def delivering(limit: Tables) -> Iterator[tuple[int, str]]:
    """Gives the process and the database of a backfill, 6 s into its delivery. The database stamps each row's arrival."""
    ledger = Ledger(the_incident(0))
    ledger.fill()
    execute(ledger.url(), "ALTER TABLE ledger ADD arrived timestamptz DEFAULT clock_timestamp()")
    process = start(*run(job("pay-notify", ledger.job(), {"limit": limit}), "--fresh", "--state", f"sqlite://{WORK}/stopped.db"), stderr=subprocess.PIPE)
    expect(any("to deliver" in line for line in process.stderr or []), True)
    time.sleep(6)
    yield process.pid, ledger.url()
    process.send_signal(signal.SIGINT)
    process.communicate()
    expect(process.returncode, 4)


def processor_seconds(pid: int) -> float:
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK")


def pace() -> None:
    for rate in 10, 800, 20_000:
        with delivering({"rate": rate}) as (pid, url):
            before = processor_seconds(pid)
            time.sleep(56)
            share = (processor_seconds(pid) - before) / 56
        [(minute, busiest)] = execute(url, """SELECT count(*) FILTER (WHERE since < '60 s'), max(n) FROM (SELECT arrived - min(arrived) OVER () since,
                                              count(*) OVER (ORDER BY arrived RANGE '0.999999 s' PRECEDING) n FROM ledger) arrivals""")
        print(f"pace at {rate}: {minute / 60 / rate:.1%} of the rate over a minute, {busiest} in the busiest second, {share:.1%} of a core", flush=True)


def guard() -> None:
    """pgbench is the live load, for 10 s."""
    with delivering({"rate": 5_000, "guard": [{"type": "db_load", "max": 8}]}) as (_, url):
        subprocess.run(["pgbench", "--initialize", url], capture_output=True, check=True)
        began = time.time()
        subprocess.run(["pgbench", "--client", "32", "--time", "10", url], capture_output=True, check=True)
        time.sleep(16)
    rates = execute(url, f"""SELECT count(arrived) / 5 FROM generate_series(-1, 4) step
                             LEFT JOIN ledger ON floor((extract(epoch FROM arrived) - {began}) / 5) = step GROUP BY step ORDER BY step""")
    print("guard, records a second in steps of 5 s, from 5 s before the load:", *(rate for rate, in rates), flush=True)


def gentle_incident() -> None:
    ledger = Ledger(the_incident())
    ours = run(job("pay-notify", ledger.job(), {"limit": {"rate": 800}}))
    compare("incident at 800 a second", [Contender("kreplay", [ours], ledger.check_report)], ledger.fill, repeat=1)


def slow_service(row: str, payments: Payments, concurrency: int, *crews: int) -> None:
    """A process's ideal is `concurrency` requests in 20 ms. A crew of one runs without --workers."""
    url, server = f"http://{serve('service', 20)}/", SERVERS["PostgreSQL"]
    path = job(payments.topic, {"idempotency": {"key": {"id": "value.trade_no"}}, "sink": {"type": "http", "url": url}, "limit": {"concurrency": concurrency}})

    def contender(size: int) -> Contender:
        def check(_: str) -> None:
            requests, seconds = urlopen(url).read().split()
            expect(int(requests), payments.count)
            print(f"  {size} x {concurrency} in flight: {int(requests) / float(seconds):,.0f} a second from the first request to the last", flush=True)

        command = run(path, "--state", f"{server.rsplit('/', 1)[0]}/bench", *["--workers", size] * (size > 1))
        return Contender(f"kreplay x {size}", [["bash", "-c", f'seq {size} | xargs -P {size} -I NUMBER "$@"', "-", *command]], check)

    compare(row, [contender(size) for size in crews], lambda: execute(server, "DROP DATABASE IF EXISTS bench", "CREATE DATABASE bench"))


ROWS: dict[str, Callable[[], None]] = {
    "pace": pace, "guard": guard, "gentle-incident": gentle_incident,
    "slow-service": lambda: slow_service("1,000 keys, 20 ms each", shaped("thousand_keys", 48_000, "--keys", 1_000), 64, 1),
    "workers": lambda: slow_service("workers, 20 ms each", shaped("own_keys", 48_000), 16, 4, 1),
}
