"""loop.py DB_URL ROWS: a peer for `statements`, with one transaction for each payment."""

import sys
from pathlib import Path

import incident

with incident.connect(sys.argv[1]) as db:
    cursor = db.cursor()
    for trade, account, amount in map(str.split, Path(sys.argv[2]).read_text().splitlines()):
        cursor.execute("INSERT INTO pay_idempotency VALUES (%s)", [trade])
        cursor.execute("INSERT INTO ledger VALUES (%s, %s, %s)", [trade, int(account), amount])
        cursor.execute("UPDATE account SET balance = balance + %s WHERE id = %s", [amount, int(account)])
        db.commit()
