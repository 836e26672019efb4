-- Binary columns, so that keys which differ in case or trailing spaces stay apart.
CREATE TABLE IF NOT EXISTS kreplay_idempotency (
    job        VARBINARY(200) NOT NULL,
    record_key VARBINARY(2048) NOT NULL,
    applied_at DATETIME(3) NOT NULL DEFAULT CURRENT_TIMESTAMP(3),
    PRIMARY KEY (job, record_key)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;
