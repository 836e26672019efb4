CREATE TABLE IF NOT EXISTS kreplay_idempotency (
    job        TEXT COLLATE "C" NOT NULL,
    record_key TEXT COLLATE "C" NOT NULL,
    applied_at TIMESTAMPTZ NOT NULL DEFAULT now(),
    PRIMARY KEY (job, record_key)
);
