-- Epoch milliseconds, if the run is a period of a schedule.
ALTER TABLE kreplay_runs ADD period_from BIGINT;
ALTER TABLE kreplay_runs ADD period_to BIGINT;
-- Then a hash of its topics, partitions, `version` and `redo`.
ALTER TABLE kreplay_runs ADD period_scope TEXT;
-- Of the latest report.
ALTER TABLE kreplay_runs ADD exit_code INTEGER;
CREATE INDEX kreplay_runs_by_extent ON kreplay_runs (extent, job);
CREATE INDEX kreplay_runs_by_group ON kreplay_runs (group_name, job);

-- The workers of one run hold its lease together. SQLite never has any, and keeps the tables only to be read alike.
-- NULL for one process; else starting, surveying or delivering.
ALTER TABLE kreplay_leases ADD stage TEXT;
-- The worker that surveys and reconciles.
ALTER TABLE kreplay_leases ADD leader TEXT NOT NULL DEFAULT '';
-- JSON: the error for which a worker stopped them all.
ALTER TABLE kreplay_leases ADD failure TEXT;
-- 1 once a worker has been given up for dead.
ALTER TABLE kreplay_leases ADD dropped INTEGER NOT NULL DEFAULT 0;

-- A worker writes nothing once its row is gone. The columns are as in kreplay_leases.
CREATE TABLE kreplay_workers (
    token      TEXT PRIMARY KEY,
    job        TEXT NOT NULL,
    cluster_id TEXT NOT NULL,
    joined_at  BIGINT NOT NULL,
    renewed_at BIGINT NOT NULL,
    live       TEXT NOT NULL,
    obeyed     BIGINT NOT NULL DEFAULT 0,
    leaving    INTEGER NOT NULL DEFAULT 0
);

-- A partition that workers have to deliver. Kafka says who should have it, and `worker` says who has.
CREATE TABLE kreplay_shares (
    run        TEXT NOT NULL,
    slot       INTEGER NOT NULL,
    worker     TEXT NOT NULL DEFAULT '',
    done       INTEGER NOT NULL DEFAULT 0,
    -- When either of those changed.
    changed_at BIGINT NOT NULL,
    -- It stands in for the run's own until the row is gone.
    checkpoint BIGINT NOT NULL,
    -- The checkpoint once it is done.
    end_offset BIGINT NOT NULL,
    -- Bitmaps as in kreplay_journal: what to deliver, and which of those keys are not simply absent.
    wanted     TEXT NOT NULL,
    doubtful   TEXT NOT NULL,
    PRIMARY KEY (run, slot)
);
