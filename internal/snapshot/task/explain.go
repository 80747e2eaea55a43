package task

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/etcdplan/etcdplan/internal/backup"
	"github.com/etcdplan/etcdplan/internal/backup/export"
)

var urlQuery = regexp.MustCompile(`\?[^\s,;]*=[^\s,;]*`)

// explain rewrites a recovery's error so that the fix comes first. The plan's status cuts a runner's message short, and
// it has already named the source and the point.
func (b Backup) explain(err error) error {
	where := cmp.Or(b.IdentityHint, "in the Secret that spec.snapshots.encryption.secretRef names")
	switch {
	case errors.Is(err, backup.ErrNoIdentity):
		return fmt.Errorf("the backup %w, %s", backup.ErrNoIdentity, where)
	case errors.Is(err, backup.ErrWrongKey):
		return fmt.Errorf("the backup %w, %s", backup.ErrWrongKey, where)
	}
	unreachable, is := errors.AsType[*export.Unreachable](err)
	if !is || len(unreachable.Nearest) == 0 {
		return err
	}
	var nearest []string
	for _, point := range unreachable.Nearest {
		nearest = append(nearest, point.String())
	}
	folder, _, _ := strings.Cut(b.URL, "?")
	cause := strings.NewReplacer(folder+"/", "", " in "+folder, "").Replace(urlQuery.ReplaceAllString(unreachable.Cause, ""))
	return fmt.Errorf("choose another point, such as %s, because %s", strings.Join(nearest, " or "), cause)
}
