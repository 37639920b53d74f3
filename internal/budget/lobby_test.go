package budget

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

type pipes chan net.Conn

func (p pipes) Accept() (net.Conn, error) {
	if conn, ok := <-p; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}
func (p pipes) Close() error { return nil }
func (pipes) Addr() net.Addr { return &net.TCPAddr{} }

// serve returns a function that connects to a governed server and sends text. The server
// admits each request as the team in its path, and answers once the request's body has ended.
func serve(t *testing.T, m *Memory) (send func(text string) net.Conn) {
	listener := make(pipes)
	web := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := Admit(r.Context(), r.URL.Path, ""); err != nil {
			w.Header().Set("Connection", "close")
			w.WriteHeader(http.StatusTooManyRequests)
			return
		}
		_, _ = io.Copy(io.Discard, r.Body)
	})}
	m.Govern(web)
	var serving sync.WaitGroup
	serving.Go(func() { _ = web.Serve(new(Lobby).Listener(listener)) })
	t.Cleanup(func() {
		close(listener)
		serving.Wait()
		time.Sleep(time.Minute) // The server lingers over refused connections.
	})
	return func(text string) net.Conn {
		near, far := net.Pipe()
		t.Cleanup(func() { _ = near.Close() })
		listener <- far
		_, _ = io.WriteString(near, text) // It may be closed meanwhile.
		return near
	}
}

func begin(team string) string {
	return "POST /" + team + " HTTP/1.1\r\nHost: h\r\nContent-Length: 1\r\n"
}

// finish sends the rest of a request, and returns the answer's status, or 0 if the connection is closed.
func finish(conn net.Conn, rest string) int {
	go func() { _, _ = io.WriteString(conn, rest) }()
	answer, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return 0
	}
	defer answer.Body.Close()
	return answer.StatusCode
}

func TestAFullLobbyClosesTheHeaviestAndThenTheOldest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		send := serve(t, NewMemory(256*mib))
		admitted, slow, oldest := send(begin("a")+"\r\n"), send(begin("a")), send(begin("a"))
		served := 0
		var heavy []net.Conn
		for range 2 * lobbySize / 200_000 {
			heavy = append(heavy, send(begin("a")+"Padding: "+strings.Repeat("x", 200_000)))
		}
		synctest.Wait()
		for _, conn := range heavy {
			if finish(conn, "\r\n\r\n.") != 0 {
				served++
			}
		}
		if status := finish(slow, "\r\n."); status != http.StatusOK || served == 0 || served > len(heavy)/2 {
			t.Errorf("a slow request got %d, and %d of %d heavy ones were kept", status, served, len(heavy))
		}

		for range lobbySize / connWeight {
			send("")
		}
		synctest.Wait()
		if got := [2]int{finish(oldest, "\r\n."), finish(admitted, ".")}; got != [2]int{0, http.StatusOK} {
			t.Errorf("the oldest stranger and an admitted request got %v", got)
		}
	})
}

func TestHeavyConnectionsWaitForTheClosedOnesToGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		queue := make(pipes, 1)
		listener := new(Lobby).Listener(queue)
		var accepted []net.Conn
		// receive returns a channel that is closed once the server has read size bytes, or failed to.
		receive := func(size int) <-chan struct{} {
			near, far := net.Pipe()
			queue <- far
			conn, _ := listener.Accept()
			accepted = append(accepted, conn)
			done := make(chan struct{})
			go func() { _, _ = near.Write(make([]byte, size)) }()
			go func() {
				defer close(done)
				_, _ = io.CopyN(io.Discard, conn, int64(size))
			}()
			synctest.Wait()
			return done
		}
		for range (lobbySize + 2*maxLeaving) / 200_000 {
			receive(200_000)
		}
		heavy, closed := receive(200_000), accepted[:lobbySize/200_000]
		<-receive(1000)
		select {
		case <-heavy:
			t.Error("a heavy header was read while the closed connections still held theirs")
		default:
		}
		for _, conn := range closed {
			_ = conn.Close()
		}
		<-heavy
	})
}

func TestATeamWithTooManyOpenRequestsIsRefusedAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := NewMemory(10 * requestCost)
		send := serve(t, m)
		var last net.Conn
		for range 10 {
			last = send(begin("a") + "\r\n")
			synctest.Wait()
		}
		if got := [2]int{finish(last, "."), finish(send(begin("b")), "\r\n.")}; got != [2]int{http.StatusTooManyRequests, http.StatusOK} {
			t.Errorf("the crowded team and another got %v", got)
		}
		if synctest.Wait(); m.Held()["/a"] == 0 || m.Held()["/b"] != 0 {
			t.Errorf("the teams hold %v", m.Held())
		}
	})
}
