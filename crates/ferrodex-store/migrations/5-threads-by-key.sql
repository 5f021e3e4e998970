-- A client chooses its own thread ids, so a thread is identified by its id together with the name of its client key.
-- `client` is that name, or '' for a caller with no key.

-- The rename comes first because it locks the table, so that no older replica adds a row after the copy.
ALTER TABLE threads RENAME TO unkeyed_threads;

CREATE TABLE threads (
    id TEXT NOT NULL,
    client TEXT NOT NULL,
    parent TEXT, -- the id of a thread of the same client
    agent TEXT,
    first_at BIGINT NOT NULL,
    last_at BIGINT NOT NULL,
    PRIMARY KEY (id, client)
) WITHOUT ROWID;

-- The totals of grain 1 say which keys used each id, and they outlive the log. A row that one key used is copied as it
-- is. A row that several used is split, and it is not known who set its parent and agent. Those are left empty here,
-- and `db/migrations/shared_thread_ids.rs` then restores them from the log.
INSERT INTO threads (id, client, parent, agent, first_at, last_at)
    SELECT id,
        coalesce(users.client,
            (SELECT client FROM requests WHERE thread = unkeyed_threads.id ORDER BY seq DESC LIMIT 1), ''),
        CASE WHEN user_count > 1 THEN NULL ELSE parent END,
        CASE WHEN user_count > 1 THEN NULL ELSE agent END,
        CASE WHEN user_count > 1 THEN first_use ELSE first_at END,
        CASE WHEN user_count > 1 THEN last_use ELSE last_at END
    FROM unkeyed_threads LEFT JOIN (
        SELECT thread, client, min(first_at) AS first_use, max(first_at) AS last_use,
            count(*) OVER (PARTITION BY thread) AS user_count
        FROM totals WHERE grain = 1 GROUP BY thread, client
    ) AS users ON users.thread = id;

DROP TABLE unkeyed_threads;
CREATE INDEX threads_by_time ON threads (last_at);
CREATE INDEX threads_by_parent ON threads (parent, client);

-- The client whose turn made a mark. It is NULL for other facts, and for a mark whose client is not known.
ALTER TABLE facts ADD COLUMN client TEXT;
UPDATE facts SET client = (SELECT min(threads.client) FROM threads WHERE id = facts.thread HAVING count(*) = 1)
    WHERE kind = 'refused';
