-- Client keys, what they have used, and what replicas tell each other. `client` is the name of a key.

ALTER TABLE requests ADD COLUMN client TEXT NOT NULL DEFAULT '';
CREATE INDEX requests_by_client ON requests (client, seq) WHERE client <> '';

-- Each request counts once for each `grain`: 0 has neither thread nor client, 1 has both, and 2 has the client.
CREATE TABLE sums (
    grain BIGINT NOT NULL,
    hour BIGINT NOT NULL, -- the start of the local hour
    client TEXT NOT NULL,
    thread TEXT NOT NULL,
    provider TEXT NOT NULL,
    model TEXT NOT NULL,
    key_id TEXT NOT NULL,
    first_at BIGINT NOT NULL,
    dollars DOUBLE PRECISION NOT NULL,
    requests BIGINT NOT NULL,
    failed BIGINT NOT NULL,
    sends BIGINT NOT NULL,
    failed_sends BIGINT NOT NULL,
    input BIGINT NOT NULL,
    cached BIGINT NOT NULL,
    cache_write BIGINT NOT NULL,
    output BIGINT NOT NULL,
    reasoning BIGINT NOT NULL,
    priced BIGINT NOT NULL,
    unpriced BIGINT NOT NULL,
    on_plan BIGINT NOT NULL,
    answered BIGINT NOT NULL,
    first_output_ms BIGINT NOT NULL,
    PRIMARY KEY (grain, hour, client, thread, provider, model, key_id)
) WITHOUT ROWID;
INSERT INTO sums
    SELECT grain, hour, '', thread, provider, model, key_id, first_at, dollars, requests, failed, sends, failed_sends,
        input, cached, cache_write, output, reasoning, priced, unpriced, on_plan, answered, first_output_ms
    FROM totals JOIN (SELECT 0 AS grain UNION SELECT 1 UNION SELECT 2) AS grains ON by_thread = grain % 2;
DROP TABLE totals;
ALTER TABLE sums RENAME TO totals;
CREATE INDEX totals_by_thread ON totals (thread) WHERE grain = 1;

-- `hash` is of the key, and `terms` is JSON. Each change takes the next revision, so that a replica can ask what is new.
CREATE TABLE client_keys (
    hash BLOB NOT NULL PRIMARY KEY,
    name TEXT NOT NULL,
    revoked BIGINT NOT NULL,
    revision BIGINT NOT NULL UNIQUE,
    terms TEXT NOT NULL
);
CREATE UNIQUE INDEX keys_by_name ON client_keys (name) WHERE revoked = 0;

CREATE TABLE spending (
    client TEXT NOT NULL,
    day BIGINT NOT NULL, -- its start, in UTC
    dollars DOUBLE PRECISION NOT NULL,
    requests BIGINT NOT NULL,
    unpriced BIGINT NOT NULL,
    PRIMARY KEY (client, day)
) WITHOUT ROWID;
CREATE INDEX spending_by_day ON spending (day);

CREATE TABLE rates (
    client TEXT NOT NULL PRIMARY KEY,
    began_at BIGINT NOT NULL,
    requests BIGINT NOT NULL
) WITHOUT ROWID;

-- Requests that have ended, and are not in the log or in any sum yet.
CREATE TABLE inbox (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    client TEXT NOT NULL,
    day BIGINT NOT NULL,
    dollars DOUBLE PRECISION NOT NULL,
    record TEXT NOT NULL
);
CREATE INDEX inbox_by_client ON inbox (client) WHERE client <> '';

-- The rests of each provider key or login, and the target of each thread, as JSON. `changed_at` is in microseconds.
CREATE TABLE roster (
    topic BIGINT NOT NULL PRIMARY KEY,
    of_rests BIGINT NOT NULL,
    changed_at BIGINT NOT NULL,
    kept_until BIGINT NOT NULL,
    news TEXT NOT NULL
);
CREATE INDEX roster_by_end ON roster (kept_until);
CREATE INDEX rests_by_time ON roster (changed_at) WHERE of_rests = 1;
