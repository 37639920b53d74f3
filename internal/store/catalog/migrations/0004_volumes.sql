-- +goose Up
CREATE TABLE volumes (
    id         TEXT PRIMARY KEY,
    team       TEXT NOT NULL REFERENCES teams (id),
    name       TEXT NOT NULL,
    node       TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    record     TEXT NOT NULL
);
CREATE UNIQUE INDEX volumes_by_name ON volumes (team, name);
CREATE INDEX volumes_by_age ON volumes (team, created_at, id);

-- A copy of what the records of sandboxes say, to find who mounts a volume.
CREATE TABLE volume_mounts (
    volume_id  TEXT NOT NULL REFERENCES volumes (id) ON DELETE CASCADE,
    sandbox_id TEXT NOT NULL REFERENCES sandboxes (id) ON DELETE CASCADE,
    PRIMARY KEY (volume_id, sandbox_id)
);
CREATE INDEX volume_mounts_by_sandbox ON volume_mounts (sandbox_id);
