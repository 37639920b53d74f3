-- +goose Up
CREATE TABLE secrets (
    id         TEXT PRIMARY KEY,
    team       TEXT NOT NULL REFERENCES teams (id),
    name       TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    record     TEXT NOT NULL    -- a catalog.SealedSecret
);
CREATE UNIQUE INDEX secrets_by_name ON secrets (team, name);
CREATE INDEX secrets_by_age ON secrets (team, created_at, id);
