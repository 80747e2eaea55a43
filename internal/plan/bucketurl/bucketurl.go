// Package bucketurl reads the URL of a bucket in S3, Google Cloud Storage or Azure.
//
// A URL appears in plans, status and Events, so it must hold no credentials. It also cannot name a file, a
// profile or a role, so that a plan's author gets only the access that the plan's Secret or ServiceAccount gives.
package bucketurl

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// The schemes of the stores.
const (
	S3    = "s3"
	GCS   = "gs"
	Azure = "azblob"
)

// Place is an object in a bucket, or a prefix of objects.
type Place struct {
	Scheme string
	// Bucket is the container in Azure.
	Bucket string
	// Path has no slash at either end.
	Path string
	// Endpoint is empty for the cloud's own service.
	Endpoint string
	// AllowCorrupt lets a restore use a snapshot of a cluster that had a CORRUPT alarm.
	AllowCorrupt bool

	// Region and PathStyle are for S3. Region is empty if the URL names none.
	Region    string
	PathStyle bool
	// Anonymous is for an emulator of Google Cloud Storage, which needs no key.
	Anonymous bool
	// Account, Domain and Protocol are for Azure. Each is empty if the URL does not name it.
	Account, Domain, Protocol string

	query string
}

// grammar is what differs between the URLs of the stores.
type grammar struct {
	bucket     *regexp.Regexp
	server     string
	parameters []string
}

var grammars = map[string]grammar{
	S3: {regexp.MustCompile(`^[a-z0-9][a-z0-9._-]{1,61}[a-z0-9]$`), "https://s3.example.com",
		[]string{"endpoint", "region", "use_path_style", "allow_corrupt"}},
	GCS: {regexp.MustCompile(`^[a-z0-9][a-z0-9._-]{1,220}[a-z0-9]$`), "https://storage.example.com",
		[]string{"endpoint", "anonymous", "allow_corrupt"}},
	Azure: {regexp.MustCompile(`^[a-z0-9][a-z0-9-]{1,61}[a-z0-9]$`), "https://ACCOUNT.blob.core.windows.net",
		[]string{"endpoint", "storage_account", "domain", "protocol", "allow_corrupt"}},
}

var (
	regionName  = regexp.MustCompile(`^[A-Za-z0-9_-]{1,63}$`)
	accountName = regexp.MustCompile(`^[a-z0-9]{3,24}$`)
	domainName  = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9.-]*(:[0-9]{1,5})?$`)
	// pathPart matches a path segment that every store accepts without escaping.
	pathPart = regexp.MustCompile(`^[A-Za-z0-9._=+@:-]+$`)
)

// Is reports whether text begins with the scheme of a store.
func Is(text string) bool {
	scheme, _, found := strings.Cut(text, "://")
	_, known := grammars[strings.ToLower(scheme)]
	return found && known
}

// IsAccount reports whether name can be the name of a storage account in Azure.
func IsAccount(name string) bool { return accountName.MatchString(name) }

// Parse parses a URL under which backups are saved. Its errors never quote the URL, which may hold a
// password by mistake.
func Parse(text string) (Place, error) {
	p, err := ParseSource(text)
	if err == nil && p.Scheme == S3 && strings.HasSuffix(p.Bucket, "--x-s3") {
		err = errors.New("cannot name a directory bucket, which lists no objects by the start of their names; use a general purpose bucket")
	}
	return p, err
}

// ParseObject parses a URL that must name one object.
func ParseObject(text string) (Place, error) {
	p, err := ParseSource(text)
	if err == nil && p.Path == "" {
		err = errors.New("must name a snapshot, and not only its bucket; copy it from status.snapshot")
	}
	return p, err
}

// ParseSource parses a URL from which backups are read. It may name a bucket, a prefix or one object.
func ParseSource(text string) (Place, error) {
	parsed, err := url.Parse(text)
	if err != nil || !Is(text) || parsed.Fragment != "" {
		return Place{}, errors.New("must look like s3://BUCKET/PATH?endpoint=https://s3.example.com, gs://BUCKET/PATH or azblob://CONTAINER/PATH")
	}
	rules := grammars[parsed.Scheme]
	switch {
	case parsed.User != nil:
		return Place{}, errors.New("cannot hold credentials; move them to the Secret of secretRef")
	case !rules.bucket.MatchString(parsed.Host):
		return Place{}, fmt.Errorf("must have a bucket's name after %s://; give the server as ?endpoint=%s", parsed.Scheme, rules.server)
	}

	p := Place{Scheme: parsed.Scheme, Bucket: parsed.Host, Path: strings.Trim(parsed.Path, "/"), query: parsed.RawQuery}
	odd := func(part string) bool {
		return !pathPart.MatchString(part) || strings.Contains(part, "..") || part == "."
	}
	if p.Path != "" && slices.ContainsFunc(strings.Split(p.Path, "/"), odd) {
		return Place{}, errors.New("must have a path of letters, digits and ._=+@:- between single slashes")
	}
	query, err := url.ParseQuery(parsed.RawQuery)
	if err != nil {
		return Place{}, errors.New("must have a query of NAME=VALUE pairs, with & between them")
	}
	// Most stores other than Amazon S3 do not give each bucket a DNS name.
	p.PathStyle = p.Scheme == S3 && query.Has("endpoint")
	for _, name := range slices.Sorted(maps.Keys(query)) {
		if len(query[name]) > 1 {
			return Place{}, errors.New("has a parameter twice; remove one")
		}
		if err := p.set(rules, name, query.Get(name)); err != nil {
			return Place{}, err
		}
	}
	if p.Endpoint != "" && p.Domain+p.Protocol != "" {
		return Place{}, errors.New("cannot have domain or protocol beside endpoint; keep only endpoint")
	}
	return p, nil
}

func (p *Place) set(rules grammar, name, value string) error {
	if !slices.Contains(rules.parameters, name) {
		last := len(rules.parameters) - 1
		return fmt.Errorf("cannot have the parameter %q; only %s and %s are known", name, strings.Join(rules.parameters[:last], ", "), rules.parameters[last])
	}
	switch name {
	case "endpoint":
		server, err := url.Parse(value)
		if err != nil || (server.Scheme != "https" && server.Scheme != "http") || server.Hostname() == "" || server.User != nil || server.RawQuery != "" {
			return fmt.Errorf("must have an endpoint such as %s, with no credentials", rules.server)
		}
		p.Endpoint = value
	case "region":
		if p.Region = value; !regionName.MatchString(value) {
			return errors.New("must have a region such as eu-west-1")
		}
	case "storage_account":
		if p.Account = value; !IsAccount(value) {
			return errors.New("must have a storage_account of 3 to 24 lower-case letters and digits")
		}
	case "domain":
		if p.Domain = value; !domainName.MatchString(value) {
			return errors.New("must have a domain such as blob.core.usgovcloudapi.net")
		}
	case "protocol":
		if p.Protocol = value; value != "https" && value != "http" {
			return errors.New("must have https or http for protocol")
		}
	default:
		on, err := strconv.ParseBool(value)
		if err != nil {
			return fmt.Errorf("must have true or false for %s", name)
		}
		*map[string]*bool{"use_path_style": &p.PathStyle, "anonymous": &p.Anonymous, "allow_corrupt": &p.AllowCorrupt}[name] = on
	}
	return nil
}

// Join returns the place of an object under this prefix.
func (p Place) Join(name string) Place {
	p.Path = strings.TrimPrefix(p.Path+"/"+name, "/")
	return p
}

// Split returns the prefix that holds this object, and the object's name under that prefix.
func (p Place) Split() (prefix Place, name string) {
	slash := strings.LastIndex(p.Path, "/")
	p.Path, name = p.Path[:max(slash, 0)], p.Path[slash+1:]
	return p, name
}

// String returns a URL that parses to the same place.
func (p Place) String() string {
	return strings.TrimSuffix(p.Scheme+"://"+p.Bucket+"/"+p.Path+"?"+p.query, "?")
}
