-- The columns are explained in the SQLite migration of this name.
CREATE TABLE kreplay_runs (
    id          TEXT PRIMARY KEY,
    job         TEXT NOT NULL,
    cluster_id  TEXT NOT NULL,
    extent      TEXT NOT NULL,
    group_name  TEXT NOT NULL,
    status      TEXT NOT NULL,
    started_at  BIGINT NOT NULL,
    revision    BIGINT NOT NULL DEFAULT 0,
    frozen      TEXT NOT NULL,
    checkpoint  TEXT NOT NULL,
    sink_mark   TEXT,
    report      TEXT
);
CREATE INDEX kreplay_runs_by_job ON kreplay_runs (job, started_at);

CREATE TABLE kreplay_journal (
    id      BIGSERIAL PRIMARY KEY,
    run     TEXT NOT NULL,
    outcome TEXT NOT NULL,
    offsets TEXT NOT NULL
);
CREATE INDEX kreplay_journal_by_run ON kreplay_journal (run);

CREATE TABLE kreplay_set_aside (
    run           TEXT NOT NULL,
    slot          INTEGER NOT NULL,
    record_offset BIGINT NOT NULL,
    outcome       TEXT NOT NULL,
    reason        TEXT NOT NULL,
    lane          BIGINT,
    envelope      TEXT NOT NULL,
    PRIMARY KEY (run, slot, record_offset)
);

CREATE TABLE kreplay_leases (
    job        TEXT NOT NULL,
    cluster_id TEXT NOT NULL,
    token      TEXT NOT NULL,
    holder     TEXT NOT NULL,
    renewed_at BIGINT NOT NULL,
    live       TEXT NOT NULL,
    paused     INTEGER NOT NULL DEFAULT 0,
    rate       BIGINT,
    stopped    INTEGER NOT NULL DEFAULT 0,
    orders     BIGINT NOT NULL DEFAULT 0,
    obeyed     BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (job, cluster_id)
);
