package store

import (
	"bytes"
	"crypto/sha256"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"filippo.io/age"

	"github.com/etcdplan/etcdplan/internal/snapshot"
	"github.com/etcdplan/etcdplan/internal/snapshot/task"
	"github.com/etcdplan/etcdplan/test/must"
	"github.com/etcdplan/etcdplan/test/s3server"
	"github.com/etcdplan/etcdplan/test/storeserver"
)

// snapshotsAreSavedAndPruned does the work of the Job that uploads a snapshot before a version change.
func snapshotsAreSavedAndPruned(t *testing.T, server storeserver.Server, prefix string) {
	s, identity := server.Open(t, prefix), must.Have(age.GenerateX25519Identity())(t)
	named := func(day int) string {
		return snapshot.Name("c1", time.Date(2020, time.January, day, 0, 0, 0, 0, time.UTC))
	}
	// A snapshot is whole pages, followed by their checksum.
	synthetic := func(seed byte, size int) []byte {
		sum := sha256.Sum256(noise(seed, size))
		return append(noise(seed, size), sum[:]...)
	}
	upload := func(day int, content []byte, owner string, recipients ...string) (string, error) {
		file := filepath.Join(t.TempDir(), named(day))
		must.Check(t, os.WriteFile(file, content, 0o600))
		return task.Upload(t.Context(), file, task.Destination{
			ClusterID: "c1", Keep: 2, Owner: owner, URL: server.URL(prefix), CredentialsDir: s3server.Mount(t, server.Secret), Recipients: recipients,
		})
	}
	small, big, recipient := synthetic(1, 4096), synthetic(2, part+4096), identity.Recipient().String()
	workers := []string{"c1-folder/" + named(1), "id/history/" + named(1)}
	put(t, s, workers...)
	must.Have(upload(1, small, "theirs"))(t)
	must.Have(upload(2, small, "ours"))(t)

	for range 2 {
		expect(t, "the location", must.Have(upload(3, big, "ours", recipient))(t), server.URL(prefix+"/"+named(3)+".age"))
	}
	decrypted := must.Have(age.Decrypt(bytes.NewReader(must.Have(read(t, s, named(3)+".age", 0))(t)), identity))(t)
	expect(t, "the object decrypts to the snapshot", bytes.Equal(must.Have(io.ReadAll(decrypted))(t), big), true)

	_, err := upload(3, small, "ours", recipient)
	expectMessage(t, err, "another object has the snapshot's name", nil)
	_, err = upload(4, small[:4096], "ours", recipient)
	expectMessage(t, err, "cut short", nil)
	_, err = upload(4, small, "ours", "age1mistyped")
	expectMessage(t, err, "not an age public key", nil)
	expect(t, "names", listed(t, s, ""), []string{named(1), named(2), named(3) + ".age", "c1-folder/", "id/"})

	must.Have(upload(4, small, "ours", recipient))(t)
	must.Have(upload(5, small, "ours"))(t)
	expect(t, "names", listed(t, s, ""), []string{named(1), named(4) + ".age", named(5), "c1-folder/", "id/"})
	for _, name := range workers {
		expectContent(t, s, name, 0, []byte(name))
	}
}
