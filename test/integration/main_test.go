// Package integration runs the real controller against a real API server and real etcd.
//
// Every test has a writer whose acknowledged writes must all survive, and a watch that checks each revision of each plan
// against the kstatus contract.
package integration

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/go-logr/logr"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/etcdplan/etcdplan/internal/cli/rehearsal/apiserver"
	"github.com/etcdplan/etcdplan/internal/runtime/process/etcdbin"
)

const (
	belowMinimumPatch = "3.5.30"
	v35               = "3.5.36"
	v36               = "3.6.17"
	v37               = "3.7.4"
)

// realEtcd has the binaries. wrappedEtcd has a wrapper script for each binary, and the hosts run the scripts.
var realEtcd, wrappedEtcd *etcdbin.Store

// wrapper is a script around etcd that runs in its host's directory. It logs each start, and fails if the file
// crash-VERSION exists.
const wrapper = `#!/bin/sh
if [ "$1" != --version ]; then
  if [ -e crash-%[1]s ]; then echo "told to crash" >&2; exit 1; fi
  echo "%[1]s $*" >> starts.log
fi
exec "$(dirname "$0")/real" "$@"
`

func TestMain(m *testing.M) {
	apiserver.RedirectKlog(io.Discard)
	ctrl.SetLogger(logr.Discard())

	dir, err := os.MkdirTemp("", "etcdplan-wrappers-")
	if err == nil {
		err = wrapBinaries(dir)
	}
	code := 1
	if err == nil {
		code = m.Run()
	} else {
		fmt.Fprintln(os.Stderr, err)
	}
	_ = os.RemoveAll(dir)
	os.Exit(code)
}

func wrapBinaries(dir string) (err error) {
	if realEtcd, err = etcdbin.Open(); err != nil {
		return err
	}
	wrappedEtcd = etcdbin.New(dir)
	for _, version := range []string{belowMinimumPatch, v35, v36, v37} {
		binary, err := realEtcd.Ensure(context.Background(), version)
		if err != nil {
			return err
		}
		script := wrappedEtcd.Path(version)
		if err := os.MkdirAll(filepath.Dir(script), 0o700); err != nil {
			return err
		}
		if err := os.Symlink(binary, filepath.Join(filepath.Dir(script), "real")); err != nil {
			return err
		}
		if err := os.WriteFile(script, fmt.Appendf(nil, wrapper, version), 0o700); err != nil {
			return err
		}
	}
	return nil
}
