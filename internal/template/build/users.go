package build

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"path"
	"regexp"
	"strconv"
	"strings"

	"github.com/brig-sandbox/brig/internal/sandbox"
	"github.com/brig-sandbox/brig/internal/template/fstree"
)

const (
	maxAccountFileBytes = 16 << 20
	firstUserID         = 1000
)

var accountName = regexp.MustCompile(`^[a-zA-Z_][a-zA-Z0-9_.-]{0,31}$`)

type owner struct{ uid, gid uint32 }

type account struct {
	owner
	home string
}

// records yields the fields of each line of /etc/passwd or /etc/group, padded to seven.
func (s *stage) records(file string) iter.Seq[[7]string] {
	return func(yield func([7]string) bool) {
		data, _ := s.files.ReadFile(file, maxAccountFileBytes) // An image need not have the file.
		for line := range strings.Lines(string(data)) {
			var fields [7]string
			copy(fields[:], strings.SplitN(strings.TrimSpace(line), ":", len(fields)))
			if !yield(fields) {
				return
			}
		}
	}
}

func parseID(text string) (uint32, bool) {
	id, err := strconv.ParseUint(text, 10, 32)
	return uint32(id), err == nil
}

// account finds user[:group], each a name or a number, in the image. Empty is root.
func (s *stage) account(spec string) (account, error) {
	user, group, _ := strings.Cut(spec, ":")
	user = cmp.Or(user, "root")
	var found account
	var ok bool
	found.uid, ok = parseID(user)
	for fields := range s.records("/etc/passwd") {
		if fields[0] == user || fields[2] == user {
			found.uid, ok = parseID(fields[2])
			found.gid, _ = parseID(fields[3])
			found.home = fields[5]
			break
		}
	}
	if !ok && user != "root" {
		return account{}, sandbox.Errorf(sandbox.CodeUnknownUser, "the image has no user %.100q", user)
	}
	if group == "" {
		return found, nil
	}
	for fields := range s.records("/etc/group") {
		if fields[0] == group {
			group = fields[2]
			break
		}
	}
	found.gid, ok = parseID(group)
	if !ok && group != "root" {
		return account{}, sandbox.Errorf(sandbox.CodeUnknownUser, "the image has no group %.100q", group)
	}
	return found, nil
}

// ensureUser makes an account with a home and passwordless sudo, unless the image has it.
// It edits the files itself, since an image need not have useradd.
func (s *stage) ensureUser(ctx context.Context, name string) error {
	if _, err := s.account(name); err == nil || !accountName.MatchString(name) {
		return err
	}
	taken, groupID := map[string]bool{}, ""
	for fields := range s.records("/etc/passwd") {
		taken[fields[2]] = true
	}
	for fields := range s.records("/etc/group") {
		taken[fields[2]] = true
		if fields[0] == name {
			groupID = fields[2]
		}
	}
	id := uint32(firstUserID)
	for taken[fmt.Sprint(id)] {
		id++
	}
	user, home, shell := owner{id, id}, path.Join("/home", name), "/bin/sh"
	if s.files.Lookup("/bin/bash") != nil {
		shell = "/bin/bash"
	}

	var entries []entry
	if gid, ok := parseID(groupID); ok {
		user.gid = gid
	} else {
		entries = append(entries, s.appendLine("/etc/group", fmt.Sprintf("%s:x:%d:", name, id)))
	}
	entries = append(entries,
		s.appendLine("/etc/passwd", fmt.Sprintf("%s:x:%d:%d::%s:%s", name, user.uid, user.gid, home, shell)),
		entry{"/etc/sudoers.d/" + strings.ReplaceAll(name, ".", "_"), fstree.NewFile(0o440, []byte(name+" ALL=(ALL:ALL) NOPASSWD: ALL\n"))},
		entry{home, markNew(fstree.NewDir(0o755), user)})
	if s.files.Lookup("/etc/shadow") != nil {
		entries = append(entries, s.appendLine("/etc/shadow", name+":!:::::::"))
	}
	if skeleton := s.files.Lookup("/etc/skel"); skeleton != nil {
		for file, node := range skeleton.Walk() {
			clone := *node
			entries = append(entries, entry{path.Join(home, file), markNew(&clone, user)})
		}
	}
	return s.add(ctx, entries)
}

func (s *stage) appendLine(file, line string) entry {
	data, _ := s.files.ReadFile(file, maxAccountFileBytes)
	if len(data) > 0 && data[len(data)-1] != '\n' {
		data = append(data, '\n')
	}
	node := markNew(fstree.NewFile(0o644, append(data, line+"\n"...)), owner{})
	if _, old, _ := s.files.Resolve(file); old != nil {
		node.Perm, node.UID, node.GID = old.Perm, old.UID, old.GID
	}
	return entry{file, node}
}
