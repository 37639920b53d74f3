package guest

import (
	"errors"
	"sync"
	"syscall"
)

// reaper is the agent's one caller of wait, for its own children and for orphans.
type reaper struct {
	// onOrphan is called after a process that nobody waits for has been reaped.
	onOrphan func()

	// mu is never held across a fork, whose child may wait for a volume.
	mu      sync.Mutex
	spawned sync.Cond
	waiting map[int]func(syscall.WaitStatus)
	// forking counts the forks that have not returned. early has the processes that ended meanwhile.
	forking int
	early   map[int]syscall.WaitStatus
	// spawns counts forks. childless is set while the agent has no child.
	spawns    int64
	childless bool
}

func newReaper(onOrphan func()) *reaper {
	r := &reaper{onOrphan: onOrphan, waiting: map[int]func(syscall.WaitStatus){}, early: map[int]syscall.WaitStatus{}, childless: true}
	r.spawned.L = &r.mu
	go r.run()
	return r
}

// spawn starts a process, and calls exited when it has ended. exited must not block.
func (r *reaper) spawn(path string, args []string, attr *syscall.ProcAttr, exited func(syscall.WaitStatus)) (int, error) {
	r.mu.Lock()
	r.forking++
	r.mu.Unlock()
	pid, err := syscall.ForkExec(path, args, attr)

	r.mu.Lock()
	defer r.mu.Unlock()
	status, ended := r.early[pid]
	r.forking--
	if r.forking == 0 {
		clear(r.early)
	}
	if err != nil {
		return 0, err
	}
	if ended {
		exited(status)
	} else {
		r.waiting[pid] = exited
	}
	r.spawns++
	r.childless = false
	r.spawned.Broadcast()
	return pid, nil
}

// awaitChildren blocks while the agent has no child. It returns the count of forks.
func (r *reaper) awaitChildren() int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.childless {
		r.spawned.Wait()
	}
	return r.spawns
}

func (r *reaper) run() {
	for {
		spawns := r.awaitChildren()
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WALL, nil)
		// A child that asked to be traced reports its stops too.
		ended := err == nil && !status.Stopped()

		r.mu.Lock()
		r.childless = errors.Is(err, syscall.ECHILD) && spawns == r.spawns
		exited := r.waiting[pid]
		if ended {
			delete(r.waiting, pid)
		}
		if ended && exited == nil && r.forking > 0 {
			r.early[pid] = status
		}
		r.mu.Unlock()

		if ended && exited != nil {
			exited(status)
		} else if ended {
			r.onOrphan()
		}
	}
}
