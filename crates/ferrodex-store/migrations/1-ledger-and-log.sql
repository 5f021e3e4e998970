-- Times are milliseconds since 1970. A key is a BLAKE3 hash.

-- What ferrodex saw happen to a value. A fact with no issuer has 0 for both fingerprints.
CREATE TABLE facts (
    key BLOB NOT NULL,
    kind TEXT NOT NULL, -- issued, accepted, written or refused
    endpoint BIGINT NOT NULL,
    account BIGINT NOT NULL,
    scope TEXT NOT NULL, -- of a refusal: '', 'thread:ID' or 'content:HASH'
    lapses_at BIGINT,
    renewals BIGINT NOT NULL,
    slot TEXT NOT NULL,
    thread TEXT NOT NULL,
    provider TEXT NOT NULL,
    recorded_at BIGINT NOT NULL,
    used_at BIGINT NOT NULL,
    PRIMARY KEY (key, kind, endpoint, account, scope)
) WITHOUT ROWID;
CREATE INDEX facts_by_use ON facts (used_at);
CREATE INDEX marks_by_thread ON facts (thread) WHERE kind = 'refused';

-- The signatures that go with one message or call, as JSON.
CREATE TABLE trails (
    key BLOB NOT NULL PRIMARY KEY,
    thread TEXT NOT NULL,
    provider TEXT NOT NULL,
    used_at BIGINT NOT NULL,
    trail TEXT NOT NULL
);
CREATE INDEX trails_by_use ON trails (used_at);

-- The request log, in the order that requests ended. `record` is the whole row as JSON; the rest is there to find it.
CREATE TABLE requests (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL,
    started_at BIGINT NOT NULL,
    thread TEXT NOT NULL,
    provider TEXT NOT NULL,
    model TEXT NOT NULL,
    failed BIGINT NOT NULL,
    resent BIGINT NOT NULL,
    record TEXT NOT NULL
);
CREATE INDEX requests_by_time ON requests (started_at);
CREATE INDEX requests_by_thread ON requests (thread, seq);
CREATE INDEX requests_by_provider ON requests (provider, seq);
CREATE INDEX requests_by_model ON requests (model, seq);
CREATE INDEX failed_requests ON requests (seq) WHERE failed = 1;
CREATE INDEX resent_requests ON requests (seq) WHERE resent = 1;
