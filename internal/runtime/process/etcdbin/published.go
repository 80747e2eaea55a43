package etcdbin

import (
	"context"
	"regexp"
	"slices"
	"strings"
)

// refusalPattern matches the ways to say "not here": a proxy's, a file:// proxy's and git's.
var refusalPattern = regexp.MustCompile(`: (403|404|410)\b|no such file or directory|unknown revision`)

// checkPublished returns ErrNoSuchVersion only on good evidence. A proxy that blocks
// everything refuses a version in the same words as one that lacks it, so the source
// must also list other versions of etcd, and not this one.
func checkPublished(ctx context.Context, tool *toolchain, tag string) error {
	_, err := tool.run(ctx, "list", "-m", etcdModule+"@"+tag)
	if err == nil {
		return nil
	}
	if refusalPattern.MatchString(err.Error()) {
		list, listErr := tool.run(ctx, "list", "-m", "-versions", "-f", "{{range .Versions}}{{.}} {{end}}", etcdModule)
		if tags := strings.Fields(list); listErr == nil && len(tags) > 0 && !slices.Contains(tags, tag) {
			return ErrNoSuchVersion
		}
	}
	return withRemedy(err, fixNetwork)
}
