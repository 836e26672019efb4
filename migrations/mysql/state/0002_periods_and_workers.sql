-- The columns are explained in the SQLite migration of this name.
ALTER TABLE kreplay_runs
    ADD period_from BIGINT,
    ADD period_to   BIGINT,
    ADD period_scope VARCHAR(32),
    ADD exit_code   INTEGER,
    ADD INDEX kreplay_runs_by_extent (extent(100), job),
    ADD INDEX kreplay_runs_by_group (group_name(300), job);

ALTER TABLE kreplay_leases
    ADD stage   VARCHAR(200),
    ADD leader  VARCHAR(200) NOT NULL DEFAULT '',
    ADD failure LONGTEXT,
    ADD dropped INTEGER NOT NULL DEFAULT 0;

CREATE TABLE kreplay_workers (
    token      VARCHAR(200) PRIMARY KEY,
    job        VARCHAR(200) NOT NULL,
    cluster_id VARCHAR(200) NOT NULL,
    joined_at  BIGINT NOT NULL,
    renewed_at BIGINT NOT NULL,
    live       LONGTEXT NOT NULL,
    obeyed     BIGINT NOT NULL DEFAULT 0,
    leaving    INTEGER NOT NULL DEFAULT 0
) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;
CREATE INDEX kreplay_workers_by_job ON kreplay_workers (job, cluster_id);

CREATE TABLE kreplay_shares (
    run        VARCHAR(200) NOT NULL,
    slot       INTEGER NOT NULL,
    worker     VARCHAR(200) NOT NULL DEFAULT '',
    done       INTEGER NOT NULL DEFAULT 0,
    changed_at BIGINT NOT NULL,
    checkpoint BIGINT NOT NULL,
    end_offset BIGINT NOT NULL,
    wanted     LONGTEXT NOT NULL,
    doubtful   LONGTEXT NOT NULL,
    PRIMARY KEY (run, slot)
) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;
