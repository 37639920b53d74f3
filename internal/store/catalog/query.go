package catalog

import (
	"context"
	"database/sql"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/brig-sandbox/brig/internal/budget"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// record stores a value as JSON text.
func record(v any) string {
	data, err := json.Marshal(v)
	if err != nil {
		panic(fmt.Sprintf("catalog: %T is not a record: %v", v, err))
	}
	return string(data)
}

// scanAll runs a query and turns each row into a T.
func scanAll[T any](ctx context.Context, q session, scan func(*sql.Rows, *T) error, query string, args ...any) ([]T, error) {
	var all []T
	err := q.each(ctx, func(rows *sql.Rows) error {
		var v T
		err := scan(rows, &v)
		all = append(all, v)
		return err
	}, query, args...)
	if err != nil {
		return nil, err
	}
	return all, nil
}

// records runs a query that selects one column of JSON.
func records[T any](ctx context.Context, q session, query string, args ...any) ([]T, error) {
	return scanAll(ctx, q, func(rows *sql.Rows, v *T) error {
		var data []byte
		if err := rows.Scan(&data); err != nil {
			return err
		}
		return json.Unmarshal(data, v)
	}, query, args...)
}

// oneRecord is records for one row. It fails with missing if there is none.
func oneRecord[T any](ctx context.Context, q session, missing error, query string, args ...any) (T, error) {
	all, err := records[T](ctx, q, query, args...)
	if err == nil && len(all) > 0 {
		return all[0], nil
	}
	if err == nil {
		err = missing
	}
	var none T
	return none, err
}

// texts runs a query that selects one column of text.
func texts(ctx context.Context, q session, query string, args ...any) ([]string, error) {
	return scanAll(ctx, q, func(rows *sql.Rows, s *string) error { return rows.Scan(s) }, query, args...)
}

// textSet is texts as a set.
func textSet(ctx context.Context, q session, query string, args ...any) (map[string]bool, error) {
	all, err := texts(ctx, q, query, args...)
	set := make(map[string]bool, len(all))
	for _, s := range all {
		set[s] = true
	}
	return set, err
}

// orNull stores "" as NULL, which unique indexes ignore.
func orNull(s string) sql.NullString { return sql.NullString{String: s, Valid: s != ""} }

// filter builds a WHERE clause. Values travel as parameters, never as SQL.
type filter struct {
	terms []string
	args  []any
}

// and adds a term in which each ? stands for the next of args.
func (f *filter) and(term string, args ...any) {
	for _, arg := range args {
		f.args = append(f.args, arg)
		term = strings.Replace(term, "?", "$"+strconv.Itoa(len(f.args)), 1)
	}
	f.terms = append(f.terms, term)
}

// equal adds column = value, unless value is empty.
func (f *filter) equal(column, value string) {
	if value != "" {
		f.and(column+" = ?", value)
	}
}

// oneOf adds column IN values, unless there are none.
func oneOf[T ~string](f *filter, column string, values []T) {
	if len(values) == 0 {
		return
	}
	args := make([]any, len(values))
	for i, v := range values {
		args[i] = string(v)
	}
	f.and(column+" IN (?"+strings.Repeat(", ?", len(values)-1)+")", args...)
}

func (f *filter) where() string {
	if len(f.terms) == 0 {
		return ""
	}
	return " WHERE " + strings.Join(f.terms, " AND ")
}

const (
	// maxPageBytes of records end a page, however few they are.
	maxPageBytes = 4 << 20
	// smallPageBytes is what a request may read without accounting for its memory.
	smallPageBytes = 16 << 10
)

var errPageFull = errors.New("the page is full")

// page reads one page of a table that has the columns created_at, id and record.
func page[T any](ctx context.Context, q session, table string, f filter, p sandbox.PageRequest, position func(T) (time.Time, string)) (sandbox.Page[T], error) {
	order, beyond := "DESC", "<"
	if p.OldestFirst {
		order, beyond = "ASC", ">"
	}
	if p.Cursor != "" {
		decoded, _ := base64.RawURLEncoding.DecodeString(p.Cursor)
		nanos, id, ok := strings.Cut(string(decoded), ".")
		at, err := strconv.ParseInt(nanos, 10, 64)
		if !ok || err != nil {
			return sandbox.Page[T]{}, sandbox.Errorf(sandbox.CodeInvalid, "the page cursor is not valid").
				WithHint("Pass the cursor of the previous page unchanged.")
		}
		f.and("(created_at, id) "+beyond+" (?, ?)", at, id)
	}
	query := fmt.Sprintf("SELECT record FROM %s%s ORDER BY created_at %s, id %[3]s", table, f.where(), order)
	if p.Limit > 0 {
		query += " LIMIT " + strconv.Itoa(p.Limit+1)
	}
	var found sandbox.Page[T]
	size := 0
	err := q.each(ctx, func(rows *sql.Rows) error {
		if p.Limit > 0 && (len(found.Items) == p.Limit || size > maxPageBytes) {
			found.Next = cursorAfter(position(found.Items[len(found.Items)-1]))
			return errPageFull
		}
		var data sql.RawBytes
		var item T
		if err := rows.Scan(&data); err != nil {
			return err
		}
		size += len(data)
		err := json.Unmarshal(data, &item)
		found.Items = append(found.Items, item)
		return err
	}, query, f.args...)
	if err == nil || errors.Is(err, errPageFull) {
		err = budget.Take(ctx, 2*int64(size-smallPageBytes))
	}
	if err != nil {
		return sandbox.Page[T]{}, err
	}
	return found, nil
}

// cursorAfter returns the cursor of the page that follows an item.
func cursorAfter(createdAt time.Time, id string) string {
	return base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, "%d.%s", createdAt.UnixNano(), id))
}
