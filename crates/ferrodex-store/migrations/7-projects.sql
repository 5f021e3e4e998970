-- `program` is the client program, such as 'codex', and `project` is the folder that it works in.

ALTER TABLE threads ADD COLUMN program TEXT;
ALTER TABLE threads ADD COLUMN project TEXT;

-- The rename comes first because it locks the table, so that no older replica adds a row after the copy.
ALTER TABLE totals RENAME TO totals_without_projects;

-- Grain 0 has '' for both new columns, and so have the rows from before this migration.
CREATE TABLE totals (
    grain BIGINT NOT NULL,
    hour BIGINT NOT NULL, -- the start of the local hour
    client TEXT NOT NULL,
    thread TEXT NOT NULL,
    provider TEXT NOT NULL,
    model TEXT NOT NULL,
    key_id TEXT NOT NULL,
    program TEXT NOT NULL DEFAULT '',
    project TEXT NOT NULL DEFAULT '',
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
    PRIMARY KEY (grain, hour, client, thread, provider, model, key_id, program, project)
) WITHOUT ROWID;
INSERT INTO totals
    SELECT grain, hour, client, thread, provider, model, key_id, '', '',
        first_at, dollars, requests, failed, sends, failed_sends,
        input, cached, cache_write, output, reasoning, priced, unpriced, on_plan, answered, first_output_ms
    FROM totals_without_projects;
DROP TABLE totals_without_projects;
CREATE INDEX totals_by_thread ON totals (thread) WHERE grain = 1;
