-- +goose Up
-- The name that a sandbox had when it ended. A record begins with its id, its team and its name, none of which needs escapes.
ALTER TABLE sandboxes ADD COLUMN ended_name TEXT;
UPDATE sandboxes SET ended_name = substr(record, length('{"id":"' || id || '","team":"' || team || '","name":"') + 1, 129)
    WHERE state = 'ended' AND substr(record, length('{"id":"' || id || '","team":"' || team) + 1, 10) = '","name":"';
UPDATE sandboxes SET ended_name = substr(ended_name, 1, instr(ended_name, '"') - 1) WHERE ended_name IS NOT NULL;
CREATE INDEX sandboxes_by_ended_name ON sandboxes (team, ended_name, created_at) WHERE ended_name IS NOT NULL;

ALTER TABLE sandboxes ADD COLUMN token_version BIGINT NOT NULL DEFAULT 0;
CREATE INDEX sandboxes_with_rotated_tokens ON sandboxes (id, token_version) WHERE token_version > 0;
CREATE INDEX snapshots_by_object ON snapshots (object);

-- What the machines of each node have written to its disk. sandbox_id is '' for a warm pool or a build.
CREATE TABLE disk_holdings (
    node       TEXT NOT NULL,
    id         TEXT NOT NULL,
    team       TEXT NOT NULL,
    sandbox_id TEXT NOT NULL,
    bytes      BIGINT NOT NULL,
    PRIMARY KEY (node, id)
);
CREATE INDEX disk_holdings_by_team ON disk_holdings (team);

-- id is also the key in the snapshot store.
CREATE TABLE volume_snapshots (
    id         TEXT PRIMARY KEY,
    team       TEXT NOT NULL,
    volume_id  TEXT NOT NULL REFERENCES volumes (id) ON DELETE CASCADE,
    kind       TEXT NOT NULL,
    size_bytes BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    record     TEXT NOT NULL
);
CREATE INDEX volume_snapshots_by_age ON volume_snapshots (volume_id, created_at, id);
CREATE INDEX volume_snapshots_by_team ON volume_snapshots (team);
CREATE INDEX volumes_by_node ON volumes (node);
