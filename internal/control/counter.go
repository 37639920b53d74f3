package control

import "sync"

// useCounter counts the uses of something that are in progress, by key. The zero value is ready.
type useCounter struct {
	mu   sync.Mutex
	uses map[string]int // guarded by mu
}

// acquire counts one more use of key, unless it has limit already.
func (c *useCounter) acquire(key string, limit int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.uses[key] >= limit {
		return false
	}
	if c.uses == nil {
		c.uses = map[string]int{}
	}
	c.uses[key]++
	return true
}

// release undoes a successful acquire.
func (c *useCounter) release(key string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.uses[key]--
	if c.uses[key] == 0 {
		delete(c.uses, key)
	}
}
