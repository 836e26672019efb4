"""Writes records.json: what Confluent's own serializers make of some payments, and what a registry then answers.

Needs confluent-kafka[avro,protobuf,json,schemaregistry] and grpcio-tools. The registry is the client library's
in-memory one. A real registry answers with a .proto's text, so that is stored in place of the descriptor.
"""

import importlib
import json
import sys
import tempfile
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
)
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from grpc_tools import protoc

HERE = Path(__file__).parent
PAID_AT = datetime(2023, 5, 12, 6, 0, 0, 123456, UTC)
registry = SchemaRegistryClient.new_client({"url": "mock://"})
answers: dict[str, Any] = {}
records: dict[str, str] = {}


def note(name: str, serializer: Any, value: Any, answer: dict[str, Any]) -> None:
    framed = serializer(value, SerializationContext(name, MessageField.VALUE))
    records[name] = framed.hex()
    answers[f"/schemas/ids/{int.from_bytes(framed[1:5])}"] = answer


def avro() -> None:
    first = (HERE / "payment.avsc").read_text()
    paid = {"trade_no": "T1", "account": 2**53 + 1, "amount": Decimal("-12.34"), "paid_at": PAID_AT, "token": b"\xff\0"}
    note("avro", AvroSerializer(registry, first), paid, {"schema": first})
    note("avro_null", AvroSerializer(registry, first), paid | {"trade_no": "T2", "amount": None}, {"schema": first})

    payer = json.dumps({"type": "record", "name": "pay.Payer", "fields": [
        {"name": "born", "type": {"type": "int", "logicalType": "date"}},
        {"name": "tier", "type": {"type": "enum", "name": "Tier", "symbols": ["LOW", "HIGH"]}}]})
    registry.register_schema("payer", Schema(payer, "AVRO"))
    answers["/subjects/payer/versions/1"] = {"schema": payer}
    grown = json.loads(first)
    grown["fields"].insert(0, {"name": "payer", "type": "pay.Payer"})
    second = Schema(json.dumps(grown), "AVRO", [SchemaReference("pay.Payer", "payer", 1)])
    note("avro_grown", AvroSerializer(registry, second),
         paid | {"trade_no": "T3", "amount": Decimal("99999999999999.99"), "payer": {"born": date(1969, 12, 31), "tier": "HIGH"}},
         {"schema": second.schema_str, "references": [{"name": "pay.Payer", "subject": "payer", "version": 1}]})
    note("avro_key", AvroSerializer(registry, '"string"'), "K1", {"schema": '"string"'})


def protobuf(folder: str) -> None:
    known = Path(protoc.__file__).parent / "_proto"
    protoc.main(["", f"-I{HERE}", f"-I{known}", f"--python_out={folder}", "payment.proto", "payer.proto"])
    sys.path.insert(0, folder)
    payment = importlib.import_module("payment_pb2").Events.Payment
    answers["/subjects/payer.proto/versions/1"] = {"schemaType": "PROTOBUF", "schema": (HERE / "payer.proto").read_text()}
    answer = {"schemaType": "PROTOBUF", "schema": (HERE / "payment.proto").read_text(),
              "references": [{"name": "payer.proto", "subject": "payer.proto", "version": 1}]}
    serializer = ProtobufSerializer(payment, registry)
    note("protobuf", serializer, payment(trade_no="T1", account=2**53 + 1, cents=-1234, paid_at=PAID_AT,
                                         token=b"\xff\0", payer={"tier": "HIGH"}), answer)
    note("protobuf_defaults", serializer, payment(trade_no="T2"), answer)


avro()
with tempfile.TemporaryDirectory() as generated:
    protobuf(generated)
note("json", JSONSerializer('{"title": "Payment", "type": "object"}', registry),
     {"trade_no": "T00001", "account": 1, "amount": 1.25}, {"schemaType": "JSON", "schema": "{}"})
(HERE / "records.json").write_text(json.dumps({"records": records, "answers": answers}, indent=1) + "\n")
