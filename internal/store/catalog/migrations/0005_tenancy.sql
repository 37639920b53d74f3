-- +goose Up
ALTER TABLE api_keys ADD COLUMN created_at BIGINT NOT NULL DEFAULT 0;
CREATE INDEX api_keys_by_age ON api_keys (team, created_at, id);

ALTER TABLE snapshots ADD COLUMN size_bytes BIGINT NOT NULL DEFAULT 0;

-- A lease whose sandboxes are being deleted has closing = 1.
CREATE TABLE leases (
    id         TEXT PRIMARY KEY,
    team       TEXT NOT NULL REFERENCES teams (id),
    ttl        BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    closing    BIGINT NOT NULL DEFAULT 0
);
CREATE INDEX leases_by_expiry ON leases (expires_at);
ALTER TABLE sandboxes ADD COLUMN lease TEXT REFERENCES leases (id);
CREATE INDEX sandboxes_by_lease ON sandboxes (lease) WHERE lease IS NOT NULL;

-- Totals up to each sandbox's last change of state.
CREATE TABLE team_usage (
    team               TEXT PRIMARY KEY REFERENCES teams (id),
    created            BIGINT NOT NULL,
    running_seconds    DOUBLE PRECISION NOT NULL,
    cpu_seconds        DOUBLE PRECISION NOT NULL,
    memory_gib_seconds DOUBLE PRECISION NOT NULL
);

CREATE TABLE audit (
    id         TEXT NOT NULL,
    team       TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    record     TEXT NOT NULL,
    PRIMARY KEY (team, created_at, id)
);

-- 1 while a suspended sandbox is to run again as soon as its node can.
ALTER TABLE sandboxes ADD COLUMN awaited BIGINT NOT NULL DEFAULT 0;
CREATE INDEX sandboxes_awaited ON sandboxes (node) WHERE awaited = 1;
