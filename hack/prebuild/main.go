// Command prebuild builds the named versions of etcd ahead of time, so that no test
// spends its timeout on a compiler. It prints the path of each binary.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/etcdplan/etcdplan/internal/runtime/process/etcdbin"
)

func main() {
	if err := prebuild(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func prebuild(versions []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	store, err := etcdbin.Open()
	if err != nil {
		return err
	}
	store.Building = func(version string) { fmt.Fprintf(os.Stderr, "building etcd %s\n", version) }
	for _, version := range versions {
		path, err := store.Ensure(ctx, version)
		if err != nil {
			return err
		}
		fmt.Println(path)
	}
	return nil
}
