// Package s3url reads the URL of a bucket.
//
// A URL appears in plans, status and Events, so it must hold no credentials. It also cannot name a file, a
// profile or a role, so that a plan's author gets only the access that the plan's Secret gives.
package s3url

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

// Place is an object in an S3-compatible store, or a prefix of objects.
type Place struct {
	Bucket string
	// Path has no slash at either end.
	Path string
	// Endpoint is empty for Amazon S3.
	Endpoint, Region string
	PathStyle        bool
	// AllowCorrupt lets a restore use a snapshot of a cluster that had a CORRUPT alarm.
	AllowCorrupt bool

	query string
}

var (
	bucketName = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]{1,61}[a-z0-9]$`)
	regionName = regexp.MustCompile(`^[A-Za-z0-9_-]{1,63}$`)
	// pathPart matches a path segment that every store accepts without escaping.
	pathPart = regexp.MustCompile(`^[A-Za-z0-9._=+@:-]+$`)
)

// Parse parses a URL under which snapshots are saved. Its errors never quote the URL, which may hold a
// password by mistake.
func Parse(text string) (Place, error) {
	p, err := parse(text)
	if err == nil && strings.HasSuffix(p.Bucket, "--x-s3") {
		err = errors.New("cannot name a directory bucket, which lists no objects by the start of their names; use a general purpose bucket")
	}
	return p, err
}

func parse(text string) (Place, error) {
	parsed, err := url.Parse(text)
	switch {
	case err != nil || parsed.Scheme != "s3" || parsed.Opaque != "" || parsed.Fragment != "":
		return Place{}, errors.New("must look like s3://BUCKET/PATH?endpoint=https://s3.example.com")
	case parsed.User != nil:
		return Place{}, errors.New("cannot hold credentials; move them to the Secret of secretRef")
	case !bucketName.MatchString(parsed.Host):
		return Place{}, errors.New("must have a bucket's name after s3://; give the server as ?endpoint=https://s3.example.com")
	}

	p := Place{Bucket: parsed.Host, Path: strings.Trim(parsed.Path, "/"), Region: "us-east-1", query: parsed.RawQuery}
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
	p.PathStyle = query.Has("endpoint")
	for _, name := range slices.Sorted(maps.Keys(query)) {
		if len(query[name]) > 1 {
			return Place{}, errors.New("has a parameter twice; remove one")
		}
		if err := p.set(name, query.Get(name)); err != nil {
			return Place{}, err
		}
	}
	return p, nil
}

// ParseObject parses a URL that must name one object.
func ParseObject(text string) (Place, error) {
	p, err := parse(text)
	if err == nil && p.Path == "" {
		err = errors.New("must name a snapshot, and not only its bucket; copy it from status.snapshot")
	}
	return p, err
}

func (p *Place) set(name, value string) (err error) {
	switch name {
	case "endpoint":
		server, err := url.Parse(value)
		if err != nil || (server.Scheme != "https" && server.Scheme != "http") || server.Hostname() == "" || server.User != nil || server.RawQuery != "" {
			return errors.New("must have an endpoint such as https://s3.example.com, with no credentials")
		}
		p.Endpoint = value
	case "region":
		if p.Region = value; !regionName.MatchString(value) {
			return errors.New("must have a region such as eu-west-1")
		}
	case "use_path_style":
		if p.PathStyle, err = strconv.ParseBool(value); err != nil {
			return errors.New("must have true or false for use_path_style")
		}
	case "allow_corrupt":
		if p.AllowCorrupt, err = strconv.ParseBool(value); err != nil {
			return errors.New("must have true or false for allow_corrupt")
		}
	default:
		return fmt.Errorf("cannot have the parameter %q; only endpoint, region, use_path_style and allow_corrupt are known", name)
	}
	return nil
}

// Join returns the place of an object under this prefix.
func (p Place) Join(name string) Place {
	p.Path = strings.TrimPrefix(p.Path+"/"+name, "/")
	return p
}

// String returns a URL that parses to the same place.
func (p Place) String() string {
	return strings.TrimSuffix("s3://"+p.Bucket+"/"+p.Path+"?"+p.query, "?")
}
