package integration

import (
	"context"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdplan/etcdplan/internal/cli/rehearsal"
	"github.com/etcdplan/etcdplan/test/must"
)

const (
	historyClients = 4
	callInterval   = 20 * time.Millisecond
	callTimeout    = time.Second
	// Clients share two keys, and move on to new keys, because the check takes exponential time in the length of a key's
	// history.
	sharedKeys, keysLast = 2, 5 * time.Second
)

// call is a read, a write or a compare-and-swap of a key. No value is written twice, and an absent key holds "".
type call struct {
	key, write string
	swap       bool
	expected   string
}

// reply is the result of a call. found is the value that a read or a failed swap saw.
type reply struct {
	wrote bool
	found string
}

var register = porcupine.Model{
	Init: func() any { return "" },
	Step: func(state, input, output any) (bool, any) {
		held, in, out := state.(string), input.(call), output.(reply)
		if in.write != "" && (!in.swap || held == in.expected) {
			return out.wrote, in.write
		}
		return !out.wrote && out.found == held, held
	},
}

// history records the calls of concurrent clients, and their replies.
type history struct {
	etcd    *clientv3.Client
	started time.Time

	mu    sync.Mutex
	byKey map[string][]porcupine.Operation
	// unanswered writes may have taken effect, at any later time, or never.
	unanswered []porcupine.Operation
	found      map[string]bool
	swaps      int
}

func (c *testCluster) newHistory() *history {
	h := &history{started: time.Now(), byKey: map[string][]porcupine.Operation{}, found: map[string]bool{}}
	h.etcd = must.Have(rehearsal.Dial(c.TLS, c.Runtime.Endpoints(c.key)...))(c.t)
	c.t.Cleanup(func() { _ = h.etcd.Close() })
	return h
}

// recordHistory runs clients until finish, which fails the test unless etcd was linearizable.
func (c *testCluster) recordHistory(seed uint64) (finish func() (operations int)) {
	h := c.newHistory()
	ctx, stop := context.WithCancel(c.t.Context())
	var clients sync.WaitGroup
	c.t.Cleanup(func() { stop(); clients.Wait() })
	for id := range uint64(historyClients) {
		clients.Go(func() { h.act(ctx, id, rand.New(rand.NewPCG(seed, id))) })
	}
	clients.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(callInterval) {
			if endpoints := c.Runtime.Endpoints(c.key); !slices.Equal(endpoints, h.etcd.Endpoints()) {
				h.etcd.SetEndpoints(endpoints...)
			}
		}
	})

	return func() int {
		stop()
		clients.Wait()
		for _, key := range slices.Sorted(maps.Keys(h.byKey)) {
			c.eventually("a last read of "+key, func() bool { _, answered := h.do(call{key: key}); return answered })
		}
		operations, violations := h.check()
		expect(c.t, "enough swaps succeeded to prove anything", h.swaps >= 20, true)
		expect(c.t, "keys whose history is not linearizable", violations, nil)
		return operations
	}
}

func (h *history) act(ctx context.Context, id uint64, random *rand.Rand) {
	lastFound := map[string]string{}
	for n := 0; ctx.Err() == nil; n++ {
		next := call{key: fmt.Sprintf("/history/%d/%d", time.Since(h.started)/keysLast, random.IntN(sharedKeys))}
		if kind := random.IntN(4); kind > 1 {
			next.write, next.swap, next.expected = fmt.Sprint(id, "-", n), kind == 3, lastFound[next.key]
		}
		if out, answered := h.do(next); answered && !out.wrote {
			lastFound[next.key] = out.found
		}
		time.Sleep(callInterval)
	}
}

func (h *history) do(in call) (out reply, answered bool) {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	operation := porcupine.Operation{Input: in, Call: int64(time.Since(h.started))}
	out, err := in.send(ctx, h.etcd)
	operation.Output, operation.Return = out, int64(time.Since(h.started))

	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case err == nil:
		h.byKey[in.key], h.found[out.found] = append(h.byKey[in.key], operation), true
		if in.swap && out.wrote {
			h.swaps++
		}
	case in.write != "":
		operation.Output, operation.Return = reply{wrote: true}, math.MaxInt64
		h.unanswered = append(h.unanswered, operation)
	}
	return out, err == nil
}

func (in call) send(ctx context.Context, etcd *clientv3.Client) (out reply, err error) {
	var read *clientv3.GetResponse
	switch {
	case in.write == "":
		read, err = etcd.Get(ctx, in.key)
	case !in.swap:
		_, err = etcd.Put(ctx, in.key, in.write)
	default:
		holds := clientv3.Compare(clientv3.Value(in.key), "=", in.expected)
		if in.expected == "" {
			holds = clientv3.Compare(clientv3.Version(in.key), "=", 0)
		}
		var swap *clientv3.TxnResponse
		swap, err = etcd.Txn(ctx).If(holds).Then(clientv3.OpPut(in.key, in.write)).Else(clientv3.OpGet(in.key)).Commit()
		if err == nil && !swap.Succeeded {
			read = (*clientv3.GetResponse)(swap.Responses[0].GetResponseRange())
		}
	}
	if out.wrote = read == nil; read != nil && len(read.Kvs) > 0 {
		out.found = string(read.Kvs[0].Value)
	}
	return out, err
}

// check returns the keys whose history is not linearizable, or whose check timed out. It leaves out an unanswered write
// that no client saw: no other call can depend on that write, because a swap expects only a value that was seen.
func (h *history) check() (operations int, violations []string) {
	for _, operation := range h.unanswered {
		if in := operation.Input.(call); h.found[in.write] {
			h.byKey[in.key] = append(h.byKey[in.key], operation)
		}
	}
	for key, history := range h.byKey {
		operations += len(history)
		if verdict := porcupine.CheckOperationsTimeout(register, history, waitTimeout); verdict != porcupine.Ok {
			violations = append(violations, fmt.Sprintf("%s (%s)", key, verdict))
		}
	}
	return operations, violations
}

// The fault tests rely on the history check to detect a lost write.
func TestHistoryNoticesALostWrite(t *testing.T) {
	c := newEnv(t).running(planned(1, v37))
	h := c.newHistory()
	for _, key := range []string{"kept", "lost"} {
		for _, in := range []call{{write: "old"}, {write: "refused", swap: true}, {write: "new", swap: true, expected: "old"}, {}} {
			if in.key = key; key == "lost" && in.write == "" {
				must.Have(h.etcd.Put(c.deadline(), key, "old"))(t)
			}
			c.eventually("an answer", func() bool { _, answered := h.do(in); return answered })
		}
	}
	_, violations := h.check()
	expect(t, "violations", violations, []string{"lost (Illegal)"})
}
