//go:build full

package firecracker_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// The fake is this test program under the names of Firecracker and its jailer.
// It follows version 1.16.1 of the API's specification, and refuses what that
// forbids or leaves open. It runs no guest: the files in its jail steer it.
const (
	// fakeLog lists the requests received, one a line.
	fakeLog = "/fake-requests"
	// fakeFaults is read from the jail if it exists, and else from beside the jail's
	// pool. Each line is "fail", "hang", "exit" or "reset", a space, and the start of a request.
	fakeFaults = "/fake-faults"
	// fakeWrites holds "OFFSET TEXT" lines: what the guest writes to memory before the next pause.
	fakeWrites = "/fake-writes"
)

const pageSize = 4096

// runFake never returns if the program was started as one of the fakes.
func runFake() {
	name := filepath.Base(os.Args[0])
	if name != "firecracker" && name != "jailer" {
		return
	}
	if slices.Equal(os.Args[1:], []string{"--version"}) {
		fmt.Printf("%s v1.16.1\n\n", strings.ToUpper(name[:1])+name[1:])
		os.Exit(0)
	}
	err := errors.New("started without the jailer")
	if name == "jailer" {
		err = fakeJailer()
	}
	fmt.Fprintln(os.Stderr, "fake:", err)
	os.Exit(1)
}

func fakeJailer() error {
	jailer := flag.NewFlagSet("jailer", flag.ExitOnError)
	id, program, base := jailer.String("id", "", ""), jailer.String("exec-file", "", ""), jailer.String("chroot-base-dir", "", "")
	uid, gid := jailer.Int("uid", 0, ""), jailer.Int("gid", 0, "")
	limit := jailer.String("resource-limit", "", "")
	_ = jailer.Parse(os.Args[1:])
	// Flags that turn off the seccomp filter are not known here.
	firecracker := flag.NewFlagSet("firecracker", flag.ExitOnError)
	socket := firecracker.String("api-sock", "/run/firecracker.socket", "")
	firecracker.String("level", "", "")
	_ = firecracker.Parse(jailer.Args())
	if !regexp.MustCompile(`^[a-zA-Z0-9-]{1,64}$`).MatchString(*id) || *uid == 0 || *gid == 0 || !strings.HasPrefix(*limit, "no-file=") {
		return fmt.Errorf("bad arguments %q", os.Args)
	}
	if _, err := os.Stat(*program); err != nil {
		return err
	}
	f := &fake{drives: map[string]bool{}, links: map[string]bool{}, dirty: map[int]bool{}}
	f.faults, _ = os.ReadFile(filepath.Join(*base, "../..", fakeFaults))
	root := filepath.Join(*base, filepath.Base(*program), *id, "root")
	if err := errors.Join(syscall.Chroot(root), os.Chdir("/"), os.Chown("/", *uid, *gid), syscall.Setgid(*gid), syscall.Setuid(*uid)); err != nil {
		return err
	}
	listener, err := net.Listen("unix", *socket)
	if err != nil {
		return err
	}
	return http.Serve(listener, f)
}

// schema describes a JSON object. A key that ends in "!" is required. A value is
// a kind, a list of allowed strings, a range of integers, a schema or a listOf.
type schema map[string]any

type (
	kind    string
	between [2]float64
	listOf  struct{ schema }
)

const text, boolean = kind("string"), kind("bool")

var (
	natural = between{0, math.MaxInt64}
	bucket  = schema{"size!": natural, "refill_time!": natural, "one_time_burst": natural}
	limiter = schema{"bandwidth": bucket, "ops": bucket}

	schemas = map[string]schema{
		"PUT /serial":         {"serial_out_path": text, "rate_limiter": bucket},
		"PUT /machine-config": {"vcpu_count!": between{1, 32}, "mem_size_mib!": natural, "smt": boolean, "track_dirty_pages": boolean, "huge_pages": []string{"None", "2M"}},
		"PUT /boot-source":    {"kernel_image_path!": text, "initrd_path": text, "boot_args": text},
		"PUT /drives": {
			"drive_id!": text, "is_root_device!": boolean, "is_read_only!": boolean, "path_on_host!": text,
			"cache_type": []string{"Unsafe", "Writeback"}, "io_engine": []string{"Sync", "Async"}, "rate_limiter": limiter,
		},
		"PUT /network-interfaces": {"iface_id!": text, "host_dev_name!": text, "guest_mac": text, "rx_rate_limiter": limiter, "tx_rate_limiter": limiter},
		"PUT /entropy":            {"rate_limiter": limiter},
		"PUT /balloon":            {"amount_mib!": natural, "deflate_on_oom!": boolean, "free_page_reporting": boolean},
		"PUT /actions":            {"action_type!": []string{"InstanceStart"}},
		"PUT /snapshot/load": {
			"snapshot_path!": text, "mem_backend!": schema{"backend_type!": []string{"File"}, "backend_path!": text},
			"track_dirty_pages": boolean, "resume_vm": boolean, "network_overrides": listOf{schema{"iface_id!": text, "host_dev_name!": text}},
		},
		"PUT /snapshot/create":      {"snapshot_path!": text, "mem_file_path!": text, "snapshot_type": []string{"Full", "Diff"}},
		"PATCH /vm":                 {"state!": []string{"Paused", "Resumed"}},
		"PATCH /drives":             {"drive_id!": text, "rate_limiter!": limiter},
		"PATCH /network-interfaces": {"iface_id!": text, "rx_rate_limiter": limiter, "tx_rate_limiter": limiter},
	}
)

func conforms(value, want any) bool {
	switch want := want.(type) {
	case kind:
		return fmt.Sprintf("%T", value) == string(want)
	case []string:
		s, _ := value.(string)
		return slices.Contains(want, s)
	case between:
		n, ok := value.(float64)
		return ok && n == math.Trunc(n) && n >= want[0] && n <= want[1]
	case listOf:
		items, ok := value.([]any)
		return ok && !slices.ContainsFunc(items, func(item any) bool { return !conforms(item, want.schema) })
	}
	fields, ok := value.(map[string]any)
	known := 0
	for key, wantField := range want.(schema) {
		name, required := strings.CutSuffix(key, "!")
		if field, present := fields[name]; present && conforms(field, wantField) {
			known++
		} else if present || required {
			return false
		}
	}
	return ok && known == len(fields)
}

type fake struct {
	mu     sync.Mutex
	faults []byte

	configured, hasKernel, started, paused, tracking bool
	// saved is what a snapshot keeps of the configuration: the requests that made it.
	saved         [][2]string
	drives, links map[string]bool
	memory        []byte
	dirty         map[int]bool
}

func (f *fake) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	f.mu.Lock() // Firecracker answers one request at a time.
	defer f.mu.Unlock()
	body, _ := io.ReadAll(r.Body)
	request := r.Method + " " + r.URL.Path
	if log, err := os.OpenFile(fakeLog, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600); err == nil {
		fmt.Fprintln(log, request, string(body))
		_ = log.Close()
	}
	err := f.handle(request, body)
	if err == nil {
		err = f.inject(request + " " + string(body))
	}
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
		return
	}
	fault, _ := json.Marshal(map[string]string{"fault_message": err.Error()})
	w.Header().Set("Content-Length", fmt.Sprint(len(fault)))
	w.WriteHeader(http.StatusBadRequest)
	_, _ = w.Write(fault)
	if request == "PUT /snapshot/load" { // A failed load ends the process.
		_ = http.NewResponseController(w).Flush()
		fmt.Fprintln(os.Stderr, "fake:", err)
		os.Exit(1)
	}
}

// inject acts after the request has had its effects, which is the worse case for the driver.
func (f *fake) inject(request string) error {
	faults, err := os.ReadFile(fakeFaults)
	if err != nil {
		faults = f.faults
	}
	for line := range strings.Lines(string(faults)) {
		fault, start, _ := strings.Cut(strings.TrimSpace(line), " ")
		switch {
		case !strings.HasPrefix(request, start):
		case fault == "fail":
			return errors.New("injected failure")
		case fault == "hang":
			for _, err := os.Stat(fakeFaults); err == nil; _, err = os.Stat(fakeFaults) {
				time.Sleep(time.Millisecond)
			}
		case fault == "exit":
			fmt.Fprintln(os.Stderr, "fake: injected exit")
			os.Exit(148)
		case fault == "reset":
			fmt.Println("Kernel panic - not syncing: injected reset")
			fmt.Println("[fc_vcpu 0] Unexpected exit reason on vcpu run: Shutdown")
			os.Exit(1)
		}
	}
	return nil
}

func (f *fake) handle(request string, raw []byte) error {
	route, id := request, ""
	if strings.Contains(request, "/drives/") || strings.Contains(request, "/network-interfaces/") {
		route, id = filepath.Dir(request), filepath.Base(request)
	}
	var body map[string]any
	if err := json.Unmarshal(raw, &body); err != nil || schemas[route] == nil || !conforms(body, schemas[route]) {
		return fmt.Errorf("%s %s is not in the specification", request, raw)
	}
	if id != "" && body["drive_id"] != id && body["iface_id"] != id {
		return errors.New("the ids in the path and the body differ")
	}
	if afterStart := strings.HasPrefix(route, "PATCH") || route == "PUT /snapshot/create"; afterStart != f.started {
		return fmt.Errorf("%s is not allowed when started is %t", request, f.started)
	}
	switch route {
	case "PUT /serial":
		return nil
	case "PUT /actions":
		f.started = true
		return require(f.hasKernel && f.memory != nil, "there is no kernel or no machine")
	case "PUT /snapshot/load":
		return f.load(body)
	case "PUT /snapshot/create":
		return f.create(body)
	case "PATCH /vm":
		f.runGuest()
		f.paused = body["state"] == "Paused"
		return nil
	case "PATCH /drives":
		return require(f.drives[id], "no such drive")
	case "PATCH /network-interfaces":
		return require(f.links[id], "no such interface")
	}
	f.configured, f.saved = true, append(f.saved, [2]string{request, string(raw)})
	return f.configure(route, id, body)
}

func (f *fake) configure(route, id string, body map[string]any) error {
	switch route {
	case "PUT /machine-config":
		f.memory, f.tracking = make([]byte, int(body["mem_size_mib"].(float64))<<20), body["track_dirty_pages"] == true
	case "PUT /boot-source":
		f.hasKernel = true
		return errors.Join(opens(body["kernel_image_path"], os.O_RDONLY), opens(body["initrd_path"], os.O_RDONLY))
	case "PUT /drives":
		f.drives[id] = true
		if body["is_read_only"] == true {
			return errors.Join(opens(body["path_on_host"], os.O_RDONLY), require(opens(body["path_on_host"], os.O_RDWR) != nil, "a shared drive is writable"))
		}
		return opens(body["path_on_host"], os.O_RDWR)
	case "PUT /network-interfaces":
		f.links[id] = true
		_, err := net.InterfaceByName(body["host_dev_name"].(string))
		return err
	}
	return nil
}

func (f *fake) runGuest() {
	writes, _ := os.ReadFile(fakeWrites)
	_ = os.Remove(fakeWrites)
	for line := range strings.Lines(string(writes)) {
		var offset int
		var word string
		_, _ = fmt.Sscan(line, &offset, &word)
		copy(f.memory[offset:], word)
		f.dirty[offset/pageSize] = true
	}
}

func (f *fake) load(body map[string]any) error {
	if f.configured {
		return errors.New("a snapshot can't be loaded after boot resources are configured")
	}
	state, err := os.ReadFile(body["snapshot_path"].(string))
	var requests [][2]string
	if err := errors.Join(err, json.Unmarshal(state, &requests)); err != nil {
		return err
	}
	for _, request := range requests { // Each drive opens again at its saved path.
		if err := f.handle(request[0], []byte(request[1])); err != nil {
			return err
		}
	}
	memory, err := os.Open(body["mem_backend"].(map[string]any)["backend_path"].(string))
	if err != nil {
		return err
	}
	defer memory.Close()
	f.memory, err = syscall.Mmap(int(memory.Fd()), 0, len(f.memory), syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE)
	f.started, f.paused, f.tracking = true, body["resume_vm"] != true, body["track_dirty_pages"] == true
	return err
}

func (f *fake) create(body map[string]any) error {
	diff := body["snapshot_type"] == "Diff"
	if !f.paused || diff && !f.tracking {
		return errors.New("the guest runs, or its writes are not tracked")
	}
	state, _ := json.Marshal(f.saved)
	out, err := os.OpenFile(body["mem_file_path"].(string), os.O_RDWR|os.O_CREATE, 0o600)
	if err := errors.Join(err, os.WriteFile(body["snapshot_path"].(string), state, 0o600)); err != nil {
		return err
	}
	defer out.Close()
	if info, _ := out.Stat(); info.Size() != int64(len(f.memory)) { // Any other size is silently emptied.
		err = errors.Join(out.Truncate(0), out.Truncate(int64(len(f.memory))))
	}
	old := make([]byte, pageSize)
	for page := range len(f.memory) / pageSize {
		if diff && !f.dirty[page] {
			continue
		}
		content := f.memory[page*pageSize:][:pageSize]
		if _, _ = out.ReadAt(old, int64(page*pageSize)); !bytes.Equal(old, content) {
			_, failed := out.WriteAt(content, int64(page*pageSize))
			err = errors.Join(err, failed)
		}
	}
	clear(f.dirty)
	return err
}

func opens(path any, mode int) error {
	file, err := os.OpenFile(fmt.Sprint(path), mode, 0)
	if err != nil {
		return err
	}
	return file.Close()
}

func require(ok bool, otherwise string) error {
	if ok {
		return nil
	}
	return errors.New(otherwise)
}
