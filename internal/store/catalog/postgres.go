package catalog

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"

	"github.com/brig-sandbox/brig/internal/lib/keyed"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

const (
	// A process has this many connections for reading, and as many for writing.
	postgresConnections = 8
	connectTimeout      = 5 * time.Second
	// deadPeerTimeout is how long a connection may go unacknowledged before it counts as broken.
	deadPeerTimeout = 10 * time.Second
	// commitRetention is how long a writer has to learn what became of a commit.
	commitRetention = time.Hour
	// queueTimeout is how long a write waits for those of its scope and process that came before it.
	queueTimeout = 20 * time.Second
	// outageLogEvery keeps an outage from flooding the log.
	outageLogEvery = 5 * time.Second
	// escapeMark begins the stored form of text that PostgreSQL refuses.
	escapeMark = string(utf8.RuneError)
)

type postgresEngine struct {
	writers *sql.DB
	// open ends with the catalog.
	open context.Context
	// scopes lets one transaction for each scope go to the database. So a busy team takes only
	// one connection, and a process that is cut off holds up a team only once.
	scopes    keyed.Mutex
	outageLog rate.Sometimes
}

// OpenPostgres opens a cluster's catalog and migrates it. The database must
// exist. It refuses a catalog written by a newer brig, and one whose move is unfinished.
func OpenPostgres(ctx context.Context, url string) (*Catalog, error) {
	c, err := openPostgres(ctx, url)
	if err != nil {
		return nil, err
	}
	if err := c.claimForCluster(ctx); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func openPostgres(ctx context.Context, url string) (*Catalog, error) {
	config, err := pgx.ParseConfig(url)
	if err != nil || !strings.HasPrefix(url, "postgres://") && !strings.HasPrefix(url, "postgresql://") {
		// The parser's own message may quote the password.
		return nil, errors.New("the catalog's URL is not valid: write it as postgres://USER:PASSWORD@HOST/DATABASE")
	}
	config.ConnectTimeout, config.DialFunc = connectTimeout, dialWithKeepAlive
	open, stop := context.WithCancel(context.WithoutCancel(ctx))
	c := &Catalog{readers: stdlib.OpenDB(*config), writers: stdlib.OpenDB(*config), shared: true, stop: stop}
	for _, pool := range []*sql.DB{c.readers, c.writers} {
		pool.SetMaxOpenConns(postgresConnections)
		pool.SetMaxIdleConns(postgresConnections)
		pool.SetConnMaxIdleTime(30 * time.Second)
	}
	c.engine = &postgresEngine{writers: c.writers, open: open, outageLog: rate.Sometimes{Interval: outageLogEvery}}
	c.reader = session{c.engine, c.readers}
	c.direct = c.reader
	if err := migratePostgres(ctx, c.writers); err != nil {
		return nil, errors.Join(fmt.Errorf("catalog %s on %s: %w", config.Database, config.Host, err), c.Close())
	}
	return c, nil
}

// dialWithKeepAlive makes connections that break soon after the network does.
func dialWithKeepAlive(ctx context.Context, network, address string) (net.Conn, error) {
	dialer := net.Dialer{KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: deadPeerTimeout / 2, Interval: time.Second}}
	if network == "tcp" {
		dialer.Control = func(_, _ string, socket syscall.RawConn) (err error) {
			failure := socket.Control(func(fd uintptr) {
				err = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(deadPeerTimeout.Milliseconds()))
			})
			return errors.Join(failure, err)
		}
	}
	return dialer.DialContext(ctx, network, address)
}

// beginStatement marks a transaction and takes its scope's lock. The timeout frees
// that lock if the writer is cut off.
const beginStatement = `WITH mark AS (INSERT INTO commits (id, at) VALUES ($1, now()))
	SELECT set_config('idle_in_transaction_session_timeout', '5s', true),
	CASE WHEN $2 <> '' THEN pg_advisory_xact_lock(hashtextextended($2, 0)) END`

func (e *postgresEngine) transact(ctx context.Context, scope string, fn func(session) error) error {
	if scope != "" {
		wait, cancel := context.WithTimeout(ctx, queueTimeout)
		defer cancel()
		leave, err := e.scopes.Lock(wait, scope)
		if err != nil {
			return err
		}
		defer leave()
	}
	tx, err := e.writers.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	mark := sandbox.NewID("")
	defer func() { _ = tx.Rollback() }() // It does nothing after a commit.
	within := session{e, tx}
	if _, err := within.exec(ctx, beginStatement, mark, scope); err != nil {
		return err
	}
	if err := fn(within); err != nil {
		return err
	}
	if err := tx.Commit(); err != nil && !e.committed(mark) {
		return err
	}
	return nil
}

// committed waits until the database tells whether the transaction with mark
// was committed. Taking the mark waits for that transaction, or rules it out.
func (e *postgresEngine) committed(mark string) bool {
	for e.open.Err() == nil {
		var refused bool
		err := e.writers.QueryRowContext(e.open, `INSERT INTO commits AS c (id, at, refused) VALUES ($1, now(), true)
			ON CONFLICT (id) DO UPDATE SET at = now() RETURNING c.refused`, mark).Scan(&refused)
		if err == nil {
			return !refused
		}
		select {
		case <-time.After(250 * time.Millisecond):
		case <-e.open.Done():
		}
	}
	return false
}

// ForgetCommits drops the marks of old transactions. Only a cluster's catalog has any.
func (c *Catalog) ForgetCommits(ctx context.Context) (err error) {
	if c.shared {
		_, err = c.direct.exec(ctx, `DELETE FROM commits WHERE at < now() - make_interval(secs => $1)`, commitRetention.Seconds())
	}
	return err
}

// argument escapes the text that PostgreSQL refuses: NUL, and bytes that are not UTF-8.
// It also escapes what looks escaped, so that no two texts are stored alike.
func (*postgresEngine) argument(value any) any {
	if optional, ok := value.(sql.NullString); ok && optional.Valid {
		value = optional.String
	}
	if text, ok := value.(string); ok && (!utf8.ValidString(text) || strings.ContainsRune(text, 0) || strings.HasPrefix(text, escapeMark)) {
		return escapeMark + strconv.Quote(text)
	}
	return value
}

func (*postgresEngine) text(stored string) string {
	if quoted, escaped := strings.CutPrefix(stored, escapeMark); escaped {
		if text, err := strconv.Unquote(quoted); err == nil {
			return text
		}
	}
	return stored
}

func (*postgresEngine) now() string {
	return `CAST(extract(epoch FROM clock_timestamp()) * 1e9 AS BIGINT)`
}

// outages are the classes of SQLSTATE that a second try may not meet: the connection,
// a transaction's timeout or a standby, a deadlock, a lack of resources, and a shutdown.
var outages = []string{"08", "25", "40", "53", "57"}

func (e *postgresEngine) explain(err error) error {
	if err == nil || sandbox.CodeOf(err) != sandbox.CodeInternal || errors.Is(err, context.Canceled) {
		return err
	}
	_, unreachable := errors.AsType[*pgconn.ConnectError](err)
	_, broken := errors.AsType[net.Error](err)
	refusal, refused := errors.AsType[*pgconn.PgError](err)
	if unreachable || broken || refused && slices.Contains(outages, refusal.Code[:2]) ||
		errors.Is(err, driver.ErrBadConn) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, pgconn.ErrConnClosed) {
		e.outageLog.Do(func() { slog.Warn("the catalog's database does not answer", "error", err) })
		return outage{sandbox.Errorf(sandbox.CodeUnavailable, "the catalog's database does not answer").
			WithHint("Try again. Running sandboxes carry on meanwhile.").WithRetryAfter(2 * time.Second), err}
	}
	return err
}

// outage keeps its cause, which names the database's address and user, out of its text.
type outage struct{ shown, cause error }

func (o outage) Error() string   { return o.shown.Error() }
func (o outage) Unwrap() []error { return []error{o.shown, o.cause} }

func isPostgresDuplicate(err error) bool {
	const uniqueViolation = "23505"
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	return ok && refusal.Code == uniqueViolation
}
