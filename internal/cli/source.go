package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcdplan/etcdplan/internal/backup"
	"github.com/etcdplan/etcdplan/internal/backup/export"
	"github.com/etcdplan/etcdplan/internal/backup/store"
)

const sourceHelp = `SOURCE is a bucket's URL, a directory with the same layout, or one snapshot. A
bucket's credentials come from the environment, as for the cloud's own tools, or
from --credentials-dir.`

// keyFlags are the flags that open a SOURCE.
type keyFlags struct {
	credentialsDir string
	identities     []string
	progress       func() io.Writer
}

func addKeyFlags(cmd *cobra.Command) *keyFlags {
	k := &keyFlags{progress: cmd.ErrOrStderr}
	cmd.Flags().StringVar(&k.credentialsDir, "credentials-dir", "", "the `DIR` with a file for each key of the bucket's Secret (default: the environment's credentials)")
	cmd.Flags().StringArrayVar(&k.identities, "identity", nil, "the `FILE` with the age identity of encrypted backups; can be repeated")
	_ = cmd.MarkFlagDirname("credentials-dir") // the flag exists
	return k
}

func (k *keyFlags) options() (options export.Options, err error) {
	options.Credentials.Ambient = true
	options.Waiting = func(end backup.Point, left time.Duration) {
		say(k.progress(), "The backups end at %s. Waiting up to %s for the next upload...", exactTime(end.Time), left.Truncate(time.Second)+time.Second)
	}
	if options.Credentials.Secret, err = store.ReadSecret(k.credentialsDir); err != nil {
		return options, fmt.Errorf("--credentials-dir: %w", err)
	}
	for _, file := range k.identities {
		// The error would otherwise quote the key as a file's name.
		if strings.Contains(strings.ToUpper(file), "AGE-SECRET-KEY-") {
			return options, errors.New("--identity takes the name of a file, and not the key itself; save the key in a file")
		}
		identities, err := backup.ReadIdentities(file)
		if err != nil {
			return options, fmt.Errorf("--identity: %w", err)
		}
		options.Identities = append(options.Identities, identities...)
	}
	return options, nil
}

// pointFlags are the flags that choose a point in a SOURCE.
type pointFlags struct {
	time     string
	revision int64
	given    func(flag string) bool
}

func addPointFlags(cmd *cobra.Command) *pointFlags {
	p := &pointFlags{given: cmd.Flags().Changed}
	cmd.Flags().StringVar(&p.time, "time", "", "restore the moment `T`, given in RFC 3339 or as a time ago, such as 10m (default: the newest point)")
	cmd.Flags().Int64Var(&p.revision, "revision", 0, "restore etcd's revision `N` (default: the newest point)")
	offerNoFiles(cmd, "time", "revision")
	return p
}

// point parses the flags. A flag with an empty value is an error, since an unset variable in a script must not come
// to mean the newest point.
func (p *pointFlags) point(now time.Time) (export.Point, error) {
	switch {
	case p.given("time") && p.given("revision"):
		return export.Point{}, errors.New("give either --time or --revision")
	case p.given("revision") && p.revision < 1:
		return export.Point{}, errors.New("--revision must be at least 1")
	case !p.given("time"):
		return export.Point{Revision: p.revision}, nil
	}
	if ago, isRelative := p.ago(); isRelative {
		return export.Point{Time: now.Add(-ago).Truncate(time.Millisecond)}, nil
	}
	// RFC 3339 also allows lower case, and a space before the hour.
	at, err := time.Parse(time.RFC3339, strings.Replace(strings.ToUpper(strings.TrimSpace(p.time)), " ", "T", 1))
	if err != nil || at.IsZero() {
		return export.Point{}, fmt.Errorf("--time: %q is neither a time with its zone, such as 2027-01-09T02:04:00Z, nor a time ago, such as 10m or 36h", p.time)
	}
	return export.Point{Time: at}, nil
}

// ago returns how long ago a relative --time is. No backup is from the future, so 10m and -10m mean the same.
func (p *pointFlags) ago() (ago time.Duration, isRelative bool) {
	text := strings.TrimSpace(p.time)
	if strings.EqualFold(text, "now") {
		return 0, true
	}
	ago, err := time.ParseDuration(text)
	return ago.Abs(), err == nil && !strings.HasPrefix(text, "+")
}

// describePoint gives "revision 12, as of 2027-01-09T02:04:00.12Z".
func describePoint(revision int64, at time.Time) string {
	if at.IsZero() {
		return fmt.Sprintf("revision %d", revision)
	}
	return fmt.Sprintf("revision %d, as of %s", revision, exactTime(at))
}

// exactTime gives a time with the precision of backups, so that --time finds the same point.
func exactTime(at time.Time) string { return at.UTC().Format("2006-01-02T15:04:05.000Z") }

func printNotes(out io.Writer, notes []string) {
	for _, note := range notes {
		say(out, "Note: %s", note)
	}
}

// newScratchDir creates a private directory for databases. It prefers /var/tmp to /tmp, which is often in memory.
func newScratchDir() (string, error) {
	dir, err := os.MkdirTemp(cmp.Or(os.Getenv("TMPDIR"), "/var/tmp"), "etcdplan-scratch-")
	if err != nil {
		dir, err = os.MkdirTemp("", "etcdplan-scratch-")
	}
	if err != nil {
		return "", fmt.Errorf("%w; set TMPDIR to a directory with room for the database", err)
	}
	return dir, nil
}
