"""kreplay at full speed, against the peers and the floors."""

import functools
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import orjson
from ledger import SERVERS, Ledger, execute
from payments import Payments, new_topic, read_whole, the_incident
from timing import Command, Contender, compare, expect
from world import BROKERS, KIT, KREPLAY, PEERS, WORK, job, kafka_tool, run, start_nginx

KEYED = {"idempotency": {"key": {"id": "key"}}}


def database_peers(ledger: Ledger, *modes: str) -> list[Contender]:
    def check(audit: str) -> None:
        ledger.check()
        expect(re.findall(r"\d+", audit)[:3], [str(ledger.payments.count)] * 2 + ["0"])

    def peer(name: str, program: Command, *target: str) -> Contender:
        return Contender(name, [[*program, mode, BROKERS, ledger.payments.topic, *target] for mode in modes], check)

    jdbc = f"jdbc:postgresql://{ledger.url().split('@')[1]}?user=postgres&reWriteBatchedInserts=true"
    peers = [peer("script", [sys.executable, PEERS / "script.py"], ledger.url()), peer("kcat+psql", ["bash", PEERS / "pipe.sh"], ledger.url()),
             peer("Spark", [sys.executable, PEERS / "spark.py"], jdbc, os.environ["SPARK_JARS"])]
    return peers if ledger.engine == "PostgreSQL" else peers[:1]


def bare_read(payments: Payments) -> Contender:
    return Contender("floor: read", [[KIT, "floor", BROKERS, payments.topic]], lambda count: expect(int(count), payments.count))


def bare_load(ledger: Ledger) -> Contender:
    """The sorted rows from files, each table on a connection of its own, with no Kafka and no check."""
    rows = [line.split() for line in ledger.payments.file("unbooked").read_text().splitlines()]
    for table, width in ("ledger", 3), ("pay_idempotency", 1):
        if ledger.engine == "PostgreSQL":
            script = f"COPY {table} FROM STDIN;\n" + "".join("\t".join(row[:width]) + "\n" for row in rows)
        else:
            tuples = [f"({', '.join([repr(row[0]), *row[1:width]])})" for row in rows]
            script = "".join(f"INSERT INTO {table} VALUES {','.join(tuples[at:at + 5_000])};\n" for at in range(0, len(rows), 5_000))
        (WORK / table).write_text(script)
    port = ledger.url().split(":")[-1].split("/")[0]
    client = f"psql -q {ledger.url()}" if ledger.engine == "PostgreSQL" else f"mariadb --no-defaults -h 127.0.0.1 -P {port} -u root bench"
    return Contender("floor: load", [["bash", "-c", f"{client} <{WORK}/ledger & {client} <{WORK}/pay_idempotency; wait"]], ledger.check)


def replay(row: str, booked: int, engine: str) -> None:
    ledger = Ledger(the_incident(booked), engine)
    ours = Contender("kreplay", [run(job("pay-notify", ledger.job()))], ledger.check_report)
    compare(f"{row}, {engine}", [ours, *database_peers(ledger, "replay", "audit"), bare_load(ledger)], ledger.fill)


def reconcile(engine: str) -> None:
    ledger = Ledger(the_incident(100), engine)
    ledger.fill()
    ours = Contender("kreplay", [[KREPLAY, "reconcile", "--json", job("pay-notify", ledger.job())]], ledger.check_report)
    compare(f"reconcile, {engine}", [ours, *database_peers(ledger, "audit"), bare_read(ledger.payments)])


def check_values(payments: Payments, values: Iterable[bytes | str]) -> None:
    parsed = [(payment["trade_no"], round(payment["amount"] * 100)) for payment in map(orjson.loads, values)]
    rows, cents, _ = payments.totals("booked", "unbooked")
    expect((len(parsed), len(dict(parsed)), sum(cents for _, cents in parsed)), (rows, rows, cents))


def to_file(row: str, topic: str, form: str) -> None:
    """kreplay syncs its file to disk; kcat does not."""
    payments = the_incident(topic=topic)

    def check(path: Path, field: str, _: str) -> None:
        with path.open("rb") as lines:
            check_values(payments, lines if form == "value" else (orjson.loads(line)[field] for line in lines))
        path.unlink()

    ours = run(job(topic, {"sink": {"type": "file", "path": "out", "format": form}}))
    kcat = ["bash", PEERS / "pipe.sh", "dump" if form == "value" else form, BROKERS, topic]
    check_ours = functools.partial(check, WORK / "out", "value")
    bare_write = [Contender("floor: write and sync", [[KIT, "floor", BROKERS, topic, "--file", WORK / "out"]], check_ours)] * (form == "value")
    compare(row, [Contender("kreplay", [ours], check_ours),
                  Contender("kcat", [kcat], functools.partial(check, WORK / "stdout", "payload")), bare_read(payments), *bare_write])


def to_topic() -> None:
    payments = the_incident()

    def check(_: str) -> None:
        check_values(payments, (record.value() for records in read_whole("copy") for record in records))

    compare("topic to topic", [Contender("kreplay", [run(job("pay-notify", KEYED, {"sink": {"type": "kafka", "topic": "copy"}}))], check),
                               Contender("kcat", [["bash", PEERS / "pipe.sh", "copy", BROKERS, "pay-notify", "copy"]], check),
                               Contender("floor: copy", [[KIT, "floor", BROKERS, "pay-notify", "copy"]], check)], lambda: new_topic("copy"))


def to_http() -> None:
    payments, (url, log) = the_incident(topic="small", records=300_000), start_nginx()

    def check(_: str) -> None:
        time.sleep(0.5)
        keys = log.read_text().split()
        expect((len(keys), len(set(keys))), (payments.count, payments.count))

    def wrk_seconds(report: str) -> float:
        time.sleep(0.5)
        return payments.count / float(report.split("Requests/sec:")[1].split()[0])

    ours = job("small", KEYED, {"sink": {"type": "http", "url": url}, "limit": {"concurrency": 64}})
    compare("300,000 HTTP requests", [Contender("kreplay", [run(ours)], check),
                                      Contender("script", [[sys.executable, PEERS / "script.py", "http", BROKERS, "small", url, 64]], check),
                                      Contender("floor: wrk", [["wrk", "-t", 1, "-c", 64, "-d", 3, url]], wrk_seconds)], lambda: os.truncate(log, 0))


def plan() -> None:
    ledger = Ledger(the_incident())
    ledger.fill()
    tool, target = kafka_tool("consumer.group.ConsumerGroupCommand"), ["--group", "bench", "--topic", "pay-notify", "--to-datetime", "2023-05-12T14:00:00.000+08:00"]
    export = subprocess.check_output([*tool, "--reset-offsets", *target, "--execute", "--export"], text=True, stderr=subprocess.DEVNULL)
    starts = sorted(int(offset) for offset in re.findall(r",(\d+)$", export, re.MULTILINE))

    def check_export(csv: str) -> None:
        expect(sorted(csv.split()), sorted(export.split()))

    def check_plan(report: str) -> None:
        expect(sorted(partition["start"] for partition in json.loads(report)["partitions"]), starts)

    dry_run = [*target, "--dry-run", "--export"]
    compare("plan --quick", [Contender("kreplay", [[KREPLAY, "plan", "--quick", "--json", job("pay-notify", ledger.job())]], check_plan),
                             Contender("kafka-consumer-groups", [[*tool, "--reset-offsets", *dry_run]], check_export),
                             Contender("kreplay offsets reset", [[KREPLAY, "offsets", "reset", "--bootstrap-server", BROKERS, *dry_run]], check_export)])


def statements() -> None:
    """The loop has its rows at hand, and reads no topic."""
    ledger = Ledger(the_incident(0, "tiny", 50_000))
    update = "UPDATE account SET balance = balance + :amount WHERE id = :account"
    insert = "INSERT INTO ledger VALUES (:trade_no, :account, :amount)"
    sink = {"table": None, "columns": None, "params": ledger.job()["sink"]["columns"], "statements": [{"sql": insert}, {"sql": update}]}
    tables = {"sink": sink, "reconcile": {"table": "ledger", "compare": {"amount": "value.amount"}}}
    for engine in SERVERS:
        ledger = Ledger(ledger.payments, engine)

        def prepare(ledger: Ledger = ledger) -> None:
            ledger.fill()
            execute(ledger.url(), "CREATE TABLE account (id BIGINT PRIMARY KEY, balance DECIMAL(18,2) NOT NULL)",
                    "INSERT INTO account VALUES " + ",".join(f"({number},0)" for number in range(100_003)))

        def check(_: str, ledger: Ledger = ledger) -> None:
            ledger.check()
            expect(execute(ledger.url(), "SELECT sum(balance) * 100, sum(balance * (id % 1000)) * 100 FROM account"), [ledger.payments.totals("unbooked")[1:]])

        loop = [sys.executable, Path(__file__).with_name("loop.py"), ledger.url(), ledger.payments.file("unbooked")]
        compare(f"50,000 x statements, {engine}", [Contender("kreplay", [run(job("tiny", ledger.job(), tables))], check), Contender("loop", [loop], check)], prepare)


ROWS: dict[str, Callable[[], None]] = {
    **{f"{row}-{engine.lower()}": functools.partial(replay, row, booked, engine) for row, booked in (("incident", 70), ("backfill", 0)) for engine in SERVERS},
    **{f"reconcile-{engine.lower()}": functools.partial(reconcile, engine) for engine in SERVERS},
    "file-values": functools.partial(to_file, "values to a file", "pay-notify", "value"),
    "file-trickle": functools.partial(to_file, "the same, trickled", "trickle", "value"),
    "file-envelopes": functools.partial(to_file, "envelopes to a file", "pay-notify", "envelope"),
    "topic": to_topic, "http": to_http, "plan": plan, "statements": statements,
}
