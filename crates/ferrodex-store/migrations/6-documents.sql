-- A fact may be a document, such as an encrypted summary. Its `kind` says what `body` holds. Other facts have no body.
ALTER TABLE facts ADD COLUMN body TEXT;

-- Marks on ordinary items used to be permanent. They now expire, the first time ten minutes after they were made.
UPDATE facts SET lapses_at = recorded_at + 600000 WHERE kind = 'refused' AND slot = 'item' AND lapses_at IS NULL;
