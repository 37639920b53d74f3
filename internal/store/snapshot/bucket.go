package snapshot

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/brig-sandbox/brig/internal/lib/upstream"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

const (
	// requestTimeout bounds one transfer with its retries. A pack is 8 MiB or so.
	requestTimeout   = 2 * time.Minute
	regionTimeout    = 10 * time.Second
	maxThrottlePause = 16 * time.Second
)

// bucket is the backend on an S3 service.
type bucket struct {
	client       minio.Core
	name, prefix string
}

// openBucket reads s3://BUCKET/PREFIX?endpoint=URL&region=NAME&credentials=SOURCE.
// It does not need the service to answer.
func openBucket(ctx context.Context, rawURL string, route upstream.Route) (*bucket, error) {
	invalid := func(format string, args ...any) error {
		return sandbox.Errorf(sandbox.CodeInvalid, "the snapshot store's URL "+format, args...).
			WithHint("Write it as s3://BUCKET/PREFIX?endpoint=https://HOST&region=NAME&credentials=env|file|iam.")
	}
	u, err := url.Parse(strings.TrimSpace(rawURL))
	if err != nil || u.Scheme != "s3" || u.Host == "" {
		return nil, invalid("does not start with s3://BUCKET")
	}
	if u.User != nil {
		return nil, invalid("holds credentials, which belong in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	}
	options, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return nil, invalid("has malformed options: %v", err)
	}
	for name := range options {
		if name != "endpoint" && name != "region" && name != "credentials" {
			return nil, invalid("has the unknown option %q", name)
		}
	}
	endpoint, err := url.Parse(cmp.Or(options.Get("endpoint"), "https://s3.amazonaws.com"))
	if err != nil || (endpoint.Scheme != "http" && endpoint.Scheme != "https") || strings.Trim(endpoint.Path, "/") != "" {
		return nil, invalid("has an endpoint that is not http://HOST or https://HOST")
	}
	creds, err := bucketCredentials(cmp.Or(options.Get("credentials"), "env"))
	if err != nil {
		return nil, err
	}
	secure := endpoint.Scheme == "https"
	transport, err := minio.DefaultTransport(secure)
	if err != nil {
		return nil, err
	}
	transport.ResponseHeaderTimeout = 20 * time.Second
	route.Apply(transport)
	region := options.Get("region")
	// AWS_REGION is where this host is, which the bucket need not be. With no region at all, the client asks by itself.
	if own := os.Getenv("AWS_REGION"); region == "" && own != "" {
		region = cmp.Or(askRegion(ctx, transport, endpoint.JoinPath(u.Host)), own)
	}
	client, err := minio.NewCore(endpoint.Host, &minio.Options{
		Creds: creds, Secure: secure, Transport: transport, MaxRetries: 4, Region: region,
	})
	if err != nil {
		return nil, invalid("is refused: %v", err)
	}
	b := &bucket{client: *client, name: u.Host, prefix: strings.Trim(u.Path, "/")}
	if b.prefix != "" {
		b.prefix += "/"
	}
	return b, nil
}

// askRegion returns the bucket's region, or nothing if the service does not say. S3 tells it to anyone, also in a refusal.
func askRegion(ctx context.Context, transport http.RoundTripper, bucketURL *url.URL) string {
	ctx, cancel := context.WithTimeout(ctx, regionTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodHead, bucketURL.String(), nil)
	if err != nil {
		return ""
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	return response.Header.Get("X-Amz-Bucket-Region")
}

// retryThrottled repeats a request for as long as the service asks for fewer, and ctx lasts.
// The client's own tries are few and quick, so that an outage is reported soon.
func retryThrottled(ctx context.Context, request func() error) error {
	for pause := time.Second; ; pause = min(2*pause, maxThrottlePause) {
		err := request()
		if !strings.HasPrefix(minio.ToErrorResponse(err).Code, "SlowDown") {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(pause):
		}
	}
}

// bucketCredentials uses the one source that the operator named. Only "iam"
// asks a metadata or token service.
func bucketCredentials(source string) (*credentials.Credentials, error) {
	switch source {
	case "env":
		id, secret := os.Getenv("AWS_ACCESS_KEY_ID"), os.Getenv("AWS_SECRET_ACCESS_KEY")
		if id == "" || secret == "" {
			return nil, sandbox.Errorf(sandbox.CodeInvalid, "the snapshot store needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY").
				WithHint("Set them, or add credentials=file or credentials=iam to its URL.")
		}
		return credentials.NewStaticV4(id, secret, os.Getenv("AWS_SESSION_TOKEN")), nil
	case "file":
		return credentials.NewFileAWSCredentials("", ""), nil
	case "iam":
		return credentials.NewIAM(""), nil
	default:
		return nil, sandbox.Errorf(sandbox.CodeInvalid, "the snapshot store's credentials are %q, not env, file or iam", source)
	}
}

func (b *bucket) String() string { return "s3://" + b.name + "/" + b.prefix }

// explain classes a failure as a missing file, a wrong setting, or an outage.
func (b *bucket) explain(err error) error {
	if err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	switch code := minio.ToErrorResponse(err).Code; code {
	case "NoSuchKey":
		return fs.ErrNotExist
	case "NoSuchBucket", "AccessDenied", "InvalidAccessKeyId", "SignatureDoesNotMatch", "InvalidBucketName":
		return sandbox.Errorf(sandbox.CodeInvalid, "the snapshot store %s refuses this server: %s", b, code).
			WithHint("Check that the bucket exists and that the server's credentials may list, read, write and delete in it.")
	default:
		return sandbox.Errorf(sandbox.CodeUnavailable, "the snapshot store %s failed: %v", b, err)
	}
}

func (b *bucket) write(ctx context.Context, name string, data []byte) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return b.explain(retryThrottled(ctx, func() error {
		_, err := b.client.Client.PutObject(ctx, b.name, b.prefix+name, bytes.NewReader(data), int64(len(data)),
			minio.PutObjectOptions{DisableMultipart: true, SendContentMd5: true, DisableContentSha256: true})
		return err
	}))
}

func (b *bucket) get(ctx context.Context, name string, options minio.GetObjectOptions) (body io.ReadCloser, info minio.ObjectInfo, err error) {
	err = retryThrottled(ctx, func() error {
		body, info, _, err = b.client.GetObject(ctx, b.name, b.prefix+name, options)
		return err
	})
	return body, info, err
}

func (b *bucket) read(ctx context.Context, name string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	body, _, err := b.get(ctx, name, minio.GetObjectOptions{})
	if err != nil {
		return nil, b.explain(err)
	}
	defer body.Close()
	data, err := io.ReadAll(io.LimitReader(body, maxDecoded))
	return data, b.explain(err)
}

func (b *bucket) readAt(ctx context.Context, name string, buf []byte, offset int64) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var options minio.GetObjectOptions
	if err := options.SetRange(offset, offset+int64(len(buf))-1); err != nil {
		return 0, err
	}
	body, info, err := b.get(ctx, name, options)
	if minio.ToErrorResponse(err).Code == "InvalidRange" {
		return 0, nil
	} else if err != nil {
		return 0, b.explain(err)
	}
	defer body.Close()
	// A body shorter than announced is a broken connection, not a short file.
	if info.Size >= 0 && info.Size < int64(len(buf)) {
		buf = buf[:info.Size]
	}
	n, err := io.ReadFull(body, buf)
	return n, b.explain(err)
}

func (b *bucket) exists(ctx context.Context, name string) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, err := b.client.StatObject(ctx, b.name, b.prefix+name, minio.StatObjectOptions{})
	return err == nil, ignoreMissing(b.explain(err))
}

func (b *bucket) list(ctx context.Context, folder string) (map[string]time.Time, error) {
	files := map[string]time.Time{}
	for object := range b.client.ListObjectsIter(ctx, b.name, minio.ListObjectsOptions{Prefix: b.prefix + folder, Recursive: true}) {
		if object.Err != nil {
			return nil, b.explain(object.Err)
		}
		if name := strings.TrimPrefix(object.Key, b.prefix+folder); keyPattern.MatchString(name) {
			files[name] = object.LastModified
		}
	}
	// A cancelled listing just stops, and must not pass for a whole one.
	return files, ctx.Err()
}

func (b *bucket) remove(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err := retryThrottled(ctx, func() error { return b.client.RemoveObject(ctx, b.name, b.prefix+name, minio.RemoveObjectOptions{}) })
	return ignoreMissing(b.explain(err))
}
