package bucketurl_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/etcdplan/etcdplan/internal/plan/bucketurl"
)

func TestAnObjectsURLLeadsBackToIt(t *testing.T) {
	for text, want := range map[string]struct {
		path, endpoint, region string
		pathStyle              bool
	}{
		"s3://backups":                                                    {"a.db", "", "", false},
		"s3://backups/etcd/?region=eu-west-1":                             {"etcd/a.db", "", "eu-west-1", false},
		"s3://backups?endpoint=https://s3:900":                            {"a.db", "https://s3:900", "", true},
		"s3://backups/x/y?endpoint=https%3A%2F%2Fs3&use_path_style=false": {"x/y/a.db", "https://s3", "", false},
	} {
		prefix, err := bucketurl.Parse(text)
		if err != nil {
			t.Fatalf("%s: %v", text, err)
		}
		got, err := bucketurl.ParseObject(prefix.Join("a.db").String())
		if err != nil || got.Bucket != "backups" || got.Path != want.path || got.Endpoint != want.endpoint || got.Region != want.region || got.PathStyle != want.pathStyle {
			t.Errorf("%s: got %+v, %v", text, got, err)
		}
	}
}

func TestEachStoreHasItsOwnParameters(t *testing.T) {
	for text, want := range map[string]bucketurl.Place{
		"gs://back_ups/etcd": {Scheme: "gs", Bucket: "back_ups", Path: "etcd"},
		"gs://backups?endpoint=http://gcs:4443&anonymous=true":          {Scheme: "gs", Bucket: "backups", Endpoint: "http://gcs:4443", Anonymous: true},
		"azblob://backups/a/b/?storage_account=ours&allow_corrupt=true": {Scheme: "azblob", Bucket: "backups", Path: "a/b", Account: "ours", AllowCorrupt: true},
		"azblob://backups?domain=localhost:10000&protocol=http":         {Scheme: "azblob", Bucket: "backups", Domain: "localhost:10000", Protocol: "http"},
	} {
		got, err := bucketurl.Parse(text)
		if difference := cmp.Diff(want, got, cmpopts.IgnoreUnexported(want)); err != nil || difference != "" || !bucketurl.Is(text) {
			t.Errorf("%s: %v\n%s", text, err, difference)
		}
		object, err := bucketurl.ParseObject(got.Join("a.db").String())
		if prefix, name := object.Split(); err != nil || prefix != got || name != "a.db" {
			t.Errorf("%s: an object under it splits into %+v and %q, with %v", text, prefix, name, err)
		}
	}
}

func TestADirectoryBucketIsOnlyRead(t *testing.T) {
	const text = "s3://backups--use1-az4--x-s3/a"
	if _, err := bucketurl.Parse(text); err == nil || !strings.Contains(err.Error(), "directory bucket") {
		t.Errorf("to save in, got %v", err)
	}
	if _, err := bucketurl.ParseObject(text); err != nil {
		t.Errorf("to restore from, got %v", err)
	}
}

func TestRefusalsNameTheFixAndNoSecret(t *testing.T) {
	for text, want := range map[string]string{
		"file:///etc/hunter2":                                 "must look like s3://",
		"https://s3.example.com/backups/a":                    "must look like s3://",
		"s3://key:hunter2@backups/a":                          "move them to the Secret",
		"s3://key:hunter2/%@backups/a":                        "must look like s3://",
		"s3://s3.example.com:9000/backups":                    "give the server as ?endpoint=",
		"s3://backups":                                        "must name a snapshot",
		"s3://backups/a/../b":                                 "must have a path",
		"s3://backups/a//b":                                   "must have a path",
		"s3://backups/a?profile=hunter2":                      `cannot have the parameter "profile"`,
		"s3://backups/a?endpoint=s3.example.com":              "such as https://",
		"s3://backups/a?endpoint=https://key:hunter2@example": "with no credentials",
		"s3://backups/a?region=a&region=b":                    "twice",
		"s3://backups/a?region=a/b":                           "such as eu-west-1",
		"s3://backups/a?use_path_style=yes":                   "true or false",
		"gs://backups/a?private_key_path=/hunter2":            `cannot have the parameter "private_key_path"`,
		"gs://backups/a?region=a":                             "only endpoint, anonymous and allow_corrupt are known",
		"azblob://backups/a?sig=hunter2":                      `cannot have the parameter "sig"`,
		"azblob://ours.blob.core.windows.net/backups":         "must have a bucket's name after azblob://",
		"azblob://backups/a?storage_account=a.example/":       "3 to 24 lower-case",
		"azblob://backups/a?domain=key:hunter2@example":       "must have a domain",
		"azblob://backups/a?protocol=file":                    "https or http",
		"azblob://backups/a?endpoint=https://a&protocol=http": "keep only endpoint",
	} {
		if _, err := bucketurl.ParseObject(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}
