-- +goose Up
CREATE INDEX sandboxes_by_node ON sandboxes (node, state);
ALTER TABLE images ADD COLUMN used_at BIGINT NOT NULL DEFAULT 0;
-- The object that holds the files of a volume that no node has.
ALTER TABLE volumes ADD COLUMN object TEXT;

-- term grows whenever a node joins. It can't be declared lost before held_until, by the database's clock.
CREATE TABLE nodes (
    id         TEXT PRIMARY KEY,
    term       BIGINT NOT NULL,
    held_until BIGINT NOT NULL,
    lost       BIGINT NOT NULL
);

-- Layers, roots and runtime builds that any node can fetch from the snapshot store.
CREATE TABLE shared_files (
    name    TEXT PRIMARY KEY,
    object  TEXT NOT NULL,
    used_at BIGINT NOT NULL
);

CREATE TABLE locks (
    name       TEXT PRIMARY KEY,
    holder     TEXT NOT NULL,
    expires_at BIGINT NOT NULL
);

-- One row for each recent transaction, from which its writer learns of a commit whose answer was lost.
-- PostgreSQL only: CREATE TABLE commits (id text PRIMARY KEY, at timestamptz NOT NULL, refused boolean NOT NULL DEFAULT false);
