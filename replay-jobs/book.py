"""A command sink: books each payment in the SQLite file named by its argument."""

import json
import sqlite3
import sys
from decimal import Decimal


def book(db: sqlite3.Connection, value: str) -> tuple[str, str | None]:
    """Returns the status and, unless it is ok, the reason."""
    try:
        payment = json.loads(value, parse_float=Decimal)
        if payment["amount"] <= 0:
            return "declined", "the amount is not positive"
        # A record can come twice after a kill, so the claim and the row commit together.
        with db:
            claim = db.execute("INSERT OR IGNORE INTO pay_idempotency VALUES (?)", [payment["trade_no"]])
            if claim.rowcount:
                row = [payment["trade_no"], payment["account"], str(payment["amount"])]
                db.execute("INSERT INTO ledger VALUES (?, ?, ?)", row)
    except sqlite3.OperationalError as error:
        return "retry", str(error)
    except (ValueError, KeyError, TypeError, sqlite3.IntegrityError) as error:
        return "reject", repr(error)
    return "ok", None


def main() -> None:
    db = sqlite3.connect(sys.argv[1])
    for line in sys.stdin.buffer:
        envelope = json.loads(line)
        status, error = book(db, envelope["value"])
        print(json.dumps({"id": envelope["id"], "status": status, "error": error}), flush=True)


if __name__ == "__main__":
    main()
