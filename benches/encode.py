"""Topic pay-notify again, as Avro or Protobuf."""

import importlib
import io
import json
import sys
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Any

import fastavro
from confluent_kafka import Producer
from grpc_tools import protoc
from payments import new_topic, read_whole
from world import BROKERS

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


def copy(form: str, folder: Path) -> None:
    """To the topic that is named as the format. The schema is left in the folder."""
    encode = {"avro": avro, "protobuf": protobuf}[form](folder)
    new_topic(form)
    producer = Producer({"bootstrap.servers": BROKERS, "compression.type": "lz4", "linger.ms": 500, "batch.size": 65_536})
    for records in read_whole("pay-notify"):
        for record in records:
            value = encode(json.loads(record.value(), parse_float=Decimal))
            producer.produce(form, value, record.key(), partition=record.partition(), timestamp=record.timestamp()[1])
        producer.flush()
