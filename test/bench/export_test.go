package bench

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	etcdutl "go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"

	"github.com/etcdplan/etcdplan/internal/backup"
	"github.com/etcdplan/etcdplan/internal/backup/store"
	"github.com/etcdplan/etcdplan/internal/snapshot/source"
	"github.com/etcdplan/etcdplan/test/backup/workertest"
	"github.com/etcdplan/etcdplan/test/figures"
	"github.com/etcdplan/etcdplan/test/fill"
	"github.com/etcdplan/etcdplan/test/freeports"
	"github.com/etcdplan/etcdplan/test/must"
)

const (
	// Changes have random values of changeSize bytes, which do not compress, and go round changedKeys keys.
	changeSize, changedKeys = 1 << 10, 10_000
	exportMemoryMiB         = 256
)

// BenchmarkExportRevisions exports a million revisions, beside a replay of a sample through an embedded etcd.
func BenchmarkExportRevisions(b *testing.B) {
	const revisions, sample = 1_000_000, 20_000
	backups := writeBackups(b, 0, revisions, 1000)
	var micros figures.Pair
	var memory figures.Runs
	for b.Loop() {
		seconds, peak := backups.export(b)
		micros.Add(seconds*1e6/revisions, replayThroughEtcd(b, sample)*1e6/sample)
		memory = append(memory, peak)
	}
	micros.Hold(b, "µs for each revision", micros.Baseline.Median()/20)
	fmt.Printf("  %.1f times the baseline's rate\n", micros.Baseline.Median()/micros.Ours.Median())
	holdExportMemory(b, memory)
}

// BenchmarkExportSnapshot exports 1 GiB and an hour of changes, beside etcdutl's restore of the snapshot alone.
func BenchmarkExportSnapshot(b *testing.B) {
	backups := writeBackups(b, 1<<30, 3600*100, 100)
	var times figures.Pair
	var memory figures.Runs
	for b.Loop() {
		seconds, peak := backups.export(b)
		dir := b.TempDir()
		syscall.Sync()
		began := time.Now()
		must.Check(b, etcdutl.NewV3(zap.NewNop()).Restore(etcdutl.RestoreConfig{
			SnapshotPath: backups.snapshot, OutputDataDir: dir, Name: "m", PeerURLs: []string{"http://127.0.0.1:2380"}, InitialCluster: "m=http://127.0.0.1:2380",
		}))
		times.Add(seconds, time.Since(began).Seconds())
		memory = append(memory, peak)
		must.Check(b, os.RemoveAll(dir))
	}
	times.Hold(b, "seconds", 3*times.Baseline.Median())
	holdExportMemory(b, memory)
}

func holdExportMemory(b *testing.B, peaks figures.Runs) {
	fmt.Printf("  %-26s %-24s limit %d\n", "peak memory in MiB", peaks, exportMemoryMiB)
	if slices.Max(peaks) > exportMemoryMiB {
		b.Errorf("an export took %.0f MiB", slices.Max(peaks))
	}
}

// storedBackups is a directory of backups, with the plain snapshot that they begin with.
type storedBackups struct {
	command, dir, snapshot string
	revision               int64
}

// writeBackups stores a real etcd's snapshot, and then changes at a rate, in a segment for every 5 s.
func writeBackups(b *testing.B, size int64, revisions, perSecond int) storedBackups {
	work, ctx := b.TempDir(), b.Context()
	s := storedBackups{command: filepath.Join(work, "etcdplan"), dir: filepath.Join(work, "backups"), snapshot: filepath.Join(work, "snapshot.db")}
	build := exec.Command("go", "build", "-ldflags=-s -w", "-o", s.command, "../../cmd/etcdplan")
	build.Stderr = os.Stderr
	must.Check(b, build.Run())

	etcd := workertest.New(b, to, 1).Start()
	fill.Etcd(b, etcd.Client, size, fill.ObjectSize)
	file := must.Have(os.Create(s.snapshot))(b)
	must.Have(io.Copy(file, must.Have(etcd.Client.SnapshotWithVersion(ctx))(b).Snapshot))(b)
	etcd.Members[0].Process.Stop(0)
	must.Check(b, os.RemoveAll(etcd.Members[0].DataDir))
	writer := backup.Writer{History: backup.NewHistory("bench", etcd.ID, time.Now().Add(-2*time.Hour))}
	taken := must.Have(writer.Snapshot(file, writer.History.Began))(b)
	must.Check(b, taken.Put(ctx, store.Dir(s.dir)))
	must.Check(b, file.Close())

	at, value := taken.Position, make([]byte, changeSize)
	for i := 0; i < revisions; {
		var content bytes.Buffer
		segment, now := must.Have(writer.Segment(&content, at))(b), at.Time
		for end := min(i+5*perSecond, revisions); i < end; i++ {
			_, _ = rand.Read(value) // it never fails
			first := taken.Position.Revision + 1
			now = now.Add(time.Second / time.Duration(perSecond))
			must.Check(b, segment.Event(&mvccpb.Event{Kv: &mvccpb.KeyValue{
				Key: []byte(changedKey(i)), Value: value, CreateRevision: first + int64(i%changedKeys), ModRevision: first + int64(i), Version: int64(1 + i/changedKeys),
			}}, now))
		}
		o, end, err := segment.Close(now)
		must.Check(b, err)
		must.Check(b, store.Dir(s.dir).Put(ctx, o.Name, &content))
		at = end
	}
	s.revision = at.Revision
	return s
}

func changedKey(i int) string { return fmt.Sprintf("/changed/object-%d", i%changedKeys) }

var peakMemory = regexp.MustCompile(`VmHWM:\s*(\d+) kB`)

// export runs the command, and returns its time and its peak resident memory in MiB. The peak is read from /proc,
// since the figure that the kernel gives after the exit includes the parent's memory.
func (s storedBackups) export(b *testing.B) (seconds, peak float64) {
	file := filepath.Join(b.TempDir(), "export.db")
	var output bytes.Buffer
	cmd := exec.Command(s.command, "backup", "export", s.dir, file)
	cmd.Stdout, cmd.Stderr = &output, &output
	syscall.Sync()
	began, done := time.Now(), make(chan error)
	must.Check(b, cmd.Start())
	go func() { done <- cmd.Wait() }()
	for ticks := time.Tick(10 * time.Millisecond); seconds == 0; {
		select {
		case err := <-done:
			if seconds = time.Since(began).Seconds(); err != nil {
				b.Fatalf("%v\n%s", err, &output)
			}
		case <-ticks:
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid)) // the process may have ended
			if found := peakMemory.FindSubmatch(status); found != nil {
				peak = max(peak, must.Have(strconv.ParseFloat(string(found[1]), 64))(b)/1024)
			}
		}
	}
	if peak == 0 {
		b.Fatal("the command's memory cannot be read from /proc")
	}
	must.Equal(b, must.Have(source.Open(file, b.TempDir()))(b).Revision, s.revision)
	must.Check(b, os.Remove(file))
	return seconds, peak
}

// replayThroughEtcd returns the seconds that a client takes to send one transaction for each revision.
func replayThroughEtcd(b *testing.B, revisions int) float64 {
	ports, config := freeports.Reserve(b, 2), embed.NewConfig()
	clientURLs, peerURLs := []url.URL{{Scheme: "http", Host: "127.0.0.1:" + ports[0]}}, []url.URL{{Scheme: "http", Host: "127.0.0.1:" + ports[1]}}
	config.ListenClientUrls, config.AdvertiseClientUrls, config.ListenPeerUrls, config.AdvertisePeerUrls = clientURLs, clientURLs, peerURLs, peerURLs
	config.Dir, config.InitialCluster, config.UnsafeNoFsync = b.TempDir(), config.InitialClusterFromName(config.Name), true
	config.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	etcd := must.Have(embed.StartEtcd(config))(b)
	defer etcd.Close()
	<-etcd.Server.ReadyNotify()
	client := must.Have(clientv3.New(clientv3.Config{Endpoints: []string{clientURLs[0].Host}, Logger: zap.NewNop()}))(b)
	defer func() { _ = client.Close() }()
	must.Have(client.Get(b.Context(), "connected"))(b)

	value := make([]byte, changeSize)
	_, _ = rand.Read(value) // it never fails
	began := time.Now()
	for i := range revisions {
		must.Have(client.Txn(b.Context()).Then(clientv3.OpPut(changedKey(i), string(value))).Commit())(b)
	}
	return time.Since(began).Seconds()
}
