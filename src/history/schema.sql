-- Version 1 of the history. A change to a released version needs a new `user_version` and a migration.
-- Times are seconds since 1970 in UTC, and lengths of time are seconds. NULL is "unknown" or "not yet".

-- One ZooKeeper tree. Launchers of different trees can share a file.
CREATE TABLE sites (
    site     INTEGER PRIMARY KEY,
    chroot   TEXT NOT NULL,
    servers  TEXT NOT NULL,  -- A JSON list of "host:port", as last configured.
    tree_id  TEXT            -- The site id that the tree holds.
);

-- A span in which one launcher saw all that happened. Time outside all spans is a gap.
CREATE TABLE recordings (
    site     INTEGER NOT NULL,
    id       TEXT NOT NULL UNIQUE,
    began    REAL NOT NULL,
    ended    REAL NOT NULL,    -- Renewed every 15 s while it lasts.
    is_over  INTEGER NOT NULL  -- It stays 0 after a crash.
);

CREATE TABLE requests (
    site      INTEGER NOT NULL,
    id        TEXT NOT NULL,
    created   REAL NOT NULL,  -- Ids repeat after a loss of ZooKeeper's data, so this is part of the key.
    seen      REAL NOT NULL,  -- When the row last changed, or a recording began.
    labels    TEXT NOT NULL,  -- A JSON list, with one label for each node.
    tenant    TEXT,
    job       TEXT,
    event     TEXT,
    provider  TEXT,           -- With `pool`: where its nodes were, or whose reason for declining tells most.
    pool      TEXT,
    accepted  REAL,           -- When a pool took it out of the queue.
    ended     REAL,
    outcome   TEXT,           -- fulfilled, failed, cancelled, or unknown if it ended in a gap.
    wait_kind TEXT,           -- Why it last waited in the queue, if that took over a second.
    wait      TEXT,
    failure   TEXT,           -- Why pools declined it.
    UNIQUE (id, created, site)
);
CREATE INDEX requests_by_end ON requests (ended);
CREATE INDEX requests_by_event ON requests (event);
CREATE INDEX failed_requests ON requests (ended) WHERE outcome = 'failed';

CREATE TABLE nodes (
    site           INTEGER NOT NULL,
    id             TEXT NOT NULL,
    created        REAL NOT NULL,
    seen           REAL NOT NULL,
    label          TEXT NOT NULL,  -- The one that its request asked for, or else its first.
    provider       TEXT NOT NULL,
    pool           TEXT NOT NULL,
    cores          REAL,           -- What it counts towards limits. `ram` is in MiB.
    ram            REAL,
    -- The request that it was last allocated to.
    request        TEXT,
    requested      REAL,
    served         REAL,           -- When that request was fulfilled.
    tenant         TEXT,
    job            TEXT,
    event          TEXT,
    was_spare      INTEGER,        -- 1 if the request did not have to wait for its launch.
    project        TEXT,
    ready          REAL,
    started        REAL,           -- When its job began to use it.
    finished       REAL,           -- When its job gave it back.
    held           REAL,
    deleting       REAL,
    ended          REAL,           -- When its record went. If that was in a gap, the gap's start.
    ended_in_gap   INTEGER,
    mishap         TEXT,           -- evicted, out-of-memory, deleted, exited or abandoned, under its job.
    -- Samples of what it used under its job. A mean is a sum over its count.
    cores_samples  INTEGER NOT NULL,
    cores_sum      REAL NOT NULL,
    cores_peak     REAL,
    ram_samples    INTEGER NOT NULL,
    ram_sum        REAL NOT NULL,
    ram_peak       REAL,
    received_bytes REAL,
    sent_bytes     REAL,
    mishap_time    REAL,           -- When the launcher learnt of it from the backend.
    mishap_detail  TEXT,
    external_id    TEXT,
    launch_wait    TEXT,           -- What its launch last waited for.
    launch_error   TEXT,           -- The error of its last failed attempt.
    delete_reason  TEXT,
    fate           TEXT AS (CASE
        WHEN mishap IS NOT NULL THEN mishap
        WHEN ended IS NULL THEN NULL
        WHEN held IS NOT NULL THEN 'held'
        WHEN coalesce(started, finished) IS NOT NULL THEN 'used'
        WHEN ended_in_gap AND deleting IS NULL THEN 'unknown'
        WHEN ready IS NOT NULL THEN 'unused'
        ELSE 'never-ready' END),
    UNIQUE (id, created, site)
);
CREATE INDEX nodes_by_end ON nodes (ended);
CREATE INDEX nodes_by_request ON nodes (request);
