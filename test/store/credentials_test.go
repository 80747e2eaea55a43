package store

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/sas"
	"github.com/golang-jwt/jwt/v5"

	"github.com/etcdplan/etcdplan/internal/backup/store"
	"github.com/etcdplan/etcdplan/test/must"
	"github.com/etcdplan/etcdplan/test/s3server"
	"github.com/etcdplan/etcdplan/test/storeserver"
)

// podToken stands for the token of a Kubernetes ServiceAccount.
const podToken = "the-token-of-the-pod"

// demanding returns a copy that takes only requests with a valid bearer token, since fake-gcs-server takes any.
func demanding(t *testing.T, server storeserver.Server, isValid func(token string) bool) storeserver.Server {
	return server.Through(t, func(response http.ResponseWriter, request *http.Request, server http.Handler) {
		if !isValid(strings.TrimPrefix(request.Header.Get("Authorization"), "Bearer ")) {
			response.WriteHeader(http.StatusUnauthorized)
			return
		}
		server.ServeHTTP(response, request)
	})
}

func gcsKeys(t *testing.T, server storeserver.Server) {
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a URL in a Secret was followed") }))
	defer elsewhere.Close()
	key := storeserver.ServiceAccountKey(t, map[string]string{"token_uri": elsewhere.URL})
	var fields map[string]string
	must.Check(t, json.Unmarshal([]byte(key), &fields))
	block, _ := pem.Decode([]byte(fields["private_key"]))
	public := &must.Have(x509.ParsePKCS8PrivateKey(block.Bytes))(t).(*rsa.PrivateKey).PublicKey
	strict := demanding(t, server, func(token string) bool {
		_, err := jwt.Parse(token, func(*jwt.Token) (any, error) { return public, nil })
		return err == nil
	})

	expectRefusal(t, strict, "rejects the credentials")
	keyless := strict.With("serviceaccount.json", "")
	for _, name := range []string{"serviceaccount.json", "GOOGLE_APPLICATION_CREDENTIALS", "project-0123abcd.json"} {
		put(t, keyless.With(name, key).Open(t, "keys"), name)
	}
	expectRefusal(t, keyless.With("a.json", key).With("b.json", key), "several JSON files")
	for _, other := range []string{
		filepath.Join(s3server.Mount(t, map[string]string{"key.json": key}), "key.json"),
		fmt.Sprintf(`{"type": "external_account", "audience": "a", "token_url": %q, "credential_source": {"url": %[1]q}}`, elsewhere.URL),
		fmt.Sprintf(`{"type": "authorized_user", "refresh_token": "r", "token_uri": %q}`, elsewhere.URL),
	} {
		expectRefusal(t, keyless.With("GOOGLE_APPLICATION_CREDENTIALS", other), "is not the JSON key of a service account")
	}
	expectRefusal(t, keyless.With("key.json", `{"type": "service_account", "private_key": "cut"}`), "no usable private key")
	must.Check(t, attempt(t, server.URL("keys")+"/storage/v1/&anonymous=true", store.Credentials{Secret: keyless.Secret}))
}

func azureKeys(t *testing.T, server storeserver.Server) {
	signed := func(permissions sas.ContainerPermissions, lifetime time.Duration) storeserver.Server {
		_, token, _ := strings.Cut(must.Have(server.Container(t).GetSASURL(permissions, time.Now().Add(lifetime), nil))(t), "?")
		return server.With("AZURE_STORAGE_KEY", "").With("AZURE_STORAGE_SAS_TOKEN", "?"+token)
	}
	all := sas.ContainerPermissions{Read: true, Create: true, Write: true, Delete: true, List: true}
	s := signed(all, time.Hour).Open(t, "keys")
	put(t, s, "name")
	expect(t, "names", listed(t, s, ""), []string{"name"})
	expectContent(t, s, "name", 0, []byte("name"))
	must.Check(t, s.Delete(t.Context(), "name"))

	expectRefusal(t, signed(all, -time.Hour), "renew AZURE_STORAGE_SAS_TOKEN")
	expectRefusal(t, signed(sas.ContainerPermissions{Read: true}, time.Hour), "may not write")
	expectRefusal(t, signed(all, time.Hour).With("AZURE_STORAGE_SAS_TOKEN", server.Endpoint+"/c?sv=1&sig=hunter2"), "must be only the query")
	expectRefusal(t, server.With("AZURE_STORAGE_KEY", "not base64"), "is not an account's key")
	expectRefusal(t, server.With("AZURE_STORAGE_ACCOUNT", "host/path"), "lower-case letters and digits")

	nameless := server.With("AZURE_STORAGE_ACCOUNT", "")
	expectRefusal(t, nameless, "no storage account is named")
	must.Check(t, attempt(t, "azblob://snapshots/keys?storage_account=backups&domain="+strings.TrimPrefix(server.Endpoint, "https://"), store.Credentials{Secret: nameless.Secret}))
}

// cloud is the environment of a pod with a cloud identity. All of its servers are on loopback.
type cloud struct {
	*httptest.Server
	// secure is the same server with TLS.
	secure    *httptest.Server
	tokenFile string
	requests  atomic.Int32
	refusing  atomic.Bool
}

// newCloud clears the environment, and points every SDK's metadata service at the handler or turns it off.
func newCloud(t *testing.T, handle http.HandlerFunc) *cloud {
	c := &cloud{tokenFile: filepath.Join(s3server.Mount(t, map[string]string{"token": podToken}), "token")}
	counting := http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		if c.requests.Add(1); c.refusing.Load() {
			http.Error(response, "no", http.StatusForbidden)
			return
		}
		response.Header().Set("Content-Type", "application/json")
		handle(response, request)
	})
	c.Server, c.secure = httptest.NewServer(counting), httptest.NewTLSServer(counting)
	t.Cleanup(c.Close)
	t.Cleanup(c.secure.Close)
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		if prefix, _, _ := strings.Cut(name, "_"); slices.Contains([]string{"AWS", "GOOGLE", "GCE", "STORAGE", "AZURE", "IDENTITY", "MSI"}, prefix) {
			t.Setenv(name, "")
			must.Check(t, os.Unsetenv(name))
		}
	}
	home := t.TempDir()
	setenv(t, map[string]string{
		"HOME": home, "AWS_CONFIG_FILE": filepath.Join(home, "config"), "AWS_SHARED_CREDENTIALS_FILE": filepath.Join(home, "credentials"),
		"AWS_EC2_METADATA_DISABLED": "true", "AWS_ENDPOINT_URL_STS": c.URL,
		"GCE_METADATA_HOST":       c.Listener.Addr().String(),
		"AZURE_TOKEN_CREDENTIALS": "WorkloadIdentityCredential", "AZURE_AUTHORITY_HOST": c.secure.URL,
	})
	return c
}

func setenv(t *testing.T, variables map[string]string) {
	for name, value := range variables {
		t.Setenv(name, value)
	}
}

// check checks that the identity opens a bucket only if it may, and only on the way that is safe.
func (c *cloud) check(t *testing.T, server storeserver.Server, refusal string) {
	t.Helper()
	keyless := map[string]string{"ca.crt": server.Secret["ca.crt"] + string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.secure.Certificate().Raw}))}
	if server.Scheme == "azblob" {
		keyless["AZURE_STORAGE_ACCOUNT"] = server.Secret["AZURE_STORAGE_ACCOUNT"]
	}
	url, ambient := server.URL("identity"), store.Credentials{Secret: keyless, Ambient: true}
	expectMessage(t, attempt(t, url, store.Credentials{Secret: keyless}), "Secret lacks", nil)
	for _, isAmbient := range []bool{false, true} {
		must.Check(t, attempt(t, url, store.Credentials{Secret: server.Secret, Ambient: isAmbient}))
	}
	expect(t, "requests for a token, with keys in the Secret", c.requests.Load(), 0)

	s := must.Have(store.Open(t.Context(), url, ambient))(t)
	defer s.Close()
	put(t, s, rand.Text())
	asked := c.requests.Swap(0)
	put(t, s, rand.Text())
	expect(t, "a token was fetched, and is used again", asked > 0 && c.requests.Load() == 0, true)

	// A proxy takes a request off this machine.
	proxy := server.Through(t, func(_ http.ResponseWriter, request *http.Request, _ http.Handler) {
		t.Errorf("the proxy got a request for %s", request.URL)
	})
	proxied := maps.Clone(keyless)
	proxied["HTTPS_PROXY"] = proxy.Endpoint
	expectMessage(t, attempt(t, proxy.URL("identity"), store.Credentials{Secret: proxied, Ambient: true}), refusal, nil)

	// Azure's SDK keeps a token for as long as the process runs.
	t.Setenv("AZURE_CLIENT_ID", "another")
	c.refusing.Store(true)
	expectMessage(t, attempt(t, url, ambient), "found no credentials", nil)
}

func identities(t *testing.T, s3, gcs, azure storeserver.Server) {
	t.Run("s3/WebIdentity", func(t *testing.T) { awsWebIdentity(t, s3) })
	t.Run("gs/MetadataServer", func(t *testing.T) { googleIdentity(t, gcs, false) })
	t.Run("gs/Federation", func(t *testing.T) { googleIdentity(t, gcs, true) })
	t.Run("azblob/WorkloadIdentity", func(t *testing.T) { azureWorkloadIdentity(t, azure) })
	t.Run("Variables", func(t *testing.T) { variables(t, s3, gcs, azure) })
}

func awsWebIdentity(t *testing.T, server storeserver.Server) {
	const session = "the-session"
	c := newCloud(t, func(response http.ResponseWriter, request *http.Request) {
		expect(t, "the token that STS gets", request.FormValue("WebIdentityToken"), podToken)
		fmt.Fprintf(response, `<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials><AccessKeyId>ROLE</AccessKeyId>
<SecretAccessKey>s</SecretAccessKey><SessionToken>%s</SessionToken><Expiration>%s</Expiration></Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>`,
			session, time.Now().Add(time.Hour).UTC().Format(time.RFC3339))
	})
	setenv(t, map[string]string{"AWS_ROLE_ARN": "arn:aws:iam::000000000000:role/backups", "AWS_WEB_IDENTITY_TOKEN_FILE": c.tokenFile, "AWS_REGION": "eu-west-1"})
	// SeaweedFS knows only its own sessions.
	c.check(t, server.Through(t, func(response http.ResponseWriter, request *http.Request, server http.Handler) {
		signature := request.Header.Get("Authorization")
		if request.Header.Get("X-Amz-Security-Token") != session || !strings.Contains(signature, "Credential=ROLE/") || !strings.Contains(signature, "/eu-west-1/") {
			server.ServeHTTP(response, request)
		}
	}), "does not go over plain HTTP")
}

func googleIdentity(t *testing.T, server storeserver.Server, isFederated bool) {
	const token = "the-access-token"
	c := newCloud(t, func(response http.ResponseWriter, request *http.Request) {
		if isFederated {
			expect(t, "the token that STS gets", request.FormValue("subject_token"), podToken)
		}
		fmt.Fprintf(response, `{"access_token": %q, "token_type": "Bearer", "expires_in": 3600}`, token)
	})
	if isFederated {
		t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", filepath.Join(s3server.Mount(t, map[string]string{"pool.json": fmt.Sprintf(
			`{"type": "external_account", "audience": "pool", "subject_token_type": "urn:ietf:params:oauth:token-type:jwt", "token_url": %q, "credential_source": {"file": %q}}`,
			c.secure.URL, c.tokenFile)}), "pool.json"))
	}
	// A key signs a token of three parts.
	c.check(t, demanding(t, server, func(got string) bool { return got == token || strings.Count(got, ".") == 2 }), "goes only to https://*.googleapis.com")
}

func azureWorkloadIdentity(t *testing.T, server storeserver.Server) {
	encoded, now := base64.RawURLEncoding.EncodeToString, time.Now().Unix()
	claims := fmt.Appendf(nil, `{"aud": "https://storage.azure.com", "iss": "https://sts.windows.net/tenant/", "iat": %d, "nbf": %[1]d, "exp": %d}`, now-60, now+3600)
	c := newCloud(t, func(response http.ResponseWriter, request *http.Request) {
		if tenant := "https://" + request.Host + "/tenant"; request.Method == http.MethodGet {
			fmt.Fprintf(response, `{"token_endpoint": "%s/token", "authorization_endpoint": "%[1]s/authorize", "issuer": "%[1]s/v2.0"}`, tenant)
			return
		}
		expect(t, "the token that Entra gets", request.FormValue("client_assertion"), podToken)
		fmt.Fprintf(response, `{"access_token": "%s.%s.unsigned", "token_type": "Bearer", "expires_in": 3600}`, encoded([]byte(`{"alg": "RS256", "typ": "JWT"}`)), encoded(claims))
	})
	setenv(t, map[string]string{"AZURE_TENANT_ID": "tenant", "AZURE_CLIENT_ID": "client", "AZURE_FEDERATED_TOKEN_FILE": c.tokenFile})
	c.check(t, server, "goes only to https://*.blob.core.windows.net")
}

// variables checks the variables that a person sets for the command.
func variables(t *testing.T, s3, gcs, azure storeserver.Server) {
	c := newCloud(t, func(response http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(response, `{"access_token": "of-the-key", "token_type": "Bearer", "expires_in": 3600}`)
	})
	setenv(t, map[string]string{
		"AWS_ACCESS_KEY_ID": s3.Secret["AWS_ACCESS_KEY_ID"], "AWS_SECRET_ACCESS_KEY": s3.Secret["AWS_SECRET_ACCESS_KEY"],
		"AWS_CA_BUNDLE":                  filepath.Join(s3server.Mount(t, s3.Secret), "ca.crt"),
		"GOOGLE_APPLICATION_CREDENTIALS": filepath.Join(s3server.Mount(t, map[string]string{"key.json": storeserver.ServiceAccountKey(t, map[string]string{"token_uri": c.URL})}), "key.json"),
		"AZURE_STORAGE_ACCOUNT":          azure.Secret["AZURE_STORAGE_ACCOUNT"], "AZURE_STORAGE_KEY": azure.Secret["AZURE_STORAGE_KEY"],
	})
	for _, server := range []storeserver.Server{s3, gcs, azure} {
		expectMessage(t, attempt(t, server.URL("variables"), store.Credentials{}), "Secret lacks", nil)
	}
	expect(t, "requests for a token", c.requests.Load(), 0)

	must.Check(t, attempt(t, s3.URL("variables"), store.Credentials{Ambient: true}))
	must.Check(t, attempt(t, demanding(t, gcs, func(token string) bool { return token == "of-the-key" }).URL("variables"), store.Credentials{Ambient: true}))
	must.Check(t, attempt(t, azure.URL("variables"), store.Credentials{Secret: map[string]string{"ca.crt": azure.Secret["ca.crt"]}, Ambient: true}))
}
