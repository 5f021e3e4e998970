-- The few requests that may have gone to more than one target, so that a filter can look at their earlier sends.
-- `MOVED` in `tables/log.rs` repeats the condition word for word, or the index would not be used.
CREATE INDEX moved_requests ON requests (seq)
    WHERE (record LIKE '%"next-target"%' OR record LIKE '%"cooldown-over"%' OR record LIKE '%"limit-ended"%');
