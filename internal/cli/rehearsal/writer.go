package rehearsal

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	// WriteInterval is a rehearsal's, and gives 200 writes a second.
	WriteInterval = 5 * time.Millisecond
	// GCPercent is for a process that has a writer. Frequent collections take the members' cores, and count as pauses.
	GCPercent    = 800
	writeTimeout = 2 * time.Second
	readTimeout  = 5 * time.Second
	readPage     = 10_000
)

// Writes are a writer's figures.
type Writes struct {
	Acknowledged int `json:"acknowledged"`
	Failed       int `json:"failed"`
	// Lost counts acknowledged writes that a member turned out not to have.
	Lost int `json:"lost"`
	// LongestPauseMs is the longest time without an acknowledgement.
	LongestPauseMs int64 `json:"longestPauseMs"`
	// ReadBack is false if no member could answer, so that Lost says nothing.
	ReadBack bool `json:"readBack"`
	// Refusal is why no write succeeds although the plan is met, and otherwise empty.
	Refusal string `json:"refusal"`
}

// Writer puts a new key at a steady rate, without waiting for earlier ones, as many clients
// would. It remembers every write that etcd acknowledged.
type Writer struct {
	tls       *tls.Config
	endpoints func() []string
	prefix    string
	next      int

	mu           sync.Mutex
	acknowledged map[string]string
	figures      Writes
	lastAnswer   time.Time
	lastErr      error
}

// NewWriter writes to whatever endpoints are published at the time, once there are any.
func NewWriter(config *tls.Config, endpoints func() []string) *Writer {
	return &Writer{tls: config, endpoints: endpoints, prefix: "/etcdplan/" + rand.Text()[:8] + "/", acknowledged: map[string]string{}}
}

// Start writes until finish is called, which reads back every write that was ever
// acknowledged, and returns the figures since Start.
func (w *Writer) Start(interval time.Duration) (finish func(context.Context) Writes) {
	w.figures, w.lastAnswer = Writes{}, time.Time{}
	stop, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		w.write(interval, stop)
	}()
	return func(ctx context.Context) Writes {
		close(stop)
		<-stopped
		w.readBack(ctx)
		return w.Figures()
	}
}

// Figures are those so far.
func (w *Writer) Figures() Writes {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.figures
}

// ExpectWrite waits for one more acknowledgement, and records a refusal if none comes. A
// plan can be met by a cluster that takes no writes, as under a tiny max-request-bytes.
func (w *Writer) ExpectWrite(ctx context.Context) {
	before := w.Figures().Acknowledged
	written := func(context.Context) (bool, error) { return w.Figures().Acknowledged > before, nil }
	if err := wait.PollUntilContextTimeout(ctx, WriteInterval, readTimeout, false, written); err != nil {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.figures.Refusal = cmp.Or(w.lastErr, err).Error()
	}
}

// Dial makes a client that is quick to notice a member's return.
func Dial(config *tls.Config, endpoints ...string) (*clientv3.Client, error) {
	// gRPC's own back-off grows to two minutes, which would count as the cluster's pause.
	reconnect := grpc.ConnectParams{
		Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.5, MaxDelay: 250 * time.Millisecond},
		MinConnectTimeout: writeTimeout,
	}
	return clientv3.New(clientv3.Config{
		Endpoints: endpoints, TLS: config, Logger: zap.NewNop(), DialOptions: []grpc.DialOption{grpc.WithConnectParams(reconnect)},
	})
}

func (w *Writer) write(interval time.Duration, stop <-chan struct{}) {
	var client *clientv3.Client
	var writing sync.WaitGroup
	ticker := time.NewTicker(interval)
	defer ticker.Stop()

	for {
		switch endpoints := w.endpoints(); {
		case client == nil && len(endpoints) > 0:
			client, _ = Dial(w.tls, endpoints...) // it fails only without endpoints
			w.answered()
		case client != nil && !slices.Equal(endpoints, client.Endpoints()):
			client.SetEndpoints(endpoints...)
		}
		if client != nil {
			w.next++
			key, value, via := fmt.Sprintf("%s%08d", w.prefix, w.next), strconv.Itoa(w.next), client
			writing.Go(func() { w.put(via, key, value) })
		}

		select {
		case <-ticker.C:
		case <-stop:
			if client != nil {
				w.answered() // a pause that is still going on counts too
				writing.Wait()
				_ = client.Close()
			}
			return
		}
	}
}

func (w *Writer) put(client *clientv3.Client, key, value string) {
	ctx, cancel := context.WithTimeout(context.Background(), writeTimeout)
	defer cancel()
	_, err := client.Put(ctx, key, value)
	if err == nil {
		w.answered()
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	if err != nil {
		w.figures.Failed++
		w.lastErr = err
		return
	}
	w.figures.Acknowledged++
	w.acknowledged[key] = value
}

func (w *Writer) answered() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.lastAnswer.IsZero() {
		w.figures.LongestPauseMs = max(w.figures.LongestPauseMs, time.Since(w.lastAnswer).Milliseconds())
	}
	w.lastAnswer = time.Now()
}

// readBack asks every voter that can answer, since a key may be missing from just one.
// A lost write is counted once, and then forgotten.
func (w *Writer) readBack(ctx context.Context) {
	var reading sync.WaitGroup
	lost := map[string]bool{}
	w.figures.ReadBack = len(w.acknowledged) == 0
	for _, endpoint := range w.endpoints() {
		reading.Go(func() {
			stored, err := w.readAll(ctx, endpoint)
			w.mu.Lock()
			defer w.mu.Unlock()
			if err != nil {
				return
			}
			w.figures.ReadBack = true
			for key, value := range w.acknowledged {
				if stored[key] != value {
					lost[key] = true
				}
			}
		})
	}
	reading.Wait()

	w.mu.Lock()
	defer w.mu.Unlock()
	w.figures.Lost = len(lost)
	maps.DeleteFunc(w.acknowledged, func(key, _ string) bool { return lost[key] })
}

func (w *Writer) readAll(ctx context.Context, endpoint string) (map[string]string, error) {
	client, err := Dial(w.tls, endpoint)
	if err != nil {
		return nil, err
	}
	defer func() { _ = client.Close() }()

	stored := map[string]string{}
	// The first read is short, so that a member that is down is given up soon.
	for from, timeout, limit := w.prefix, writeTimeout, int64(1); ; timeout, limit = readTimeout, readPage {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		page, err := client.Get(ctx, from, clientv3.WithRange(clientv3.GetPrefixRangeEnd(w.prefix)), clientv3.WithLimit(limit))
		cancel()
		if err != nil {
			return nil, err
		}
		for _, pair := range page.Kvs {
			stored[string(pair.Key)], from = string(pair.Value), string(pair.Key)+"\x00"
		}
		if !page.More {
			return stored, nil
		}
	}
}
