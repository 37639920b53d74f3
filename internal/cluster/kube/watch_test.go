package kube

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	coordination "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/rest"
)

// listServer lists leases, and keeps each watch open and silent until the next change.
type listServer struct {
	mu      sync.Mutex
	list    *coordination.LeaseList // nil during an outage
	watches []*io.PipeWriter
}

func (s *listServer) set(list *coordination.LeaseList) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.list = list
	for _, watch := range s.watches {
		watch.Close()
	}
	s.watches = nil
}

func (s *listServer) RoundTrip(r *http.Request) (*http.Response, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	response := &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}, Body: http.NoBody}
	switch query := r.URL.Query(); {
	case s.list == nil:
		return nil, errors.New("the API server is down")
	case query.Has("sendInitialEvents"):
		response.StatusCode = http.StatusBadRequest
	case query.Has("watch"):
		body, watch := io.Pipe()
		s.watches = append(s.watches, watch)
		response.Body = body
	default:
		data, err := json.Marshal(s.list)
		if err != nil {
			return nil, err
		}
		response.Body = io.NopCloser(bytes.NewReader(data))
	}
	return response, nil
}

func TestAWatchCatchesUpSoonAfterAnOutage(t *testing.T) {
	// These sleep by the real clock, which is years ahead of the simulated one.
	handlers := runtime.ErrorHandlers
	runtime.ErrorHandlers = nil
	defer func() { runtime.ErrorHandlers = handlers }()

	synctest.Test(t, func(t *testing.T) {
		server := new(listServer)
		defer server.set(nil)
		c, err := newClient(&rest.Config{Host: "http://kubernetes.invalid", Transport: server}, "namespace", "cluster")
		if err != nil {
			t.Fatal(err)
		}
		listOf := func(version string, nodes ...string) *coordination.LeaseList {
			list := new(coordination.LeaseList)
			list.SetGroupVersionKind(coordination.SchemeGroupVersion.WithKind("LeaseList"))
			list.ResourceVersion = version
			for _, node := range nodes {
				list.Items = append(list.Items, *c.object(Lease{Node: node, Version: version}))
			}
			return list
		}
		var mu sync.Mutex
		versions := map[string]string{}
		expect := func(want map[string]string) {
			t.Helper()
			mu.Lock()
			defer mu.Unlock()
			if !maps.Equal(versions, want) {
				t.Errorf("got %v, want %v", versions, want)
			}
		}
		seen := func(lease Lease) {
			mu.Lock()
			defer mu.Unlock()
			versions[lease.Node] = lease.Version
		}

		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
		defer cancel()
		if err := c.Watch(ctx, seen); err == nil {
			t.Fatal("a watch began during an outage")
		}
		server.set(listOf("1", "kept", "deleted"))
		if err := c.Watch(ctx, seen); err != nil {
			t.Fatal(err)
		}
		expect(map[string]string{"kept": "1", "deleted": "1"})

		server.set(nil)
		time.Sleep(90 * time.Second)
		server.set(listOf("2", "kept", "added"))
		time.Sleep(5 * time.Second)
		expect(map[string]string{"kept": "2", "deleted": "", "added": "2"})
	})
}
