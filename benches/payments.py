"""Topics of payments, and the rows that they must lead to. Both are made once for a stack."""

import functools
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import incident
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from world import BROKERS, KIT, STACK

ADMIN = AdminClient({"bootstrap.servers": BROKERS})


@functools.cache
def add_up(file: Path) -> tuple[int, int, int]:
    rows = cents = checksum = 0
    with file.open() as lines:
        for _, account, amount in map(str.split, lines):
            whole = int(amount.replace(".", ""))
            rows, cents, checksum = rows + 1, cents + whole, checksum + whole * (int(account) % 1_000)
    return rows, cents, checksum


@dataclass(frozen=True)
class Payments:
    """Its folder has rows that are booked at the start, rows that are not, and rows of payments outside the topic."""

    topic: str
    name: str

    def file(self, part: str) -> Path:
        return STACK / "rows" / self.name / f"{part}.tsv"

    def totals(self, *parts: str) -> tuple[int, int, int]:
        """Rows, cents, and a checksum that ties each amount to its account."""
        rows, cents, checksum = map(sum, zip(*(add_up(self.file(part)) for part in parts), strict=True))
        return rows, cents, checksum

    @property
    def count(self) -> int:
        return self.totals("booked", "unbooked")[0]


def new_topic(topic: str, partitions: int = incident.PARTITIONS) -> None:
    if topic in ADMIN.list_topics().topics:
        ADMIN.delete_topics([topic])[topic].result()
    for _ in range(100):
        try:
            ADMIN.create_topics([NewTopic(topic, partitions, 1, config={"retention.ms": "-1"})])[topic].result()
            break
        except KafkaException:
            time.sleep(0.1)
    while not (STACK / "kafka" / f"{topic}-{partitions - 1}").exists():
        time.sleep(0.1)
    time.sleep(1 + partitions / 200)


def read_whole(topic: str) -> Iterator[list[Any]]:
    """Every record, some thousands at a time."""
    consumer = Consumer({"bootstrap.servers": BROKERS, "group.id": "bench", "enable.auto.commit": False,
                         "enable.partition.eof": True, "fetch.queue.backoff.ms": 10, "fetch.wait.max.ms": 10})
    consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in range(incident.PARTITIONS)])
    unfinished = incident.PARTITIONS
    while unfinished:
        polled = consumer.consume(50_000, 0.1)
        records = [record for record in polled if not record.error()]
        unfinished -= len(polled) - len(records)
        yield records
    consumer.close()


def the_incident(booked: int = 70, topic: str = "pay-notify", records: int = 1_800_000) -> Payments:
    """The input of the peers' incident.py."""
    if topic not in ADMIN.list_topics().topics:
        incident.make_topic(BROKERS, topic, records, topic == "trickle")
    payments = Payments(topic, f"incident_{records}_{booked}")
    if not payments.file("others").exists():
        payments.file("others").parent.mkdir(parents=True, exist_ok=True)
        present = list(incident.booked(records, booked))
        absent = sorted(set(incident.booked(records, 100)).difference(present))
        for part, rows in ("booked", present), ("unbooked", absent), ("others", []):
            payments.file(part).write_text("".join(f"{trade}\t{account}\t{amount}\n" for trade, account, amount in rows))
    return payments


def shaped(name: str, records: int, *shape: object, partitions: int = incident.PARTITIONS) -> Payments:
    """`shape` is flags for benches/kit/payments.rs."""
    payments = Payments(name, name)
    if not payments.file("ready").exists():
        payments.file("ready").parent.mkdir(parents=True, exist_ok=True)
        new_topic(name, partitions)
        subprocess.run(list(map(str, [KIT, "payments", BROKERS, name, payments.file("ready").parent, "--records", records, *shape])), check=True)
        payments.file("ready").touch()
    return payments
