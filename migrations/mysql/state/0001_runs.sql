-- The columns are explained in the SQLite migration of this name.
CREATE TABLE kreplay_runs (
    id          VARCHAR(200) PRIMARY KEY,
    job         VARCHAR(200) NOT NULL,
    cluster_id  VARCHAR(200) NOT NULL,
    extent      LONGTEXT NOT NULL,
    group_name  LONGTEXT NOT NULL,
    status      VARCHAR(200) NOT NULL,
    started_at  BIGINT NOT NULL,
    revision    BIGINT NOT NULL DEFAULT 0,
    frozen      LONGTEXT NOT NULL,
    checkpoint  LONGTEXT NOT NULL,
    sink_mark   LONGTEXT,
    report      LONGTEXT
) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;
CREATE INDEX kreplay_runs_by_job ON kreplay_runs (job, started_at);

CREATE TABLE kreplay_journal (
    id      BIGINT AUTO_INCREMENT PRIMARY KEY,
    run     VARCHAR(200) NOT NULL,
    outcome VARCHAR(200) NOT NULL,
    offsets LONGTEXT NOT NULL
) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;
CREATE INDEX kreplay_journal_by_run ON kreplay_journal (run);

CREATE TABLE kreplay_set_aside (
    run           VARCHAR(200) NOT NULL,
    slot          INTEGER NOT NULL,
    record_offset BIGINT NOT NULL,
    outcome       VARCHAR(200) NOT NULL,
    reason        LONGTEXT NOT NULL,
    lane          BIGINT,
    envelope      LONGTEXT NOT NULL,
    PRIMARY KEY (run, slot, record_offset)
) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;

CREATE TABLE kreplay_leases (
    job        VARCHAR(200) NOT NULL,
    cluster_id VARCHAR(200) NOT NULL,
    token      VARCHAR(200) NOT NULL,
    holder     LONGTEXT NOT NULL,
    renewed_at BIGINT NOT NULL,
    live       LONGTEXT NOT NULL,
    paused     INTEGER NOT NULL DEFAULT 0,
    rate       BIGINT,
    stopped    INTEGER NOT NULL DEFAULT 0,
    orders     BIGINT NOT NULL DEFAULT 0,
    obeyed     BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (job, cluster_id)
) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;
