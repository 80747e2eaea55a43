package rehearsal

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"fmt"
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
	// WriteInterval is the time between a rehearsal's writes, which gives 200 writes a second.
	WriteInterval = 5 * time.Millisecond
	// GCPercent is the garbage collector's setting for a process that has a writer. Frequent collections take CPU time
	// from the members, and would count as pauses.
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
	// GivenUp counts acknowledged writes from after the point that a recovery was ordered to go back to. They are not Lost.
	GivenUp int `json:"givenUp"`
	// LongestPauseMs is the longest time without an acknowledgement.
	LongestPauseMs int64 `json:"longestPauseMs"`
	// ReadBack is false if no member answered when the writes were read back. Lost then means nothing.
	ReadBack bool `json:"readBack"`
	// Refusal says why no write succeeds although the cluster matches the plan. Otherwise it is empty.
	Refusal string `json:"refusal"`
}

// Writer puts new keys at a steady rate. It does not wait for earlier writes, so it behaves like many clients. It
// remembers every write that etcd acknowledged.
type Writer struct {
	tls       *tls.Config
	endpoints func() []string
	prefix    string
	next      int

	mu           sync.Mutex
	acknowledged map[string]write
	// recoveredAt holds the last revision that must survive, by the ID of a cluster that a recovery replaces.
	recoveredAt map[string]int64
	figures     Writes
	lastAck     time.Time
	lastErr     error
}

// write is an acknowledged write, with the cluster and the revision that it got.
type write struct {
	value, clusterID string
	revision         int64
}

// NewWriter returns a writer that follows the current result of endpoints. It begins to write once there is an
// endpoint.
func NewWriter(config *tls.Config, endpoints func() []string) *Writer {
	return &Writer{tls: config, endpoints: endpoints, prefix: "/etcdplan/" + rand.Text()[:8] + "/", acknowledged: map[string]write{}, recoveredAt: map[string]int64{}}
}

// ExpectRecovery lets a recovery give up the writes that a cluster has acknowledged after a revision.
func (w *Writer) ExpectRecovery(clusterID string, revision int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.recoveredAt[clusterID] = revision
}

// Start writes until finish is called, which reads back every write that was ever
// acknowledged, and returns the figures since Start.
func (w *Writer) Start(interval time.Duration) (finish func(context.Context) Writes) {
	w.figures, w.lastAck = Writes{}, time.Time{}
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

// Figures returns the figures since Start.
func (w *Writer) Figures() Writes {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.figures
}

// ExpectWrite waits for one more acknowledgement, and sets Refusal if none comes. A cluster can match its plan and
// still accept no writes, for example with a tiny max-request-bytes.
func (w *Writer) ExpectWrite(ctx context.Context) {
	before := w.Figures().Acknowledged
	written := func(context.Context) (bool, error) { return w.Figures().Acknowledged > before, nil }
	if err := wait.PollUntilContextTimeout(ctx, WriteInterval, readTimeout, false, written); err != nil {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.figures.Refusal = cmp.Or(w.lastErr, err).Error()
	}
}

// Dial returns a client that reconnects quickly after a member restarts.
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
	response, err := client.Put(ctx, key, value)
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
	w.acknowledged[key] = write{value, strconv.FormatUint(response.Header.ClusterId, 16), response.Header.Revision}
}

func (w *Writer) answered() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.lastAck.IsZero() {
		w.figures.LongestPauseMs = max(w.figures.LongestPauseMs, time.Since(w.lastAck).Milliseconds())
	}
	w.lastAck = time.Now()
}

// readBack counts the lost writes. It reads from every voter that answers, because a key may be missing from just one
// voter. A lost write is counted once, and then forgotten.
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
			for key, written := range w.acknowledged {
				if stored[key] != written.value {
					lost[key] = true
				}
			}
		})
	}
	reading.Wait()

	w.mu.Lock()
	defer w.mu.Unlock()
	for key := range lost {
		if point, recovered := w.recoveredAt[w.acknowledged[key].clusterID]; recovered && w.acknowledged[key].revision > point {
			w.figures.GivenUp++
		} else {
			w.figures.Lost++
		}
		delete(w.acknowledged, key)
	}
}

func (w *Writer) readAll(ctx context.Context, endpoint string) (map[string]string, error) {
	client, err := Dial(w.tls, endpoint)
	if err != nil {
		return nil, err
	}
	defer func() { _ = client.Close() }()

	stored := map[string]string{}
	// The first read has a short timeout, so that a member that is down causes little delay.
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
