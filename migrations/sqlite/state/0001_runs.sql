-- A run is identified by job, cluster and the window as written; the latest such row is the one to resume.
CREATE TABLE kreplay_runs (
    id          TEXT PRIMARY KEY,
    job         TEXT NOT NULL,
    cluster     TEXT NOT NULL,
    extent      TEXT NOT NULL,
    group_name  TEXT NOT NULL,
    -- running, killed, unfinished, finished or abandoned.
    status      TEXT NOT NULL,
    -- Epoch microseconds.
    started_at  INTEGER NOT NULL,
    -- JSON: the frozen plan and the job's fingerprint.
    frozen      TEXT NOT NULL,
    -- JSON: for each partition of the plan, the offset before which every record is settled.
    checkpoint  TEXT NOT NULL,
    sink_mark   TEXT,
    -- JSON: the latest report.
    report      TEXT
);
CREATE INDEX kreplay_runs_by_job ON kreplay_runs (job, started_at);

-- What became of which records. `offsets` holds Roaring bitmaps by partition.
CREATE TABLE kreplay_journal (
    run     TEXT NOT NULL REFERENCES kreplay_runs (id),
    outcome TEXT NOT NULL,
    offsets BLOB NOT NULL
);
CREATE INDEX kreplay_journal_by_run ON kreplay_journal (run);

-- Records that failed, were declined or are in doubt, each with its bytes.
CREATE TABLE kreplay_set_aside (
    run           TEXT NOT NULL REFERENCES kreplay_runs (id),
    -- The partition's place in the plan.
    slot          INTEGER NOT NULL,
    record_offset INTEGER NOT NULL,
    outcome       TEXT NOT NULL,
    reason        TEXT NOT NULL,
    -- Later records with this hash of their order key may not overtake it.
    lane          INTEGER,
    envelope      TEXT NOT NULL,
    PRIMARY KEY (run, slot, record_offset)
);
