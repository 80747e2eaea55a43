package bench

import (
	"crypto/rand"
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/etcdplan/etcdplan/internal/backup/workload"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/runtime/process/child"
	"github.com/etcdplan/etcdplan/test/backup/workertest"
	"github.com/etcdplan/etcdplan/test/figures"
	"github.com/etcdplan/etcdplan/test/fill"
	"github.com/etcdplan/etcdplan/test/must"
	"github.com/etcdplan/etcdplan/test/s3server"
)

const (
	// Clients write values of loadValue bytes, for loadTime.
	loadValue, loadTime = 1 << 10, 20 * time.Second
	changeInterval      = 5 * time.Second
	workerMiB           = 128
)

var loadRate = flag.Int("writes", 1000, "writes a second in the benchmarks of the backup worker; lower it on a machine that cannot keep up")

// BenchmarkBackupLatency measures clients' latency while every change is backed up, beside no backup.
func BenchmarkBackupLatency(b *testing.B) {
	c := newBackedUp(b, 3)
	fill.Etcd(b, c.Client, 16<<20, fill.ObjectSize)
	var p99 figures.Pair
	for b.Loop() {
		latency := func() float64 {
			// Each run begins with the same amount of data, and a quiet disk.
			must.Have(c.Client.Compact(b.Context(), c.Put("/last")))(b)
			syscall.Sync()
			time.Sleep(settle)
			return 1000 * percentile99(c.load(func() bool { return true }).latencies)
		}
		c.startWorker()
		ours := latency()
		c.worker.Stop(time.Minute)
		p99.Add(ours, latency())
	}
	p99.Hold(b, "p99 latency in ms", p99.Baseline.Median()+max(0.1*p99.Baseline.Median(), p99.Baseline.Noise()))
}

// BenchmarkBackupAge measures how old the newest restorable write is, and the worker's memory. Each run includes a
// whole snapshot.
func BenchmarkBackupAge(b *testing.B) {
	for _, data := range []struct {
		name string
		size int64
	}{{"100MiB", 100 << 20}, {"1GiB", 1 << 30}} {
		b.Run(data.name, func(b *testing.B) {
			c := newBackedUp(b, 3)
			fill.Etcd(b, c.Client, data.size, fill.ObjectSize)
			c.startWorker()
			var ages []float64
			for run := 0; b.Loop(); run++ {
				c.config.SnapshotRequest = fmt.Sprint("run ", run)
				c.writeConfig()
				ages = append(ages, c.agesUnderLoad()...)
				must.Equal(b, c.report().Answer.Error, "")
				must.Have(c.Client.Compact(b.Context(), c.Put("/last")))(b)
			}
			b.ReportMetric(0, "ns/op")
			reportWithin(b, "s-p99-age", percentile99(ages), (changeInterval + time.Second).Seconds())
			reportWithin(b, "MiB-worker", c.peakMiB(), workerMiB)
		})
	}
}

// BenchmarkBackupCatchUp measures the memory of a worker that gets 1,000 large revisions in one reply.
func BenchmarkBackupCatchUp(b *testing.B) {
	c, peak := newBackedUp(b, 1), 0.0
	for b.Loop() {
		c.startWorker()
		first := c.report().LastSnapshot.Location
		c.worker.Stop(time.Minute)
		for i := range 1000 {
			must.Have(c.Client.Put(b.Context(), fmt.Sprint("/large/", i), randomValue(400<<10)))(b)
		}
		c.startWorker()
		must.Equal(b, filepath.Dir(c.report().LastSnapshot.Location), filepath.Dir(first))
		peak = max(peak, c.peakMiB())
		c.worker.Stop(time.Minute)
		must.Have(c.Client.Compact(b.Context(), c.Put("/last")))(b)
	}
	b.ReportMetric(0, "ns/op")
	reportWithin(b, "MiB-worker", peak, workerMiB)
}

// backedUp is a cluster, an S3 server, and the controller's own program as the worker.
type backedUp struct {
	*workertest.Cluster
	b                                  *testing.B
	program, secretDir, dir, reportURL string
	config                             cluster.WorkerConfig
	worker                             *child.Process
}

func newBackedUp(b *testing.B, members int) *backedUp {
	c := &backedUp{b: b, dir: b.TempDir()}
	c.program = filepath.Join(c.dir, "etcdplan-controller")
	if output, err := exec.Command("go", "build", "-ldflags=-s -w", "-o", c.program, "../../cmd/etcdplan-controller").CombinedOutput(); err != nil {
		b.Fatalf("%v: %s", err, output)
	}
	server := s3server.StartSeaweedFS(b, "127.0.0.1")
	c.Cluster = workertest.New(b, to, members, "--unsafe-no-fsync=false", fmt.Sprint("--quota-backend-bytes=", 8<<30)).Start()
	c.secretDir, c.config, c.reportURL = s3server.Mount(b, server.Secret()), c.Config(server.URL("bench")), c.FreeURL("http")
	c.config.ChangeInterval = changeInterval
	c.writeConfig()
	return c
}

func (c *backedUp) writeConfig() {
	file := filepath.Join(c.dir, "config.json")
	must.Check(c.b, os.WriteFile(file+".new", must.Have(json.Marshal(c.config))(c.b), 0o600))
	must.Check(c.b, os.Rename(file+".new", file))
}

// startWorker starts a worker as its pod would, and waits until the backup is current.
func (c *backedUp) startWorker() {
	cmd := exec.Command(c.program, workload.WorkerCommand, "--config="+filepath.Join(c.dir, "config.json"), "--tls-dir="+c.TLSDir,
		"--credentials-dir="+c.secretDir, "--spool-dir="+filepath.Join(c.dir, "spool"), "--listen="+strings.TrimPrefix(c.reportURL, "http://"))
	cmd.Env = []string{"GOMEMLIMIT=" + workload.WorkerMemory}
	if testing.Verbose() {
		cmd.Stderr = os.Stderr
	}
	worker, began := must.Have(child.Start(cmd))(c.b), time.Now()
	c.worker = worker
	c.b.Cleanup(func() { worker.Stop(0) })
	for report := c.report(); !report.CurrentAt.After(began); report = c.report() {
		if time.Sleep(100 * time.Millisecond); time.Since(began) > 10*time.Minute || worker.Err() != nil {
			c.b.Fatalf("the backup is not current: the worker has ended with %v, and reports %+v", worker.Err(), report)
		}
	}
}

// report returns the worker's report, which is empty until the worker listens.
func (c *backedUp) report() cluster.WorkerReport {
	var status struct{ Report cluster.WorkerReport }
	if response, err := http.Get(c.reportURL + "/report"); err == nil {
		defer func() { _ = response.Body.Close() }()
		must.Check(c.b, json.NewDecoder(response.Body).Decode(&status))
	}
	return status.Report
}

// peakMiB returns the most memory that the worker has had resident, which includes the program's own pages.
func (c *backedUp) peakMiB() float64 {
	status := must.Have(os.ReadFile(fmt.Sprintf("/proc/%d/status", c.worker.PID())))(c.b)
	return must.Have(strconv.ParseFloat(string(regexp.MustCompile(`VmHWM:\s*(\d+) kB`).FindSubmatch(status)[1]), 64))(c.b) / 1024
}

// written is what clients have seen of their writes.
type written struct {
	// latencies are in seconds, from the time at which each write was due.
	latencies []float64
	// acknowledged has the time of each revision.
	acknowledged map[int64]time.Time
}

// load writes at a steady rate for loadTime, and then on until done says so. A slow write delays no other.
func (c *backedUp) load(done func() bool) written {
	w := written{acknowledged: map[int64]time.Time{}}
	var mu sync.Mutex
	var writes sync.WaitGroup
	began := time.Now()
	for i := 0; time.Since(began) < loadTime || !done(); i++ {
		due := began.Add(time.Duration(i) * time.Second / time.Duration(*loadRate))
		time.Sleep(time.Until(due))
		writes.Go(func() {
			response, err := c.Client.Put(c.b.Context(), fmt.Sprint("/load/", i%5000), randomValue(loadValue))
			mu.Lock()
			defer mu.Unlock()
			if w.latencies = append(w.latencies, time.Since(due).Seconds()); err == nil {
				w.acknowledged[response.Header.Revision] = time.Now()
			}
		})
	}
	writes.Wait()
	if failed := len(w.latencies) - len(w.acknowledged); failed > 0 {
		c.b.Errorf("%d of %d writes have failed", failed, len(w.latencies))
	}
	return w
}

// agesUnderLoad samples the age of the newest restorable write, in seconds, until the snapshot request is answered.
func (c *backedUp) agesUnderLoad() (ages []float64) {
	began, answered, loaded := time.Now(), make(chan struct{}), make(chan written)
	go func() {
		loaded <- c.load(func() bool {
			select {
			case <-answered:
				return true
			default:
				return false
			}
		})
	}()
	answer := sync.OnceFunc(func() { close(answered) })
	restorable := map[time.Time]int64{}
	for ticks := time.Tick(50 * time.Millisecond); ; {
		select {
		case <-ticks:
			report := c.report()
			restorable[time.Now()] = report.Revision
			if report.Answer != nil && report.Answer.Request == c.config.SnapshotRequest {
				answer()
			}
		case w := <-loaded:
			for at, revision := range restorable {
				acknowledged, ofLoad := w.acknowledged[revision]
				if !ofLoad {
					acknowledged = began
				}
				ages = append(ages, at.Sub(acknowledged).Seconds())
			}
			return ages
		}
	}
}

func randomValue(size int) string {
	value := make([]byte, size)
	_, _ = rand.Read(value) // it never fails
	return string(value)
}

func percentile99(values []float64) float64 {
	return slices.Sorted(slices.Values(values))[len(values)*99/100]
}
