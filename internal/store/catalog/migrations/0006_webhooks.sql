-- +goose Up
CREATE INDEX events_by_team ON events (team, seq);

CREATE TABLE webhooks (
    id         TEXT PRIMARY KEY,
    team       TEXT NOT NULL REFERENCES teams (id),
    delivered  BIGINT NOT NULL,      -- the seq of the last event that is done with
    created_at BIGINT NOT NULL,
    record     TEXT NOT NULL
);
CREATE INDEX webhooks_by_team ON webhooks (team, created_at);
