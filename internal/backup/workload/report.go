package workload

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/etcdplan/etcdplan/internal/cluster"
)

// This file has both ends of the link between the controller and a worker. The controller writes a ConfigMap, and
// reads a report over HTTP. So nothing that reaches the worker's port can change what the worker does.

const (
	reportPath    = "/report"
	longestReport = 16 << 10
)

// reports uses no proxy, and follows no redirect.
var reports = &http.Client{
	Transport: &http.Transport{IdleConnTimeout: time.Minute}, Timeout: 2 * time.Second,
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// status is a worker's report, with digests of the configuration that the worker has, and of its bucket.
type status struct {
	Config string               `json:"config"`
	Bucket string               `json:"bucket"`
	Report cluster.WorkerReport `json:"report"`
}

func bucketDigest(config cluster.WorkerConfig) string {
	return digest(encode([]string{config.URL, config.BackupID}))
}

// Link is the worker's end. It is safe for concurrent use.
type Link struct {
	// File is the mounted configuration.
	File string

	mu     sync.Mutex
	latest status
}

// Config reads the configuration.
func (l *Link) Config() (config cluster.WorkerConfig, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	content, err := os.ReadFile(l.File)
	if err == nil {
		err = json.Unmarshal(content, &config)
	}
	if err != nil {
		return cluster.WorkerConfig{}, fmt.Errorf("reading the worker's configuration: %w", err)
	}
	l.latest = status{Config: digest(content), Bucket: bucketDigest(config)}
	return config, nil
}

// Handler serves a worker's report, and nothing else.
func (l *Link) Handler(report func() cluster.WorkerReport) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+reportPath, func(response http.ResponseWriter, _ *http.Request) {
		l.mu.Lock()
		current := l.latest
		l.mu.Unlock()
		current.Report = report()
		response.Header().Set("Content-Type", "application/json")
		_, _ = response.Write(encode(current)) // the controller asks again
	})
	return mux
}

func fetchStatus(ctx context.Context, address string) (fetched status, err error) {
	if address == "" {
		return fetched, errors.New("no worker runs")
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+reportPath, nil)
	if err != nil {
		return fetched, err
	}
	response, err := reports.Do(request)
	if err != nil {
		return fetched, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return fetched, errors.New(response.Status)
	}
	err = json.NewDecoder(io.LimitReader(response.Body, longestReport)).Decode(&fetched)
	return fetched, err
}
