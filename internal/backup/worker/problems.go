package worker

import (
	"context"
	"sync"
	"time"

	"github.com/go-logr/logr"
)

// task is a part of the work that can fail by itself. A report has the problem of the first task that has one.
type task int

const (
	checking task = iota
	resuming
	uploading
	following
	snapshotting
	taskCount
)

var taskNames = [taskCount]string{"check the bucket", "find the latest backup", "upload changes", "read from etcd", "save a snapshot"}

// problems holds the current failure of each task. It is safe for concurrent use.
type problems struct {
	log   logr.Logger
	grace time.Duration

	mu sync.Mutex
	of [taskCount]problem
}

type problem struct {
	message string
	// since is when the first of the failed attempts began, and last is when the latest one began.
	since, last time.Time
}

// note records the result of an attempt, and reports whether it has succeeded. It ignores the failure of an attempt
// that was cancelled.
func (p *problems) note(ctx context.Context, t task, began time.Time, err error) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch known := &p.of[t]; {
	case err == nil && known.message != "":
		p.log.Info("can " + taskNames[t] + " again")
		*known = problem{}
	case err != nil && ctx.Err() == nil:
		if known.message == "" {
			known.since = began
		}
		if known.message != err.Error() {
			p.log.Error(err, "cannot "+taskNames[t])
		}
		known.message, known.last = err.Error(), began
	}
	return err == nil
}

// forget drops the problems of tasks that have ended.
func (p *problems) forget(tasks ...task) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, t := range tasks {
		p.of[t] = problem{}
	}
}

// lasting returns the first problem that has outlasted the grace, and that has had an attempt since a time.
func (p *problems) lasting(triedSince time.Time) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, known := range p.of {
		if known.message != "" && time.Since(known.since) >= p.grace && !known.last.Before(triedSince) {
			return known.message
		}
	}
	return ""
}
