-- +goose Up
CREATE TABLE images (
    digest TEXT PRIMARY KEY,
    record TEXT NOT NULL
);

-- The team of a built-in template is '', so team is no foreign key.
CREATE TABLE templates (
    id         TEXT PRIMARY KEY,
    team       TEXT NOT NULL,
    name       TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    record     TEXT NOT NULL,
    UNIQUE (team, name)
);

CREATE TABLE template_tags (
    template_id TEXT NOT NULL REFERENCES templates (id) ON DELETE CASCADE,
    name        TEXT NOT NULL,
    build_id    TEXT NOT NULL,
    image       TEXT NOT NULL REFERENCES images (digest),
    record      TEXT NOT NULL,
    PRIMARY KEY (template_id, name)
);
CREATE INDEX template_tags_by_image ON template_tags (image);

CREATE TABLE template_builds (
    id          TEXT PRIMARY KEY,
    team        TEXT NOT NULL,
    template_id TEXT NOT NULL REFERENCES templates (id) ON DELETE CASCADE,
    status      TEXT NOT NULL,
    image       TEXT NOT NULL,
    created_at  BIGINT NOT NULL,
    record      TEXT NOT NULL
);
CREATE INDEX template_builds_by_age ON template_builds (template_id, created_at, id);
CREATE INDEX template_builds_by_status ON template_builds (status, team);

CREATE TABLE template_build_logs (
    build_id TEXT NOT NULL REFERENCES template_builds (id) ON DELETE CASCADE,
    line     BIGINT NOT NULL,
    record   TEXT NOT NULL,
    PRIMARY KEY (build_id, line)
);

-- The layers that a team has pulled, uploaded or built, by what gave them.
CREATE TABLE layer_cache (
    team    TEXT NOT NULL,
    source  TEXT NOT NULL,
    used_at BIGINT NOT NULL,
    record  TEXT NOT NULL,
    PRIMARY KEY (team, source)
);
