package redact_test

import (
	"errors"
	"log/slog"
	"strings"
	"testing"

	"github.com/etcdplan/etcdplan/internal/redact"
)

func TestSecretsAreHidden(t *testing.T) {
	for text, want := range map[string]string{
		"s3://AKIA:hunter2@backups/etcd":                                "s3://***@backups/etcd",
		`found "AGE-SECRET-KEY-1hunter2", not AGE-SECRET-KEY-1...`:      `found "***", not AGE-SECRET-KEY-1...`,
		"[age-secret-key-pq-1hunter2]":                                  "[***]",
		"s3://AKIA:hun/te+r?2#@x@backups/etcd":                          "s3://***@backups/etcd",
		"https://hunter2@example.com/repo?ref=v1":                       "https://***@example.com/repo?ref=v1",
		"s3://b/p?endpoint=https://u:hunter2@example.com&region=eu":     "s3://b/p?endpoint=https://***@example.com&region=eu",
		"s3://b/p?endpoint=https%3A%2F%2Fu%3Ahunter2%40example.com":     "s3://b/p?endpoint=***",
		"s3://b/p?endpoint=https://example.com?sig=hunter2":             "s3://b/p?endpoint=***",
		"s3://b/p?region=eu&X-Amz-Signature=hunter2&sig=hunter2":        "s3://b/p?region=eu&X-Amz-Signature=***&sig=***",
		"https://example.com/?hunter2":                                  "https://example.com/?***",
		"https://example.com/#id=hunter2":                               "https://example.com/#id=***",
		"example.com/traces?sig=hunter2":                                "example.com/traces?sig=***",
		"http://a:hunter2@one:2381,http://b:hunter2@two:2381":           "http://***@one:2381,http://***@two:2381",
		"user:hunter2@example.com/etcd@sha256:abc cannot be pulled":     "***@example.com/etcd@sha256:abc cannot be pulled",
		`invalid value "user:hunter2@host:4317" for flag`:               `invalid value "***@host:4317" for flag`,
		`Get "https://u:hunter2@example.com/x?sig=hunter2": EOF`:        `Get "https://***@example.com/x?sig=***": EOF`,
		"flag provided but not defined: --discovery-password=hunter2 x": "flag provided but not defined: --discovery-password=*** x",
		`{"user": "a", "password": "hunter2 \" too"}`:                   `{"user": "a", "password": ***}`,
		`"{\"api_key\":\"hunter2\"}"`:                                   `"{\"api_key\":***}"`,
	} {
		for name, hide := range map[string]func(string) string{"Text": redact.Text, "Value": redact.Value} {
			if got := hide(text); strings.Contains(got, "hun") || name == "Text" && (got != want || hide(got) != got) {
				t.Errorf("%s(%s) = %s, and then %s; want %s", name, text, got, hide(got), want)
			}
		}
	}
	for _, value := range []string{"https://u:hunter2 with spaces@example.com", "https://example.com?q=with hunter2", "user: a\npassword: hunter2", "Bearer hunter2"} {
		if got := redact.Value(value); strings.Contains(got, "hunter2") {
			t.Errorf("Value(%q) = %q", value, got)
		}
	}
}

func TestTheRestIsLeftAlone(t *testing.T) {
	for _, text := range []string{
		"s3://backups/a:b@c/etcd-1.db?endpoint=https://s3.example.com:9000&region=eu-west-1&use_path_style=true",
		"azblob://backups/etcd?storage_account=shop&domain=blob.example.com&protocol=https",
		"gs://backups/etcd?anonymous=true&allow_corrupt=true",
		"s3://backups/etcd?endpoint=https%3A%2F%2Fs3.example.com",
		"must look like s3://BUCKET/PATH?endpoint=https://s3.example.com",
		"example.com:5000/etcd:v3.6.17@sha256:0123 cannot be pulled",
		"spec.snapshots.secretRef: there is no Secret keys; create it",
		"is an unknown field; did you mean strategy?",
		"ask ops@example.com, or see https://example.com/docs#quota",
		"a=https://192.0.2.1:2380,b=https://[2001:db8::1]:2380",
		"--feature-gates=A=true,B=false --auth-token-ttl=300",
	} {
		if got := redact.Text(text); got != text {
			t.Errorf("%s became %s", text, got)
		}
	}
}

func TestNames(t *testing.T) {
	for name, want := range map[string]bool{"discovery-password": true, "example.com/api-key": true, "example.com/key": true, "auth-token-ttl": false, "log-level": false} {
		if redact.IsSecret(name) != want {
			t.Errorf("IsSecret(%s) is not %t", name, want)
		}
	}
	for name, want := range map[string]bool{"DSN": true, "GOOGLE_KEY": true, "GOMEMLIMIT": false, "https_proxy": false} {
		if redact.IsSecretVariable(name) != want {
			t.Errorf("IsSecretVariable(%s) is not %t", name, want)
		}
	}
}

const leak, hidden = "https://u:hunter2@example.com", "https://***@example.com"

func TestInPlaceReachesEveryString(t *testing.T) {
	type inner struct{ Text string }
	message, value := leak, struct {
		Pointer, Absent *inner
		List            []inner
	}{Pointer: &inner{leak}, List: []inner{{leak}}}
	redact.InPlace(&message, &value)
	if message != hidden || value.Pointer.Text != hidden || value.List[0].Text != hidden {
		t.Errorf("got %s, %v and %v", message, value.Pointer, value.List)
	}
}

func TestALogHoldsNoSecret(t *testing.T) {
	var log strings.Builder
	slog.New(slog.NewJSONHandler(&log, &slog.HandlerOptions{ReplaceAttr: redact.Attr})).
		With("url", leak).Error(leak, "err", errors.New(leak), "list", []string{leak}, "plain", []int{1})
	if got := log.String(); strings.Count(got, hidden) != 4 || !strings.Contains(got, `"plain":[1]`) {
		t.Error(got)
	}
}
