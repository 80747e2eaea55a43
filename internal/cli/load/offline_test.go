package load

import "testing"

func TestRemoteSpellings(t *testing.T) {
	for reference, want := range map[string]bool{
		"https://example.com/a/b": true, "HTTP://example.com/a": true, "ssh://example.com/a/b": true,
		"file:///a/b": true, "git::example.com/a/b": true, "git@example.com:a/b": true,
		"git@example.com/a/b": true, "GitHub.com/a/b": true,
		"../base": false, "plan@2.yaml": false, "./github.com/a/b": false, "https.yaml": false,
	} {
		if got := remote.MatchString(reference); got != want {
			t.Errorf("%s: remote is %t, want %t", reference, got, want)
		}
	}
}

func TestCredentialsAreNotShown(t *testing.T) {
	if got := withoutCredentials("https://me:secret@example.com/a?token=secret"); got != "https://example.com/a" {
		t.Errorf("got %s", got)
	}
}
