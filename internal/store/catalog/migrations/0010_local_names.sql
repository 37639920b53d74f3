-- +goose Up
ALTER TABLE snapshots ADD COLUMN local_name TEXT;
CREATE UNIQUE INDEX snapshots_by_local_name ON snapshots (sandbox_id, local_name) WHERE local_name IS NOT NULL;
