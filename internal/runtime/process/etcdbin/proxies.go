package etcdbin

import (
	"cmp"
	"errors"
	"net/url"
	"regexp"
	"strings"
)

var (
	// directFallback matches `direct` after a proxy, and the dead entries behind it.
	directFallback = regexp.MustCompile(`[,|]\s*direct\s*([,|].*)?$`)
	userinfo       = regexp.MustCompile(`://[^/\s]*@`)
)

// proxies is the user's GOPROXY, made safe to use and to report on.
type proxies struct {
	// setting has no fallback to `direct`. A proxy's 404 is routine, even in a build
	// that succeeds, and must not send traffic to hosts that the user did not name.
	setting string
	secrets []string
}

func parseProxies(setting string) (proxies, error) {
	p := proxies{setting: directFallback.ReplaceAllString(setting, "")}
	for _, entry := range strings.FieldsFunc(p.setting, func(r rune) bool { return r == ',' || r == '|' }) {
		entry = strings.TrimSpace(entry)
		if !strings.Contains(entry, "@") || strings.HasPrefix(entry, "file:") {
			continue
		}
		if !strings.Contains(entry, "://") {
			entry = "https://" + entry
		}
		proxy, err := url.Parse(entry)
		if err != nil {
			// The parser's own message, like the go command's, would quote the credentials.
			return proxies{}, errors.New("GOPROXY holds a malformed URL; percent-encode its credentials")
		}
		password, _ := proxy.User.Password()
		if secret := cmp.Or(password, proxy.User.Username()); secret != "" {
			p.secrets = append(p.secrets, secret)
		}
	}
	return p, nil
}

// redact removes credentials. The go command hides a password in a URL, but neither a
// token given as the user name nor what a proxy echoes.
func (p proxies) redact(text string) string {
	text = userinfo.ReplaceAllString(text, "://")
	for _, secret := range p.secrets {
		text = strings.ReplaceAll(text, secret, "***")
	}
	return text
}
