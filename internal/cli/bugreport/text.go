package bugreport

import (
	"cmp"
	"maps"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/etcdplan/etcdplan/internal/cli/bugreport/words"
	"github.com/etcdplan/etcdplan/internal/redact"
)

// shortestSecret is the length from which a withheld value is also hidden in messages.
const shortestSecret = 6

var (
	// figure matches a number, a size, a duration, a version, an IPv4 address or a time.
	figure = regexp.MustCompile(`^v?(\d{1,5}h)?(\d\d?m)?\d{1,13}(\.\d{1,9}){0,3}([nµum]s|[smhd%]|[kKMGT]i?B?)?(-\d\d?)?$|` +
		`^\d{4}-\d\d-\d\d(T[\d:.]{8,18}(Z|[+-]\d\d:?\d\d))?$`)
	// resourcePrefix matches the prefix of a Kubernetes resource's keys, but no key.
	resourcePrefix = regexp.MustCompile(`^/registry/(([a-z0-9-]+\.)+[a-z]+/)?[a-z]+/$`)
	hostAndPort    = regexp.MustCompile(`^([\w.-]*|\[[\da-f:.]+\])(:\d{1,5})?$`)
	masks          = regexp.MustCompile(`\*{3}(\s+\*{3})+`)
	// bucketSchemes are the schemes whose paths name a folder of backups. The path of any other URL may be a token.
	bucketSchemes = []string{"s3", "gs", "azblob", "file"}
)

// chooser chooses what a report keeps. It learns the names in the objects that it sees, and judges messages only once it
// has seen every object.
type chooser struct {
	names map[string]bool
	// withheld are the values of flags and variables that the report hides.
	withheld map[string]bool
	// hider is nil until the first message is judged.
	hider *strings.Replacer
}

func newChooser() *chooser { return &chooser{names: map[string]bool{}, withheld: map[string]bool{}} }

// message is free text. It is encoded with only the words that the chooser keeps.
type message struct {
	chooser *chooser
	text    string
}

// MarshalText is part of encoding.TextMarshaler.
func (m message) MarshalText() ([]byte, error) { return []byte(m.chooser.judge(m.text)), nil }

func (c *chooser) message(text string) message { return message{c, text} }

// value is a message that is one whole value, in which a space does not end a URL.
func (c *chooser) value(text string) message { return c.message(redact.Value(text)) }

// withhold hides a value. A message that quotes the value loses it too, even if the value is made of known words.
func (c *chooser) withhold(value string) string {
	if len(value) >= shortestSecret {
		c.withheld[value] = true
	}
	return redact.Mask
}

func (c *chooser) judge(text string) string {
	if c.hider == nil {
		names := strings.Join(slices.Collect(maps.Keys(c.names)), " ")
		var pairs []string
		for _, value := range slices.SortedFunc(maps.Keys(c.withheld), func(a, b string) int { return cmp.Compare(len(b), len(a)) }) {
			if !strings.Contains(names, value) {
				pairs = append(pairs, value, redact.Mask)
			}
		}
		c.hider = strings.NewReplacer(pairs...)
	}
	return masks.ReplaceAllString(words.Replace(c.hider.Replace(redact.Text(text)), c.word), redact.Mask)
}

func (c *chooser) word(word string) string {
	if scheme, rest, isURL := strings.Cut(word, "://"); isURL {
		return address(scheme, rest)
	}
	if words.Known(word) || c.isFact(word) || resourcePrefix.MatchString(word) || c.isInKnownDirectory(word) {
		return word
	}
	// A compound such as NAMESPACE/NAME, HOST:PORT or NODE:PATH.
	if before, after, _ := strings.Cut(word, ":"); c.names[before] && c.isInKnownDirectory(after) {
		return word
	}
	parts := strings.FieldsFunc(word, func(r rune) bool { return r == '/' || r == ':' })
	if len(parts) <= 3 && word[0] != '/' && !slices.ContainsFunc(parts, func(part string) bool { return !c.isFact(part) }) {
		return word
	}
	return redact.Mask
}

func (c *chooser) isFact(word string) bool {
	if c.names[word] || figure.MatchString(word) {
		return true
	}
	ip, err := netip.ParseAddr(word)
	return err == nil && ip.Zone() == ""
}

// isInKnownDirectory reports whether an object names a directory above the path, other than one directly under the root.
func (c *chooser) isInKnownDirectory(file string) bool {
	if !strings.HasPrefix(file, "/") || !nameShape.MatchString(file) {
		return false
	}
	for dir := path.Clean(file); strings.Count(dir, "/") > 1; dir = path.Dir(dir) {
		if c.names[dir] {
			return true
		}
	}
	return false
}

// address keeps a URL's scheme, host and port, and the path of a bucket.
func address(scheme, rest string) string {
	rest, _, hasQuery := strings.Cut(rest, "?")
	user := ""
	if at := strings.LastIndex(rest, "@"); at >= 0 {
		user, rest = redact.Mask+"@", rest[at+1:]
	}
	host, folder, hasPath := strings.Cut(rest, "/")
	isBucket := slices.Contains(bucketSchemes, scheme)
	if !hostAndPort.MatchString(host) || (!isBucket && !words.Known(scheme)) {
		return redact.Mask
	}
	kept := scheme + "://" + user + host
	if folder == "" || words.Known("/"+folder) || (isBucket && nameShape.MatchString(folder)) {
		kept += strings.TrimPrefix(rest, host)
	} else if hasPath {
		kept += "/" + redact.Mask
	}
	if hasQuery {
		kept += "?" + redact.Mask
	}
	return kept
}
