-- What cache misses have cost, by the local hour. Only a request that missed adds to it.
CREATE TABLE cache_misses (
    hour BIGINT NOT NULL,
    thread TEXT NOT NULL,
    provider TEXT NOT NULL,
    model TEXT NOT NULL,
    cause TEXT NOT NULL,
    requests BIGINT NOT NULL,
    unpriced BIGINT NOT NULL,
    tokens BIGINT NOT NULL,
    dollars DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (hour, thread, provider, model, cause)
) WITHOUT ROWID;
