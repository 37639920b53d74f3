package guest

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/brig-sandbox/brig/internal/guest/wire"
)

// user is who a command runs as, and who owns new files.
type user struct {
	name, home, shell string
	uid, gid          int
}

// readSmallFile returns the start of a file, or nothing if it can't be read.
// Anyone may have put a pipe or a huge file in its place. Every command waits
// for this, so it avoids the system calls that package os would add.
func readSmallFile(path string) []byte {
	fd, err := syscall.Open(path, syscall.O_RDONLY|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer syscall.Close(fd)
	var info syscall.Stat_t
	if syscall.Fstat(fd, &info) != nil || info.Mode&syscall.S_IFMT != syscall.S_IFREG {
		return nil
	}
	data := make([]byte, min(info.Size, 16<<20))
	n, _ := syscall.Read(fd, data)
	return data[:max(n, 0)]
}

// account is a line of /etc/passwd or /etc/group.
type account struct {
	name string
	id   int
	// rest is the fields after the id: at least three.
	rest []string
}

func readAccounts(path string) []account {
	var accounts []account
	for line := range strings.Lines(strings.TrimPrefix(string(readSmallFile(path)), "\ufeff")) {
		fields := append(strings.Split(strings.TrimSpace(line), ":"), "", "", "")
		if id, ok := parseID(fields[2]); ok && !strings.HasPrefix(line, "#") {
			accounts = append(accounts, account{fields[0], id, fields[3:]})
		}
	}
	return accounts
}

func parseID(s string) (int, bool) {
	id, err := strconv.ParseUint(s, 10, 32)
	return int(id), err == nil && id != 1<<32-1
}

// findAccount looks up a name or a number. A number and "root" need no line.
func findAccount(path, name string) (account, bool) {
	id, numeric := parseID(name)
	for _, account := range readAccounts(path) {
		if account.name == name || numeric && account.id == id {
			return account, true
		}
	}
	if name == "root" || name == "0" {
		return account{"root", 0, []string{"0", "", "/root"}}, true
	}
	return account{name, id, []string{"0", "", "/"}}, numeric
}

// lookupUser resolves "name", "uid", or either with ":group", as Docker does.
func lookupUser(spec string) (user, error) {
	name, group, _ := strings.Cut(spec, ":")
	found, ok := findAccount("/etc/passwd", cmp.Or(name, "root"))
	if !ok {
		return user{}, wire.Errorf(wire.CodeUnknownUser, "the sandbox has no user %q", name)
	}
	u := user{name: found.name, uid: found.id, home: filepath.Join("/", found.rest[2])}
	u.gid, _ = parseID(found.rest[0])
	// Not nologin or false, which would fail every program that starts $SHELL.
	if len(found.rest) > 3 && strings.HasSuffix(found.rest[3], "sh") {
		u.shell = found.rest[3]
	}
	if group != "" {
		if found, ok = findAccount("/etc/group", group); !ok {
			return user{}, wire.Errorf(wire.CodeUnknownUser, "the sandbox has no group %q", group)
		}
		u.gid = found.id
	}
	return u, nil
}

func (u user) credential() *syscall.Credential {
	groups := []uint32{uint32(u.gid)}
	for _, group := range readAccounts("/etc/group") {
		if group.id != u.gid && slices.Contains(strings.Split(group.rest[0], ","), u.name) {
			groups = append(groups, uint32(group.id))
		}
	}
	return &syscall.Credential{Uid: uint32(u.uid), Gid: uint32(u.gid), Groups: groups}
}

// accountNames names the ids of one account file.
type accountNames map[int]string

func readAccountNames(path string) accountNames {
	names := accountNames{0: "root"}
	for _, account := range slices.Backward(readAccounts(path)) {
		names[account.id] = account.name
	}
	return names
}

func (n accountNames) name(id int) string { return cmp.Or(n[id], strconv.Itoa(id)) }

// resolve returns the absolute path that p means, and its user.
func (a *agent) resolve(p wire.Path) (string, user, error) {
	a.mu.Lock()
	image := a.image
	a.mu.Unlock()
	u, err := lookupUser(cmp.Or(p.User, image.User))
	path := cmp.Or(p.Path, image.Workdir)
	if path == "~" || strings.HasPrefix(path, "~/") {
		path = "." + path[1:]
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(u.home, path)
	}
	return filepath.Clean(path), u, err
}

const (
	defaultPath  = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	systemBundle = "/etc/ssl/certs/ca-certificates.crt"
	egressCA     = "/usr/local/share/ca-certificates/brig-egress.crt"
)

// bundleVariables point the clients that bring their own roots at the system's. A root's sudoers keeps them by name.
var bundleVariables = []string{
	"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO",
	"AWS_CA_BUNDLE", "CARGO_HTTP_CAINFO", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
}

// environment returns a command's variables. The defaults yield to the image's,
// those to the sandbox's, and those to the command's.
func (a *agent) environment(u user, spec wire.CommandSpec) map[string]string {
	env := map[string]string{"PATH": defaultPath, "HOME": u.home, "USER": u.name, "LOGNAME": u.name}
	if u.shell != "" {
		env["SHELL"] = u.shell // Without it bash looks the user up, in twenty system calls.
	}
	if spec.Terminal != nil {
		env["TERM"] = "xterm-256color"
	}
	if syscall.Access(systemBundle, 0) == nil {
		for _, name := range bundleVariables {
			env[name] = systemBundle
		}
	}
	if syscall.Access(egressCA, 0) == nil {
		env["NODE_EXTRA_CA_CERTS"], env["DENO_CERT"] = egressCA, egressCA
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	maps.Copy(env, a.image.Env)
	if a.sandboxID != "" {
		env["BRIG_SANDBOX_ID"] = a.sandboxID
	}
	maps.Copy(env, a.sandboxEnv)
	maps.Copy(env, spec.Env)
	return env
}
