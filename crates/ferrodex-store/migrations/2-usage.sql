-- What is summed up as requests are logged, so that it outlives them and costs the same to read however many there were.

-- Each request counts twice: once with `by_thread` 0 and no thread, and once with `by_thread` 1.
CREATE TABLE totals (
    by_thread BIGINT NOT NULL,
    hour BIGINT NOT NULL, -- the start of the local hour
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
    PRIMARY KEY (by_thread, hour, thread, provider, model, key_id)
) WITHOUT ROWID;
CREATE INDEX totals_by_thread ON totals (thread) WHERE by_thread = 1;

CREATE TABLE threads (
    id TEXT NOT NULL PRIMARY KEY,
    parent TEXT,
    agent TEXT,
    first_at BIGINT NOT NULL,
    last_at BIGINT NOT NULL
) WITHOUT ROWID;
CREATE INDEX threads_by_time ON threads (last_at);
CREATE INDEX threads_by_parent ON threads (parent);

-- The last thing seen of each provider (`kind` 'send') and of each ChatGPT account ('plan'), as JSON.
CREATE TABLE latest (
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    seen_at BIGINT NOT NULL,
    seen TEXT NOT NULL,
    PRIMARY KEY (kind, name)
);
