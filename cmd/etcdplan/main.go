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
	signalled, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	ctx, cancel := context.WithCancelCause(context.Background())
	context.AfterFunc(signalled, func() {
		stop() // a second signal ends the process at once, and its children with it
		cancel(cli.ErrSignal)
	})
	// Catch SIGPIPE. A closed pipe would otherwise end the process before it has removed its temporary files.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	os.Exit(cli.Run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
