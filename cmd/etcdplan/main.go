// Command etcdplan reviews, rehearses and follows EtcdLifecyclePlans. Installed as kubectl-etcdplan,
// it also works as `kubectl etcdplan`.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/etcdplan/etcdplan/internal/cli"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	// A second signal ends the process at once, and its children with it.
	context.AfterFunc(ctx, stop)
	// A closed pipe would otherwise end the process before it has removed its files.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	os.Exit(cli.Run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
