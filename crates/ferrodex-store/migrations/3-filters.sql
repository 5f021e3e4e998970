-- A provider's few failures are found without reading its many other requests.
CREATE INDEX failed_by_provider ON requests (provider, seq) WHERE failed = 1;
CREATE INDEX failed_by_model ON requests (model, seq) WHERE failed = 1;
CREATE INDEX resent_by_provider ON requests (provider, seq) WHERE resent = 1;
CREATE INDEX resent_by_model ON requests (model, seq) WHERE resent = 1;
