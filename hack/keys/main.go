// Command keys writes, counts or deletes the keys under a prefix, in a rehearsal that is holding. It stands in for
// etcdctl, so that the demo needs only Go.
package main

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/etcdplan/etcdplan/internal/pki"
)

type action func(ctx context.Context, client *clientv3.Client, prefix string) error

var actions = map[string]action{"put": put, "count": count, "delete": remove}

func main() {
	if len(os.Args) != 4 || actions[os.Args[2]] == nil {
		fmt.Fprintln(os.Stderr, "usage: keys DIR {put|count|delete} PREFIX")
		os.Exit(2)
	}
	if err := run(os.Args[1], actions[os.Args[2]], os.Args[3]); err != nil {
		fmt.Fprintln(os.Stderr, "keys:", err)
		os.Exit(1)
	}
}

func run(dir string, act action, prefix string) error {
	client, err := connect(dir)
	if err != nil {
		return err
	}
	defer func() { _ = client.Close() }()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	return act(ctx, client, prefix)
}

func put(ctx context.Context, client *clientv3.Client, prefix string) error {
	const keys = 100
	var revision int64
	for i := range keys {
		written, err := client.Put(ctx, fmt.Sprintf("%sorder-%03d", prefix, i), rand.Text())
		if err != nil {
			return err
		}
		revision = written.Header.Revision
	}
	fmt.Printf("Wrote %d keys, up to revision %d\n", keys, revision)
	return nil
}

func count(ctx context.Context, client *clientv3.Client, prefix string) error {
	found, err := client.Get(ctx, prefix, clientv3.WithPrefix())
	if err != nil {
		return err
	}
	if found.Count == 0 {
		fmt.Println("No keys")
		return nil
	}
	sum := sha256.New()
	for _, pair := range found.Kvs {
		fmt.Fprintf(sum, "%q %q %d\n", pair.Key, pair.Value, pair.ModRevision)
	}
	fmt.Printf("%d keys, with the checksum %.6x\n", found.Count, sum.Sum(nil))
	return nil
}

func remove(ctx context.Context, client *clientv3.Client, prefix string) error {
	began := time.Now()
	deleted, err := client.Delete(ctx, prefix, clientv3.WithPrefix())
	if err == nil {
		fmt.Printf("Deleted %d keys just after %s\n", deleted.Deleted, began.UTC().Format("2006-01-02T15:04:05.000Z"))
	}
	return err
}

func connect(dir string) (*clientv3.Client, error) {
	listed, err := os.ReadFile(filepath.Join(dir, "members.json"))
	if err != nil {
		return nil, err
	}
	var members []struct{ ClientURL string }
	if err := json.Unmarshal(listed, &members); err != nil || len(members) == 0 {
		return nil, errors.Join(errors.New("members.json lists no member"), err)
	}
	certificates := filepath.Join(dir, "pki")
	config, err := pki.LoadClientTLS(filepath.Join(certificates, "ca.crt"), filepath.Join(certificates, "client.crt"), filepath.Join(certificates, "client.key"))
	if err != nil {
		return nil, err
	}
	return clientv3.New(clientv3.Config{Endpoints: []string{members[0].ClientURL}, TLS: config, Logger: zap.NewNop()})
}
