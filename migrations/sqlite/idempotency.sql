CREATE TABLE IF NOT EXISTS kreplay_idempotency (
    job        TEXT NOT NULL,
    record_key TEXT NOT NULL,
    applied_at TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ', 'now')),
    PRIMARY KEY (job, record_key)
) WITHOUT ROWID;
