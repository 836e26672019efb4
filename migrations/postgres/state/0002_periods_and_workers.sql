-- The columns are explained in the SQLite migration of this name.
ALTER TABLE kreplay_runs ADD period_from BIGINT, ADD period_to BIGINT, ADD period_scope TEXT, ADD exit_code INTEGER;
-- A window of offsets can be too long for a B-tree.
CREATE INDEX kreplay_runs_by_extent ON kreplay_runs USING hash (extent);
CREATE INDEX kreplay_runs_by_group ON kreplay_runs (group_name, job);

ALTER TABLE kreplay_leases
    ADD stage   TEXT,
    ADD leader  TEXT NOT NULL DEFAULT '',
    ADD failure TEXT,
    ADD dropped INTEGER NOT NULL DEFAULT 0;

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
CREATE INDEX kreplay_workers_by_job ON kreplay_workers (job, cluster_id);

CREATE TABLE kreplay_shares (
    run        TEXT NOT NULL,
    slot       INTEGER NOT NULL,
    worker     TEXT NOT NULL DEFAULT '',
    done       INTEGER NOT NULL DEFAULT 0,
    changed_at BIGINT NOT NULL,
    checkpoint BIGINT NOT NULL,
    end_offset BIGINT NOT NULL,
    wanted     TEXT NOT NULL,
    doubtful   TEXT NOT NULL,
    PRIMARY KEY (run, slot)
);
