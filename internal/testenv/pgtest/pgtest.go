// Package pgtest runs a real PostgreSQL server. Its callers run under [testenv.Seal].
package pgtest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/brig-sandbox/brig/internal/testenv"
)

// nobody runs the server, which refuses root.
const nobody = 65534

// Server is a PostgreSQL process and its data.
type Server struct {
	t                 owner
	address, dir, bin string
	cmd               *exec.Cmd
	databases         atomic.Int32
}

// owner is the part of [testing.TB] that a server needs.
type owner interface {
	Helper()
	Cleanup(func())
	Fatalf(format string, args ...any)
}

// process is the owner of a server that outlasts any one test.
type process struct{ cleanups []func() }

func (*process) Helper()                           {}
func (p *process) Cleanup(cleanup func())          { p.cleanups = append(p.cleanups, cleanup) }
func (*process) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }

// Main seals the process as [testenv.Main] does, gives run a server on loopback, and exits with run's result.
func Main(run func(*Server) int) {
	testenv.Seal()
	os.Exit(func() int {
		p := &process{}
		defer func() {
			for _, cleanup := range slices.Backward(p.cleanups) {
				cleanup()
			}
		}()
		return run(start(p, "127.0.0.1"))
	}())
}

// Start runs a server on an IP address of the caller's namespace until the test
// ends. It trusts every client. Commits are synced, as in production.
func Start(t testing.TB, address string) *Server {
	t.Helper()
	return start(t, address)
}

func start(t owner, address string) *Server {
	t.Helper()
	if os.Getenv("BRIG_TEST_SEALED") == "" {
		t.Fatalf("PostgreSQL runs only in a sealed network namespace")
	}
	s := &Server{t: t, address: address}
	var err error
	s.dir, err = os.MkdirTemp("", "brig-postgres-")
	s.check(err)
	t.Cleanup(func() { s.check(os.RemoveAll(s.dir)) })
	s.check(os.Chown(s.dir, nobody, nobody))
	s.findPrograms()
	if output, err := s.command("initdb", "--username=brig", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync").CombinedOutput(); err != nil {
		t.Fatalf("initdb: %v\n%s", err, output)
	}
	s.check(os.WriteFile(filepath.Join(s.dir, "data", "pg_hba.conf"), []byte("host all all all trust\n"), 0o600))
	t.Cleanup(s.Kill)
	s.Restart()
	return s
}

// findPrograms takes them from PATH, or from the test cache, which it mounts where nobody can reach it.
func (s *Server) findPrograms() {
	if initdb, err := exec.LookPath("initdb"); err == nil {
		s.bin = filepath.Dir(initdb)
		return
	}
	programs, err := os.MkdirTemp("", "brig-postgres-programs-")
	s.check(err)
	s.t.Cleanup(func() {
		_ = syscall.Unmount(programs, syscall.MNT_DETACH) // The mount may have failed.
		s.check(os.Remove(programs))
	})
	if err := syscall.Mount(filepath.Join(testenv.Cache(), "postgresql"), programs, "", syscall.MS_BIND, ""); err != nil {
		s.t.Fatalf("run `make postgresql` first: %v", err)
	}
	s.bin = filepath.Join(programs, "bin")
}

func (s *Server) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(s.bin, program), args...)
	cmd.Dir, cmd.Env = s.dir, []string{"PGDATA=" + filepath.Join(s.dir, "data"), "TZ=UTC"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}, Pdeathsig: syscall.SIGQUIT}
	return cmd
}

func (s *Server) url(database string) string {
	return fmt.Sprintf("postgres://brig@%s/%s?sslmode=disable", net.JoinHostPort(s.address, "5432"), database)
}

// NewDatabase returns the URL of an empty database.
func (s *Server) NewDatabase() string {
	s.t.Helper()
	name := fmt.Sprint("catalog", s.databases.Add(1))
	s.check(s.exec("CREATE DATABASE " + name))
	return s.url(name)
}

func (s *Server) exec(statement string) error {
	ctx := context.Background()
	conn, err := pgx.Connect(ctx, s.url("postgres"))
	if err != nil {
		return err
	}
	_, err = conn.Exec(ctx, statement)
	return errors.Join(err, conn.Close(ctx))
}

// PID is the id of the server's first process, which starts the others.
func (s *Server) PID() int { return s.cmd.Process.Pid }

// Kill ends the server at once, as a crash would. It may be repeated.
func (s *Server) Kill() {
	if s.cmd != nil {
		_ = s.cmd.Process.Signal(syscall.SIGQUIT)
		_ = s.cmd.Wait()
		s.cmd = nil
	}
}

// Restart starts a killed server on its old data, and waits until it answers.
func (s *Server) Restart() {
	s.t.Helper()
	log, err := os.Create(filepath.Join(s.dir, "log"))
	s.check(err)
	defer log.Close()
	s.cmd = s.command("postgres", "-c", "listen_addresses="+s.address, "-c", "unix_socket_directories=", "-c", "max_connections=200")
	s.cmd.Stdout, s.cmd.Stderr = log, log
	s.check(s.cmd.Start())
	for limit := time.Now().Add(2 * time.Minute); ; time.Sleep(50 * time.Millisecond) {
		err := s.exec("SELECT 1")
		if err == nil {
			return
		}
		if time.Now().After(limit) {
			output, _ := os.ReadFile(log.Name())
			s.t.Fatalf("PostgreSQL did not start: %v\n%s", err, output)
		}
	}
}

func (s *Server) check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatalf("%v", err)
	}
}
