-- Search results and image descriptions have a retention and a cap of their own.
CREATE INDEX sidecar_documents_by_use ON facts (used_at) WHERE kind IN ('search', 'description');
