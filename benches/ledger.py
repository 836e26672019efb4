"""The business's tables: filled anew before each run, and checked after it."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import incident
from payments import Payments
from timing import expect
from world import STACK, WORK, Tables

SERVERS = {"PostgreSQL": os.environ["KREPLAY_TEST_POSTGRES"], "MariaDB": os.environ["KREPLAY_TEST_MYSQL"]}
COLUMNS = {name: f"value.{name}" for name in ("trade_no", "account", "amount")}


def execute(url: str, *statements: str) -> list[tuple[Any, ...]]:
    """Returns the last statement's rows."""
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite://"), isolation_level=None)) as file:
            return [file.execute(statement).fetchall() for statement in statements][-1]
    with incident.connect(url) as db:
        if url.startswith("postgres"):
            db.autocommit = True
        else:
            db.autocommit(True)
        cursor = db.cursor()
        for statement in statements:
            cursor.execute(statement)
        return list(cursor.fetchall()) if cursor.description else []


@dataclass(frozen=True)
class Ledger:
    payments: Payments
    engine: str = "PostgreSQL"
    key: tuple[str, ...] = ("trade_no",)

    def url(self, database: str = "bench") -> str:
        if self.engine == "SQLite":
            return f"sqlite://{WORK if database == 'bench' else STACK}/{database}.db"
        return f"{SERVERS[self.engine].rsplit('/', 1)[0]}/{database}"

    def tables(self) -> list[str]:
        claims = ", ".join(f"{name} {'BIGINT' if name == 'account' else 'VARCHAR(32)'}" for name in self.key)
        key = ", ".join(self.key)
        return [f"CREATE TABLE pay_idempotency ({claims}, PRIMARY KEY ({key}))", incident.TABLES[3], f"CREATE INDEX ledger_key ON ledger ({key})"]

    def load(self, url: str) -> None:
        files = [self.payments.file(part) for part in ("booked", "others")]
        claims, table, index = self.tables()
        execute(url, claims, table)
        for file in files:
            if self.engine == "SQLite":
                with closing(sqlite3.connect(url.removeprefix("sqlite://"))) as db, db, file.open() as lines:
                    db.executemany("INSERT INTO ledger VALUES (?, ?, ?)", map(str.split, lines))
            else:
                with incident.connect(url) as db:
                    incident.bulk_load(db, "ledger", file.read_text())
                    db.commit()
        key = ", ".join(self.key)
        execute(url, index, f"INSERT INTO pay_idempotency SELECT {key} FROM ledger ORDER BY {key}")
        if self.engine == "PostgreSQL" and files[0].stat().st_size:
            execute(url, "VACUUM ANALYZE")

    def fill(self) -> None:
        """From a copy that is loaded only once."""
        template = f"{self.payments.name}_{len(self.key)}"
        ready = self.payments.file(f"{self.engine}-{template}")
        if not ready.exists():
            if self.engine != "SQLite":
                execute(SERVERS[self.engine], f"DROP DATABASE IF EXISTS {template}", f"CREATE DATABASE {template}")
            self.load(self.url(template))
            ready.touch()
        if self.engine == "SQLite":
            shutil.copy(STACK / f"{template}.db", WORK / "bench.db")
        elif self.engine == "PostgreSQL":
            execute(SERVERS[self.engine], "DROP DATABASE IF EXISTS bench", f"CREATE DATABASE bench TEMPLATE {template}")
        else:
            execute(SERVERS[self.engine], "DROP DATABASE IF EXISTS bench", "CREATE DATABASE bench", "USE bench", *self.tables(),
                    *(f"INSERT INTO {table} SELECT * FROM {template}.{table}" for table in ("pay_idempotency", "ledger")))

    def job(self) -> Tables:
        return {"idempotency": {"url": self.url(), "table": "pay_idempotency", "key": {name: COLUMNS[name] for name in self.key}},
                "sink": {"type": "sql", "table": "ledger", "columns": COLUMNS}, "reconcile": {"sum": ["amount"]}}

    def check(self, _: str = "") -> None:
        cents = "CAST(round(amount * 100) AS INTEGER)"
        totals = execute(self.url(), f"SELECT count(*), sum({cents}), sum({cents} * CAST(account % 1000 AS DECIMAL)), (SELECT count(*) FROM pay_idempotency) FROM ledger")
        expected = self.payments.totals("booked", "unbooked", "others")
        expect(totals, [(*expected, expected[0])])

    def check_report(self, report: str) -> None:
        self.check()
        expect(json.loads(report)["keys"]["present"], self.payments.count)
