"""encode.py BROKERS FORMAT FOLDER: copies topic pay-notify to topic FORMAT, as avro or protobuf, and leaves the schema in FOLDER."""

import importlib
import io
import json
import sys
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Any

import fastavro
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from grpc_tools import protoc

PARTITIONS = 48
TEXTS = ["trade_no", "currency", "status", "channel", "sign"]
Encode = Callable[[dict[str, Any]], bytes]


def avro(folder: Path) -> Encode:
    payer = {"type": "record", "name": "Payer", "fields": [{"name": name, "type": "string"} for name in ("id", "region")]}
    types: dict[str, Any] = dict.fromkeys(TEXTS, "string") | {"account": "long"}
    types |= {"amount": {"type": "bytes", "logicalType": "decimal", "precision": 16, "scale": 2},
              "paid_at": {"type": "long", "logicalType": "timestamp-millis"}, "payer": payer}
    schema = {"type": "record", "name": "Payment", "fields": [{"name": name, "type": of} for name, of in types.items()]}
    (folder / "payment.avro").write_text(json.dumps(schema))
    parsed = fastavro.parse_schema(schema)

    def encode(payment: dict[str, Any]) -> bytes:
        out = io.BytesIO()
        fastavro.schemaless_writer(out, parsed, payment)
        return out.getvalue()

    return encode


def protobuf(folder: Path) -> Encode:
    fields = [*(f"string {name}" for name in [*TEXTS, "amount"]), "int64 account", "int64 paid_at", "Payer payer"]
    body = " ".join(f"{field} = {number};" for number, field in enumerate(fields, 1))
    text = f"syntax = 'proto3'; message Payment {{ message Payer {{ string id = 1; string region = 2; }} {body} }}"
    for name in ("payment.protobuf", "payment.proto"):
        (folder / name).write_text(text)
    protoc.main(["", f"-I{folder}", f"--python_out={folder}", "payment.proto"])
    sys.path.insert(0, str(folder))
    message = importlib.import_module("payment_pb2").Payment
    return lambda payment: bytes(message(**payment | {"amount": str(payment["amount"])}).SerializeToString())


def copy(brokers: str, topic: str, encode: Encode) -> None:
    admin = AdminClient({"bootstrap.servers": brokers})
    admin.create_topics([NewTopic(topic, PARTITIONS, 1, config={"retention.ms": "-1"})])[topic].result()
    consumer = Consumer({"bootstrap.servers": brokers, "group.id": "encode", "enable.auto.commit": False,
                         "enable.partition.eof": True, "fetch.queue.backoff.ms": 10})
    consumer.assign([TopicPartition("pay-notify", number, OFFSET_BEGINNING) for number in range(PARTITIONS)])
    producer = Producer({"bootstrap.servers": brokers, "compression.type": "lz4", "linger.ms": 500, "batch.size": 65_536})
    unfinished = PARTITIONS
    while unfinished:
        for record in consumer.consume(50_000, 1):
            if record.error():
                unfinished -= 1
                continue
            value = encode(json.loads(record.value(), parse_float=Decimal))
            producer.produce(topic, value, record.key(), partition=record.partition(), timestamp=record.timestamp()[1])
        producer.flush()


copy(sys.argv[1], sys.argv[2], {"avro": avro, "protobuf": protobuf}[sys.argv[2]](Path(sys.argv[3])))
