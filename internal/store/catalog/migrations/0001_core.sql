-- Each record is the JSON of a type in package sandbox. The other columns copy
-- the fields that are searched. Times are Unix nanoseconds.

-- +goose Up
CREATE TABLE settings (
    name  TEXT PRIMARY KEY,
    value TEXT NOT NULL
);

CREATE TABLE teams (
    id     TEXT PRIMARY KEY,
    record TEXT NOT NULL
);

CREATE TABLE api_keys (
    id     TEXT PRIMARY KEY,
    team   TEXT NOT NULL REFERENCES teams (id),
    hash   TEXT NOT NULL UNIQUE,
    record TEXT NOT NULL
);

CREATE TABLE sandboxes (
    id              TEXT PRIMARY KEY,
    team            TEXT NOT NULL REFERENCES teams (id),
    name            TEXT,            -- NULL once ended, which frees it
    idempotency_key TEXT,
    state           TEXT NOT NULL,
    node            TEXT NOT NULL,
    template_id     TEXT NOT NULL,
    image           TEXT NOT NULL,
    cpus            BIGINT NOT NULL,
    memory_mib      BIGINT NOT NULL,
    created_at      BIGINT NOT NULL,
    due_at          BIGINT,          -- when a sandbox with no machine is next acted on
    record          TEXT NOT NULL
);
CREATE UNIQUE INDEX sandboxes_by_name ON sandboxes (team, name) WHERE name IS NOT NULL;
CREATE UNIQUE INDEX sandboxes_by_idempotency_key ON sandboxes (team, idempotency_key) WHERE idempotency_key IS NOT NULL;
CREATE INDEX sandboxes_by_age ON sandboxes (team, created_at, id);
CREATE INDEX sandboxes_by_state ON sandboxes (state, team, created_at, id);
CREATE INDEX sandboxes_by_due ON sandboxes (node, due_at) WHERE due_at IS NOT NULL;

CREATE TABLE sandbox_labels (
    sandbox_id TEXT NOT NULL REFERENCES sandboxes (id) ON DELETE CASCADE,
    name       TEXT NOT NULL,
    value      TEXT NOT NULL,
    PRIMARY KEY (sandbox_id, name)
);
CREATE INDEX sandbox_labels_by_value ON sandbox_labels (name, value);

-- A named snapshot outlives its sandbox, so sandbox_id is no foreign key.
CREATE TABLE snapshots (
    id         TEXT PRIMARY KEY,
    team       TEXT NOT NULL REFERENCES teams (id),
    sandbox_id TEXT NOT NULL,
    kind       TEXT NOT NULL,
    name       TEXT,
    object     TEXT NOT NULL,
    image      TEXT NOT NULL,
    root       TEXT NOT NULL,
    build      TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    record     TEXT NOT NULL
);
CREATE UNIQUE INDEX snapshots_by_name ON snapshots (team, name) WHERE name IS NOT NULL;
CREATE INDEX snapshots_by_sandbox ON snapshots (sandbox_id, created_at, id);
CREATE INDEX snapshots_by_age ON snapshots (team, created_at, id);
CREATE INDEX snapshots_by_build ON snapshots (build);

CREATE TABLE events (
    seq        INTEGER PRIMARY KEY AUTOINCREMENT,
    at         BIGINT NOT NULL,
    team       TEXT NOT NULL,
    sandbox_id TEXT NOT NULL,
    generation BIGINT NOT NULL,
    type       TEXT NOT NULL,
    cause      TEXT NOT NULL,
    detail     TEXT NOT NULL
);
CREATE INDEX events_by_sandbox ON events (sandbox_id, seq);
