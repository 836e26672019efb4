-- A run is identified by job, cluster and the window as written; the latest such row is the one to resume.
CREATE TABLE kreplay_runs (
    id          TEXT PRIMARY KEY,
    job         TEXT NOT NULL,
    cluster_id  TEXT NOT NULL,
    extent      TEXT NOT NULL,
    group_name  TEXT NOT NULL,
    -- running, unfinished, finished or abandoned.
    status      TEXT NOT NULL,
    -- Epoch microseconds.
    started_at  BIGINT NOT NULL,
    -- Counts the changes to status and frozen.
    revision    BIGINT NOT NULL DEFAULT 0,
    -- JSON: the frozen plan and the job's fingerprint.
    frozen      TEXT NOT NULL,
    -- JSON: for each partition of the plan, the offset before which every record is settled.
    checkpoint  TEXT NOT NULL,
    sink_mark   TEXT,
    -- JSON: the latest report.
    report      TEXT
);
CREATE INDEX kreplay_runs_by_job ON kreplay_runs (job, started_at);

-- What became of which records. `offsets` holds Roaring bitmaps by partition, in Base64.
CREATE TABLE kreplay_journal (
    id      INTEGER PRIMARY KEY,
    run     TEXT NOT NULL,
    outcome TEXT NOT NULL,
    offsets TEXT NOT NULL
);
CREATE INDEX kreplay_journal_by_run ON kreplay_journal (run);

-- Records that failed, were declined or are in doubt, each with its bytes. A row counts once the journal has it.
CREATE TABLE kreplay_set_aside (
    run           TEXT NOT NULL,
    -- The partition's place in the plan.
    slot          INTEGER NOT NULL,
    record_offset BIGINT NOT NULL,
    outcome       TEXT NOT NULL,
    reason        TEXT NOT NULL,
    -- Later records with this hash of their order key may not overtake it.
    lane          BIGINT,
    envelope      TEXT NOT NULL,
    PRIMARY KEY (run, slot, record_offset)
);

-- Who delivers for a job on a cluster, how that is going, and what the operator asks of it.
CREATE TABLE kreplay_leases (
    job        TEXT NOT NULL,
    cluster_id TEXT NOT NULL,
    token      TEXT NOT NULL,
    holder     TEXT NOT NULL,
    -- Epoch milliseconds, by this database's clock.
    renewed_at BIGINT NOT NULL,
    -- JSON: what `status` shows.
    live       TEXT NOT NULL,
    paused     INTEGER NOT NULL DEFAULT 0,
    -- Records a second, or 0 for unlimited. NULL leaves the job's own.
    rate       BIGINT,
    stopped    INTEGER NOT NULL DEFAULT 0,
    -- Count the changes to those three, and how many of them the holder has seen.
    orders     BIGINT NOT NULL DEFAULT 0,
    obeyed     BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (job, cluster_id)
);
