package store

import (
	"errors"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"testing"

	"github.com/etcdplan/etcdplan/internal/plan/bucketurl"
	"github.com/etcdplan/etcdplan/test/must"
)

// These tests make no request. The stores themselves are tested in test/store.

func TestATokenGoesOnlyToItsCloudOrThisMachine(t *testing.T) {
	for endpoint, want := range map[string]bool{
		"https://storage.cloud.invalid":         true,
		"https://private.P.CLOUD.invalid:443":   true,
		"http://127.0.0.1:4443":                 true,
		"http://localhost:4443":                 true,
		"http://storage.cloud.invalid":          false,
		"https://other.invalid":                 false,
		"https://othercloud.invalid":            false,
		"https://a.cloud.invalid.other.invalid": false,
		"http://localhost.other.invalid":        false,
	} {
		if err := new(network).checkTokenGoesTo(must.Have(url.Parse(endpoint))(t), "cloud.invalid"); (err == nil) != want {
			t.Errorf("%s: got %v", endpoint, err)
		}
	}
}

func TestAzureHasTheAccountInTheHostOrThePath(t *testing.T) {
	for query, want := range map[string]string{
		"":                                      "https://ours." + azureDomains[0],
		"domain=blob.invalid":                   "https://ours.blob.invalid",
		"domain=localhost:10000&protocol=http":  "http://localhost:10000/ours",
		"endpoint=http://127.0.0.1:10000/":      "http://127.0.0.1:10000/ours",
		"endpoint=http://127.0.0.1:10000/other": "http://127.0.0.1:10000/other",
		"endpoint=https://private.invalid":      "https://private.invalid",
	} {
		if got := must.Have(azureService(must.Have(bucketurl.Parse("azblob://backups?"+query))(t), "ours"))(t).String(); got != want {
			t.Errorf("%s: got %s, want %s", query, got, want)
		}
	}
}

func TestOnlyAmbientCredentialsFindGooglesEmulator(t *testing.T) {
	t.Setenv("STORAGE_EMULATOR_HOST", "localhost:4443")
	if ambient, other := emulatorEndpoint(true), emulatorEndpoint(false); ambient != "http://localhost:4443" || other != "" {
		t.Errorf("got %q with ambient credentials, and %q without", ambient, other)
	}
}

func TestReadSecretReadsWhatTheKubeletMounts(t *testing.T) {
	dir := t.TempDir()
	must.Check(t, errors.Join(
		os.Mkdir(filepath.Join(dir, "..2027"), 0o700), os.WriteFile(filepath.Join(dir, "..2027", "KEY"), []byte("value"), 0o600),
		os.Symlink("..2027", filepath.Join(dir, "..data")), os.Symlink("..data/KEY", filepath.Join(dir, "KEY")),
		os.Symlink("..data/REMOVED", filepath.Join(dir, "REMOVED")),
	))
	if got := must.Have(ReadSecret(dir))(t); !maps.Equal(got, map[string]string{"KEY": "value"}) {
		t.Errorf("got %v", got)
	}
	if _, err := ReadSecret(filepath.Join(dir, "missing")); err == nil {
		t.Error("a directory that does not exist passes for an empty Secret")
	}
}
