// Package s3test runs a real S3 service, SeaweedFS, on loopback. Its callers
// run under [testenv.Seal], so the service can reach nothing else.
package s3test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/brig-sandbox/brig/internal/testenv"
)

// The service's one bucket, and the credentials that it accepts.
const (
	Bucket    = "snapshots"
	AccessKey = "test-access"
	SecretKey = "test-secret"
)

// Service is a SeaweedFS process and its data.
type Service struct {
	t      testing.TB
	Client *minio.Client
	dir    string
	args   []string
	cmd    *exec.Cmd
}

// Start runs a service until the test ends, and returns once it takes writes.
func Start(t testing.TB) *Service {
	t.Helper()
	if os.Getenv("BRIG_TEST_SEALED") == "" {
		t.Fatal("the S3 service runs only in a sealed network namespace")
	}
	s := &Service{t: t, dir: t.TempDir()}
	config := filepath.Join(s.dir, "s3.json")
	s.check(os.WriteFile(config, fmt.Appendf(nil,
		`{"identities":[{"name":"test","credentials":[{"accessKey":%q,"secretKey":%q}],"actions":["Admin"]}]}`, AccessKey, SecretKey), 0o600))
	// Below the ephemeral range, and by process, as socket files in /tmp are named after ports.
	port := 10000 + os.Getpid()%2000*4
	s.args = strings.Fields(fmt.Sprintf(`server -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.peers=none
		-master.port=%d -volume.port=%d -filer.port=%d -s3.port=%d -s3 -s3.port.iceberg=0
		-master.volumeSizeLimitMB=256 -volume.max=32 -volume.minFreeSpace=0 -dir=. -s3.config=s3.json`, port, port+1, port+2, port+3))
	var err error
	s.Client, err = minio.New(fmt.Sprintf("127.0.0.1:%d", port+3), &minio.Options{
		Creds: credentials.NewStaticV4(AccessKey, SecretKey, ""), Region: "us-east-1", MaxRetries: 1,
	})
	s.check(err)
	t.Cleanup(func() {
		s.Kill()
		for offset := range 4 {
			for _, p := range []int{port + offset, port + offset + 10000} {
				sockets, _ := filepath.Glob(fmt.Sprintf("/tmp/seaweedfs-*-%d.sock", p))
				for _, socket := range sockets {
					_ = os.Remove(socket)
				}
			}
		}
	})
	s.Restart()
	return s
}

// URL returns a snapshot store's URL for a prefix of the bucket.
func (s *Service) URL(prefix string) string {
	return fmt.Sprintf("s3://%s/%s?endpoint=%s&region=us-east-1", Bucket, prefix, s.Client.EndpointURL())
}

// Kill ends the service at once. It may be repeated.
func (s *Service) Kill() {
	if s.cmd != nil {
		_ = s.cmd.Process.Kill()
		_ = s.cmd.Wait()
		s.cmd = nil
	}
}

// Restart starts a killed service on its old data, and waits until it takes writes.
func (s *Service) Restart() {
	s.t.Helper()
	weed, err := exec.LookPath("weed")
	if err != nil {
		weed = filepath.Join(testenv.Cache(), "seaweedfs", "bin", "weed")
	}
	log, err := os.Create(filepath.Join(s.dir, "log"))
	s.check(err)
	defer log.Close()
	cmd := exec.Command(weed, s.args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = s.dir, log, log
	cmd.Env = []string{"HOME=" + s.dir, "TMPDIR=" + s.dir}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		s.t.Fatalf("run `make seaweedfs` first: %v", err)
	}
	s.cmd = cmd

	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	defer cancel()
	for {
		_ = s.Client.MakeBucket(ctx, Bucket, minio.MakeBucketOptions{}) // The write below tells whether it exists.
		_, err := s.Client.PutObject(ctx, Bucket, "ready", strings.NewReader("ready"), 5, minio.PutObjectOptions{})
		if err == nil {
			return
		}
		if ctx.Err() != nil {
			output, _ := os.ReadFile(log.Name())
			s.t.Fatalf("the S3 service did not start: %v\n%s", err, output)
		}
		time.Sleep(100 * time.Millisecond)
	}
}

// Size returns how many bytes the objects under a prefix hold.
func (s *Service) Size(prefix string) (total int64) {
	s.t.Helper()
	for object := range s.Client.ListObjectsIter(s.t.Context(), Bucket, minio.ListObjectsOptions{Prefix: prefix, Recursive: true}) {
		s.check(object.Err)
		total += object.Size
	}
	return total
}

func (s *Service) check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}
