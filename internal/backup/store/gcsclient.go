package store

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/google"

	"github.com/etcdplan/etcdplan/internal/plan/bucketurl"
)

const (
	gcsEndpoint = "https://storage.googleapis.com"
	// googleVariable names a key's file in the environment. In a Secret, it holds the key itself.
	googleVariable = "GOOGLE_APPLICATION_CREDENTIALS"
	// serviceAccountKey is the key of the Secret that holds a service account's key, in JSON.
	serviceAccountKey = "serviceaccount.json"
)

// openGCS returns a driver that is configured only by the place and the Secret, unless the credentials are ambient.
func openGCS(at bucketurl.Place, credentials Credentials, network *network) (driver, error) {
	name, err := googleKeyName(credentials)
	if err != nil {
		return nil, err
	}
	ambient := credentials.Ambient && name == ""
	if emulator := emulatorEndpoint(ambient); at.Endpoint == "" && emulator != "" {
		at.Endpoint, at.Anonymous = emulator, true
	}
	endpoint, err := url.Parse(cmp.Or(at.Endpoint, gcsEndpoint))
	if err != nil {
		return nil, errors.New("STORAGE_EMULATOR_HOST must look like localhost:4443; correct or unset it")
	}
	// Google's own clients take an endpoint with the API's path.
	endpoint.Path = strings.TrimSuffix(strings.TrimSuffix(endpoint.Path, "/"), "/storage/v1")
	d := &gcsDriver{bucket: at.Bucket, endpoint: endpoint, client: network.storeClient(nil), fix: "correct " + cmp.Or(name, serviceAccountKey) + " in the Secret"}
	switch {
	case at.Anonymous:
		d.fix = "remove anonymous from the URL"
	case ambient:
		d.token, d.fix = googleIdentity(network.identityClient()), "check the cloud identity"
		err = network.checkTokenGoesTo(endpoint, "googleapis.com")
	case name == "":
		err = lacks(serviceAccountKey + ", the JSON key of a service account")
	default:
		d.token, err = googleKey(name, credentials.value(name))
	}
	return d, err
}

func emulatorEndpoint(ambient bool) string {
	if !ambient {
		return ""
	}
	host := os.Getenv("STORAGE_EMULATOR_HOST")
	if host == "" || IsURL(host) {
		return host
	}
	return "http://" + host
}

// googleKeyName returns the key of the Secret that holds a service account's key, or "". Tools differ in what they
// call it, and `kubectl create secret --from-file` keeps the name of the downloaded file.
func googleKeyName(credentials Credentials) (string, error) {
	for _, name := range []string{serviceAccountKey, googleVariable, "serviceaccount"} {
		if credentials.has(name) {
			return name, nil
		}
	}
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(credentials.Secret)), func(name string) bool {
		return !strings.HasSuffix(name, ".json") || !credentials.has(name)
	})
	if len(names) > 1 {
		return "", fmt.Errorf("the bucket's Secret has several JSON files; name the service account's key %s", serviceAccountKey)
	}
	return cmp.Or(names...), nil
}

// googleKey returns tokens that a service account's key signs on its own. It makes no request, so it follows no URL
// in the key. Other kinds of credentials can name a file, a program or a server, so it rejects them.
func googleKey(name, key string) (func(context.Context) (string, error), error) {
	var kind struct{ Type string }
	if json.Unmarshal([]byte(key), &kind) != nil || kind.Type != "service_account" {
		return nil, fmt.Errorf("the Secret's %s is not the JSON key of a service account; put such a key there, or use serviceAccountName for a cloud identity", name)
	}
	tokens, err := google.JWTAccessTokenSourceWithScope([]byte(key), "https://www.googleapis.com/auth/devstorage.full_control")
	damaged := fail(nil, "the Secret's %s has no usable private key; download a new key for the service account", name)
	if err != nil {
		return nil, damaged
	}
	return func(context.Context) (string, error) {
		token, err := tokens.Token()
		if err != nil {
			return "", damaged
		}
		return token.AccessToken, nil
	}, nil
}

// googleIdentity returns the tokens of Application Default Credentials.
func googleIdentity(client *http.Client) func(context.Context) (string, error) {
	var mutex sync.Mutex
	var found *google.Credentials
	fetch := func() string {
		mutex.Lock()
		defer mutex.Unlock()
		if found == nil {
			// The credentials keep this context for every later token.
			found, _ = google.FindDefaultCredentials(context.WithValue(context.Background(), oauth2.HTTPClient, client), "https://www.googleapis.com/auth/cloud-platform")
		}
		if found != nil {
			if token, err := found.TokenSource.Token(); err == nil {
				return token.AccessToken
			}
		}
		return ""
	}
	return func(ctx context.Context) (string, error) {
		ctx, cancel := context.WithTimeout(ctx, identityTimeout)
		defer cancel()
		// A token source cannot be cancelled.
		fetched := make(chan string, 1)
		go func() { fetched <- fetch() }()
		select {
		case token := <-fetched:
			if token != "" {
				return token, nil
			}
		case <-ctx.Done():
		}
		return "", noIdentity("Google Cloud", googleVariable)
	}
}

func (d *gcsDriver) server() string {
	if d.endpoint.String() == gcsEndpoint {
		return "Google Cloud Storage"
	}
	return d.endpoint.String()
}

func (*gcsDriver) rejectionIn(err error) *rejection {
	r, _ := errors.AsType[*rejection](err)
	return r
}

func (d *gcsDriver) advise(r *rejection) error {
	switch {
	case r.status == http.StatusUnauthorized:
		return errors.New("the store rejects the credentials; " + d.fix)
	case r.status == http.StatusForbidden && strings.Contains(r.text, "kms"):
		return fmt.Errorf("%w use the KMS key of the bucket %s; see that the key is enabled, and that the project's storage service agent may use it", ErrForbidden, d.bucket)
	default:
		return nil
	}
}
