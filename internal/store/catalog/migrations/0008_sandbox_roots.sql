-- +goose Up
-- The root that a sandbox's machine runs on, or ''. It is NULL until the record is next written.
ALTER TABLE sandboxes ADD COLUMN root TEXT;
