package e2b

import (
	"cmp"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/brig-sandbox/brig/internal/control"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// listRunningSandboxes is the first generation's list, which has no pages.
func (e *edge) listRunningSandboxes(w http.ResponseWriter, r *request) error {
	labels, err := parseMetadata(r.query.Get("metadata"))
	if err != nil {
		return err
	}
	return writeAllPages(w, func(cursor string) (sandbox.Page[sandbox.Sandbox], error) {
		q := sandbox.Query{Labels: labels, PageRequest: sandbox.PageRequest{Cursor: cursor}}
		return e.service.ListAppearing(r.Context(), r.caller, q, control.Appearance{Running: true})
	}, summarize)
}

func (e *edge) listSandboxes(w http.ResponseWriter, r *request) error {
	q, err := sandboxQuery(r)
	if err != nil {
		return err
	}
	states, err := parseStates(r.query["state"])
	if err != nil {
		return err
	}
	if ref := r.query.Get("template"); ref != "" {
		if q.TemplateID, err = e.service.TemplateID(r.Context(), r.caller, ref); err != nil {
			return err
		}
	}
	page, err := e.service.ListAppearing(r.Context(), r.caller, q, states)
	if err != nil {
		return err
	}
	return writePage(w, page, summarize)
}

func sandboxQuery(r *request) (q sandbox.Query, err error) {
	if q.PageRequest, err = pageRequest(r); err != nil {
		return q, err
	}
	order := cmp.Or(r.query.Get("order"), "desc")
	q.OldestFirst = order == "asc"
	if !q.OldestFirst && order != "desc" {
		return q, invalid("the order is asc or desc, not %.40q", order)
	}
	if since := r.query.Get("startedAfter"); since != "" {
		if q.CreatedSince, err = time.Parse(time.RFC3339, since); err != nil {
			return q, invalid("startedAfter must be a time such as 2030-01-31T12:00:00Z")
		}
	}
	q.Labels, err = parseMetadata(r.query.Get("metadata"))
	return q, err
}

// parseStates reads the state parameters, each of which is a list. With none, both states are meant.
func parseStates(parameters []string) (states control.Appearance, err error) {
	names := cmp.Or(strings.Join(parameters, ","), "running,paused")
	for name := range strings.SplitSeq(names, ",") {
		switch name {
		case "running":
			states.Running = true
		case "paused":
			states.Paused = true
		default:
			return states, invalid("a state is running or paused, not %.40q", name)
		}
	}
	return states, nil
}

// parseMetadata reads the metadata parameter. Clients escape each key and
// value, then the pairs as a query, and then that as a parameter.
func parseMetadata(parameter string) (map[string]string, error) {
	labels := map[string]string{}
	if parameter == "" {
		return labels, nil
	}
	pairs, err := url.QueryUnescape(parameter)
	for pair := range strings.SplitSeq(pairs, "&") {
		key, value, paired := strings.Cut(pair, "=")
		key, keyErr := url.QueryUnescape(key)
		value, valueErr := url.QueryUnescape(value)
		if !paired || err != nil || keyErr != nil || valueErr != nil {
			return nil, invalid("the metadata filter must be escaped pairs, such as a=b&c=d")
		}
		labels[key] = value
	}
	return labels, nil
}
