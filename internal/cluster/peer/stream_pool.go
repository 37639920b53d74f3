package peer

import (
	"slices"
	"sync"
	"time"
)

// maxIdleStreams bounds the idle connections of one poolKey.
const maxIdleStreams = 32

// poolKey is what a connection was opened for, and all that it can be used for.
type poolKey struct{ node, address, call string }

// streamPool keeps framed connections between their calls. The zero value is empty.
type streamPool struct {
	mu     sync.Mutex
	idle   map[poolKey][]*idleStream // most recently used last
	closed bool
}

type idleStream struct {
	frames *framedConn
	expiry *time.Timer
}

// take returns nil if there is no idle connection.
func (p *streamPool) take(key poolKey) *framedConn {
	p.mu.Lock()
	defer p.mu.Unlock()
	idle := p.idle[key]
	if len(idle) == 0 {
		return nil
	}
	last := idle[len(idle)-1]
	p.removeLocked(key, last)
	return last.frames
}

// put keeps a connection for idleTimeout, or closes it if there is no room.
func (p *streamPool) put(key poolKey, frames *framedConn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || len(p.idle[key]) == maxIdleStreams {
		frames.conn.Close()
		return
	}
	stream := &idleStream{frames: frames}
	stream.expiry = time.AfterFunc(idleTimeout, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.removeLocked(key, stream) {
			frames.conn.Close()
		}
	})
	if p.idle == nil {
		p.idle = map[poolKey][]*idleStream{}
	}
	p.idle[key] = append(p.idle[key], stream)
}

// removeLocked reports whether stream was still in the pool.
func (p *streamPool) removeLocked(key poolKey, stream *idleStream) bool {
	i := slices.Index(p.idle[key], stream)
	if i < 0 {
		return false
	}
	stream.expiry.Stop()
	p.idle[key] = slices.Delete(p.idle[key], i, i+1)
	if len(p.idle[key]) == 0 {
		delete(p.idle, key)
	}
	return true
}

// drop closes the idle connections of one key.
func (p *streamPool) drop(key poolKey) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dropLocked(key)
}

func (p *streamPool) dropLocked(key poolKey) {
	for _, stream := range p.idle[key] {
		stream.expiry.Stop()
		stream.frames.conn.Close()
	}
	delete(p.idle, key)
}

// close closes every idle connection, and those that are released later.
func (p *streamPool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	for key := range p.idle {
		p.dropLocked(key)
	}
}
