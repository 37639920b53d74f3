package server

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/brig-sandbox/brig/internal/edge/native"
	"github.com/brig-sandbox/brig/internal/lib/version"
	"github.com/brig-sandbox/brig/internal/sandbox"
)

// storageTimeout bounds the reading of all teams' storage for one scrape.
const storageTimeout = 5 * time.Second

var (
	requestMemory = prometheus.NewDesc("brig_team_request_memory_bytes", "The memory that a team's open requests hold in this process.", []string{"team"}, nil)
	teamStorage   = prometheus.NewDesc("brig_team_storage_bytes", "What counts against a team's storage quota.", []string{"team", "part"}, nil)
	diskUsed      = prometheus.NewDesc("brig_node_disk_used_bytes", "What a kind of data takes on the node's disk.", []string{"node", "part"}, nil)
)

// collectStorage leaves out what the catalog does not answer for, so that an outage hides no other metric.
func (s *server) collectStorage(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), storageTimeout)
	defer cancel()
	teams, _ := s.catalog.Teams(ctx)
	for _, team := range teams {
		stored, err := s.catalog.Storage(ctx, team.ID)
		if err != nil {
			return
		}
		for part, bytes := range map[string]int64{
			"sandboxes": stored.Sandboxes, "machines": stored.Machines, "snapshots": stored.Snapshots,
			"volumes": stored.Volumes, "templates": stored.Templates, "build_cache": stored.BuildCache,
		} {
			out <- prometheus.MustNewConstMetric(teamStorage, prometheus.GaugeValue, float64(bytes), team.ID, part)
		}
	}
}

// metricsHandler serves Prometheus, to admins.
func (s *server) metricsHandler() http.Handler {
	state := prometheus.NewRegistry()
	state.MustRegister(prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		nodes := s.nodes()
		for _, node := range nodes {
			collectNode(node, out)
		}
		collectCluster(nodes, out)
		for team, bytes := range s.memory.Held() {
			out <- prometheus.MustNewConstMetric(requestMemory, prometheus.GaugeValue, float64(bytes), team)
		}
		s.collectStorage(out)
	}))
	return native.GuardAdmin(s.service, promhttp.HandlerFor(prometheus.Gatherers{prometheus.DefaultGatherer, state}, promhttp.HandlerOpts{}))
}

func collectNode(node sandbox.NodeInfo, out chan<- prometheus.Metric) {
	var ready, target, draining int
	for _, pool := range node.Pools {
		ready += pool.Ready
		target += pool.Target
	}
	if node.Draining {
		draining = 1
	}
	for _, gauge := range []struct {
		name, help string
		value      int
	}{
		{"sandboxes", "Running and frozen sandboxes.", node.Sandboxes},
		{"memory_bytes", "The memory for sandboxes.", node.MemoryMiB << 20},
		{"memory_promised_bytes", "The memory promised to sandboxes and warm machines.", node.ReservedMiB << 20},
		{"queued_requests", "Requests that wait for room.", node.Queued},
		{"warm_machines", "Machines ready in the warm pools.", ready},
		{"warm_machines_wanted", "Machines that the warm pools aim to hold.", target},
		{"blank_machines", "Machines started ahead with no template.", node.Blanks},
		{"blank_machines_wanted", "Blank machines that the node aims to hold.", node.BlanksWanted},
		{"draining", "1 while the node is drained.", draining},
		{"disk_bytes", "The size of the node's disk.", int(node.Disk.Total)},
		{"disk_free_bytes", "What is left of it.", int(node.Disk.Free)},
		{"disk_reserve_bytes", "The part of it that no one team may use up.", int(node.Disk.Reserve)},
		{"damaged_chunks", "Chunks in the snapshot store that are known to have no sound copy.", node.Disk.DamagedChunks},
	} {
		description := prometheus.NewDesc("brig_node_"+gauge.name, gauge.help, nil, prometheus.Labels{"node": node.ID})
		out <- prometheus.MustNewConstMetric(description, prometheus.GaugeValue, float64(gauge.value))
	}
	for part, bytes := range node.Disk.Parts {
		out <- prometheus.MustNewConstMetric(diskUsed, prometheus.GaugeValue, float64(bytes), node.ID, part)
	}
}

// collectCluster gives what an autoscaler needs. With no node that takes work, the load is 1.
func collectCluster(nodes []sandbox.NodeInfo, out chan<- prometheus.Metric) {
	var open, load, queued float64
	for _, node := range nodes {
		if queued += float64(node.Queued); node.Away || node.Draining {
			continue
		}
		if open++; node.Full {
			load++
		} else {
			load += node.Load()
		}
	}
	gauge := func(name, help string, value float64) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc("brig_cluster_"+name, help, nil, nil), prometheus.GaugeValue, value)
	}
	gauge("nodes", "Nodes that take work.", open)
	if open == 0 {
		open, load = 1, 1
	}
	gauge("load_ratio", "The mean share of those nodes' capacity that is promised.", load/open)
	gauge("queued_requests", "Requests that wait for room.", queued)
}

// startTracing sends traces to the operator's collector, if there is one.
func (s *server) startTracing(ctx context.Context) error {
	if s.config.TraceEndpoint == "" {
		return nil
	}
	endpoint, err := url.Parse(s.config.TraceEndpoint)
	if err != nil || endpoint.Scheme != "http" && endpoint.Scheme != "https" || endpoint.Host == "" {
		return s.config.invalid("otlp-endpoint", "must be a URL such as http://localhost:4318")
	}
	if endpoint.Path == "" || endpoint.Path == "/" {
		endpoint.Path = "/v1/traces"
	}
	exporter, err := otlptracehttp.New(ctx, otlptracehttp.WithEndpointURL(endpoint.String()))
	if err != nil {
		return fmt.Errorf("--otlp-endpoint: %w", err)
	}
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter), sdktrace.WithResource(resource.NewSchemaless(
		attribute.String("service.name", "brig"), attribute.String("service.version", version.Version))))
	otel.SetTracerProvider(provider)
	s.addFunc(func() {
		flush, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
		defer cancel()
		_ = provider.Shutdown(flush) // A collector that is down must not fail the server's exit.
	})
	return nil
}
