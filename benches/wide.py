"""The incident in other shapes, through the command line and the library, to find what is out of proportion."""

import json
import os
from collections.abc import Callable

import encode
from ledger import SERVERS, Ledger
from payments import ADMIN, Payments, shaped, the_incident
from timing import Contender, compare, expect
from world import BROKERS, KIT, KREPLAY, STACK, WORK, Tables, job, run, serve

RECORDS = 1_800_000


def replay(row: str, ledger: Ledger, *changes: Tables, exit_code: int = 0) -> None:
    path = job(ledger.payments.topic, ledger.job(), *changes)
    commands = {"kreplay": run(path), "library": [KIT, "library", path]}
    compare(row, [Contender(name, [command], ledger.check_report, exit_code) for name, command in commands.items()], ledger.fill)


def shape(name: str, *flags: object, records: int = RECORDS, partitions: int = 48) -> Callable[[], None]:
    return lambda: replay(name, Ledger(shaped(name, records, *flags, partitions=partitions)))


def plain(engine: str = "PostgreSQL") -> Ledger:
    return Ledger(shaped("plain", RECORDS), engine)


def large_values() -> Payments:
    return shaped("values_of_100_kb", 18_000, "--bytes", 100_000)


def growth() -> None:
    """RLIMIT_DATA counts all that the process maps for writing, so it is a harder cap than one on resident memory."""
    def capped(name: str, ledger: Ledger) -> Contender:
        command = ["prlimit", f"--data={512 << 20}", *run(job(ledger.payments.topic, ledger.job()))]
        return Contender(f"kreplay, {name}", [command], ledger.check_report, prepare=ledger.fill)

    compare("growth, capped at 512 MB", [capped("1.8 million", plain()), capped("18 million", Ledger(shaped("huge", 10 * RECORDS)))])


def large_ledger() -> None:
    contenders = []
    for name, others in ("ledger_1x", 0), ("ledger_10x", 9 * RECORDS):
        ledger = Ledger(shaped(name, RECORDS, "--uuids", "--booked", 100, "--others", others))
        ledger.fill()
        path = job(name, ledger.job(), {"idempotency": {"url": ledger.url(f"{name}_1")}})
        contenders.append(Contender(f"kreplay, {name}", [[KREPLAY, "reconcile", "--json", path]], lambda report: expect(json.loads(report)["keys"]["present"], RECORDS)))
    compare("reconcile, random keys", contenders)


def far_database(engine: str) -> None:
    ledger = plain(engine)
    address = ledger.url().split("@")[1].split("/")[0]
    replay(f"{engine} 20 ms away", ledger, {"idempotency": {"url": ledger.url().replace(address, serve("proxy", 20, address))}})


def encoded(form: str) -> None:
    ledger = Ledger(the_incident())
    if form not in ADMIN.list_topics().topics:
        encode.copy(form, STACK)
    replay(form, ledger, {"source": {"topic": form, "format": form, "schema": f"{STACK}/payment.{form}"}})


def command() -> None:
    payments = the_incident(topic="small", records=300_000)
    program = f"""{{ print >"{WORK}/lines"; sub(/,"topic".*/, ",\\"status\\":\\"ok\\"}}"); print }}"""
    answer = ["mawk", "-W", "interactive", program]
    path = job(payments.topic, {"idempotency": {"key": {"id": "value.trade_no"}}, "sink": {"type": "command", "run": answer}})
    compare("300,000 lines to a command", [Contender("kreplay", [run(path)], lambda _: expect(len(set((WORK / "lines").read_text().splitlines())), payments.count))])


def periods() -> None:
    ledger = Ledger(shaped("periods", RECORDS, "--hours", 1_000, "--booked", 0))
    schedule = {"schedule": {"every": "hour", "since": "2023-05-12 14:00", "until": "2023-06-23 06:00"},
                "window": {"from": None, "to": None, "timezone": "Asia/Shanghai", "lateness": "10m"}}
    backfill = [KREPLAY, "backfill", job("periods", ledger.job(), schedule), "--yes", "--state", ledger.url()]
    compare("1,000 periods", [Contender("kreplay", [backfill], ledger.check)], ledger.fill)


TLS = {"brokers": os.environ["KREPLAY_TEST_KAFKA_TLS"],
       "properties": {"security.protocol": "SSL", "ssl.ca.location": f"{os.environ['KREPLAY_TEST_CERTIFICATES']}/ca.pem"}}
ROWS: dict[str, Callable[[], None]] = {f"wide-{name}": row for name, row in {
    "plain": lambda: replay("plain", plain()),
    "ten": shape("ten_records", records=10),
    "one-partition": shape("one_partition", partitions=1),
    "many-partitions": shape("thousand_partitions", partitions=1_000),
    "small-values": shape("values_of_100_bytes", "--bytes", 100),
    "large-values": lambda: replay("values of 100 KB", Ledger(large_values())),
    "batches-of-one": shape("batches_of_one", "--batch", 1),
    "uuids": shape("random_keys", "--uuids"),
    "composite": lambda: replay("composite keys", Ledger(plain().payments, key=("account", "trade_no"))),
    "nothing-missing": shape("nothing_missing", "--booked", 100),
    "all-missing": shape("all_missing", "--booked", 0),
    "repeats": shape("half_repeats", "--copies", 2),
    "bad": lambda: replay("one in 100 is bad", Ledger(shaped("bad", RECORDS, "--bad-every", 100)), {"errors": {"max_failed": RECORDS}}, exit_code=3),
    "sqlite": lambda: replay("SQLite", plain("SQLite")),
    "mariadb-uuids": lambda: replay("random keys, MariaDB", Ledger(shaped("random_keys", RECORDS, "--uuids"), "MariaDB")),
    **{f"far-{engine.lower()}": lambda engine=engine: far_database(engine) for engine in SERVERS},
    "far-broker": lambda: replay("broker 20 ms away", plain(), {"source": {"brokers": serve("proxy", 20, BROKERS)}}),
    "far-large-values": lambda: replay("the same, 100 KB values", Ledger(large_values()), {"source": {"brokers": serve("proxy", 20, BROKERS)}}),
    "filter": lambda: replay("CEL filter", plain(), {"source": {"filter": "value.status == 'SUCCESS' && value.account >= 0"}}),
    "tls": lambda: replay("TLS", plain(), {"source": TLS}),
    "avro": lambda: encoded("avro"), "protobuf": lambda: encoded("protobuf"),
    "command": command, "periods": periods,
}.items()} | {"large-ledger": large_ledger, "large-window": growth}
