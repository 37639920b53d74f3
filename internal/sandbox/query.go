package sandbox

import "time"

// PageRequest asks for one page of a list that is ordered by age.
type PageRequest struct {
	// Limit is the most items to return. To the catalog, zero means all.
	Limit int
	// Cursor is the Next of the previous page.
	Cursor      string
	OldestFirst bool
}

// Page is part of a list.
type Page[T any] struct {
	Items []T
	// Next is empty on the last page.
	Next string
}

// Query selects sandboxes. A zero field selects all.
type Query struct {
	Team       string
	Node       string
	Name       string
	TemplateID string
	Lease      string
	States     []State
	// Labels must all be present with these values.
	Labels map[string]string
	// CreatedSince is inclusive.
	CreatedSince time.Time
	PageRequest
}

// SnapshotQuery selects snapshots. A zero field selects all.
type SnapshotQuery struct {
	Team      string
	SandboxID string
	Name      string
	Kinds     []SnapshotKind
	NamedOnly bool
	PageRequest
}

// EventQuery selects a team's events, oldest first.
type EventQuery struct {
	Team      string
	SandboxID string
	// After is the Seq of the last event already seen.
	After int64
	Limit int
}
